// A gate. r11 is the header, rbx the thread and rax the server. IC0 and IC1 code both run with the
// thread's root, so that stays as it is.

// As Shield::load, for the shield of the domain in rax.
.macro load_shield
    mov     rdx, [rax + 8]
    add     rdx, gs:[{ENTRY_OFFSET}]
    mov     gs:[{SHIELD}], rdx
.endm

// Returns from a frame that has the Call \below bytes up, with the reply in rdi and rsi.
.macro leave_gate below
    add     rsp, \below + 88
.if {FROM_IC1}
    mov     gs:[{KERNEL_STACK}], rsp
    mov     rsp, [rsp - 16]
    close_keys
.endif
    mov     rax, rdi
    mov     rdx, rsi
.if {FROM_IC1}
    sti
.endif
    ret
.endm

    mov     r11, rdx
.if {FROM_IC1}
    cli
    open_keys
    mov     rax, rsp
    mov     rsp, gs:[{KERNEL_STACK}]
    push_all rbx, rax, r11
.else
    push_all rbx, rsp, r11
.endif
    push_words
    test    r11b, {ROUTE_BITS}
    jnz     2f

8:  mov     rdi, rsp
    call    tessera_call
.if {FROM_IC1}
    mov     rdi, rax
    mov     rsi, rdx
    leave_gate 0
.else
    add     rsp, 88
    ret
.endif

7:  mov     rbx, [rsp + 80]
    jmp     8b

2:  mov     rax, gs:[{CPU}]
    mov     rbx, [rax + {CPU_THREAD}]
    mov     rcx, [rbx + {THREAD_DOMAIN}]
    mov     edx, r11d
    and     edx, {SLOT_MASK}
    mov     rdx, [rcx + rdx * 8 + {DOMAIN_CAPABILITIES}]
    movzx   ecx, dl
    mov     rax, [rcx * 8 + tessera_servers]
    test    rax, rax
    jz      7b
    cmp     dword ptr [rax], 0
    jne     7b
    lea     rcx, [rbx + rcx * 8 - 8]
    cmp     qword ptr [rcx], 0
    je      7b

    // From here on the call goes ahead. The invocation comes first. The server is not trusted to
    // keep any register.
    push    rsp
    push    qword ptr [rbx + {THREAD_DOMAIN} + 8]
    push    qword ptr [rbx + {THREAD_DOMAIN}]
    mov     [rbx + {THREAD_DOMAIN}], rax
    mov     [rbx + {THREAD_DOMAIN} + 8], rsp
    push_all rbp, r15, rbx, rcx
    push    qword ptr [rcx]
    mov     qword ptr [rcx], 0
    shr     rdx, 32
    shl     r11, 32
    shrd    r11, rdx, 32
    load_shield
    mov     r15, [rax + {DOMAIN_ENTRY}]
    mov     rax, [rsp]
    call    tessera_enter_ic1

    pop_all rax, rcx, rbx, r15, rbp
    mov     [rcx], rax
    pop     rax
    mov     [rbx + {THREAD_DOMAIN}], rax
    pop     qword ptr [rbx + {THREAD_DOMAIN} + 8]
.if {FROM_IC1}
    load_shield
.endif
    mov     r12, [rsp + 8 + 40]
    mov     r13, [rsp + 8 + 48]
    mov     r14, [rsp + 8 + 56]
    mov     rbx, [rsp + 8 + 80]
    leave_gate 8

.purgem load_shield
.purgem leave_gate
