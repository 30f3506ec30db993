// The ways into and out of the core, but for the gates.
//
// Whoever lets a service or an application run leaves its stack pointer, with a return address on
// top, in gs:[KERNEL_STACK]. Exceptions always enter on a stack in an entry page (see shield.rs),
// so nothing is ever pushed on a stack that foreign code chose, and rsp is free to point anywhere.

// Leaves for an IC2 service at rcx, with the kernel stack in rsp.
.macro resume_ic2 stack:vararg
    mov     gs:[{KERNEL_STACK}], rsp
    mov     qword ptr gs:[{REGISTERS}], 0
    mov     rsp, \stack
    mov     r11d, {FIXED_FLAGS}
    swapgs
    sysretq
.endm

// UserRegs up to rcx, from the last to the first and back.
.macro push_user
    push_all r15, r14, r13, r12, r10, r9, r8, rbp, rbx, rdi, rdx, rax, rsi
.endm

.macro pop_user
    pop_all rsi, rax, rdx, rdi, rbx, rbp, r8, r9, r10, r12, r13, r14, r15
.endm

// An exception's frame, from the stub's push of rsi on.
.set FRAME_ERROR, 8
.set FRAME_RIP, 16
.set FRAME_CS, 24
.set FRAME_FLAGS, 32
.set FRAME_RSP, 40
.set FRAME_SIZE, 56

.section .text.traps, "ax"

// Takes the UserRegs in rdi. Returns the vector in esi, and its error code in rdx.
.balign 64
.global tessera_run_user
tessera_run_user:
    mov     gs:[{KERNEL_STACK}], rsp
    lea     rax, [rdi + {REGS_SIZE}]
    mov     gs:[{REGISTERS}], rax
    // SYSRET sets rcx and r11 to rip and the flags. On Intel's CPUs it faults in the kernel, on the
    // user's stack, if rip is not canonical.
    mov     rcx, [rdi + {REGS_RIP}]
    mov     r11, [rdi + {REGS_FLAGS}]
    cmp     rcx, [rdi + {REGS_RCX}]
    jne     run_user_slowly
    cmp     r11, [rdi + {REGS_R11}]
    jne     run_user_slowly
    test    dword ptr [rdi + {REGS_RIP} + 4], 0xffff8000
    jnz     run_user_slowly
    test    r11, ~({PLAIN_FLAGS} | {FIXED_FLAGS})
    jnz     run_user_slowly
    or      r11d, {FIXED_FLAGS}
    mov     rsp, rdi
    pop_user
    mov     rsp, [rsp + {REGS_RSP} - {REGS_RCX}]
    swapgs
    sysretq

.global tessera_system_call
tessera_system_call:
    swapgs
    mov     gs:[{USER_STACK}], rsp
    mov     rsp, gs:[{REGISTERS}]
    test    rsp, rsp
    jz      ic2_system_call
    push    qword ptr gs:[{USER_STACK}]
    push_all r11, rcx, r11, rcx
    push_user
    mov     esi, {SYSTEM_CALL}
    mov     rsp, gs:[{KERNEL_STACK}]
    ret

// eax is 0 for a call. Otherwise the service returns, with its reply in rdi and rdx.
ic2_system_call:
    mov     rsp, gs:[{KERNEL_STACK}]
    test    eax, eax
    jz      1f
    ret
1:  push    rcx
    push    qword ptr gs:[{USER_STACK}]
    push    rdx
    push_words
    mov     rdi, rsp
    call    {call_trap}
    add     rsp, 88
    mov     rcx, [rsp - 8]
    clear   esi, edi, r8d, r9d, r10d
    resume_ic2 qword ptr [rsp - 16]

// Takes the header in rdx, the entry point in rcx and the stack in rax.
.global tessera_enter_ic2
tessera_enter_ic2:
    clear   ebx, ebp, r15d
    resume_ic2 rax

// Takes the header in r11, the entry point in r15 and the stack in rax. Returns in rdi and rsi.
.global tessera_enter_ic1
tessera_enter_ic1:
    mov     gs:[{KERNEL_STACK}], rsp
    mov     rsp, rax
    close_keys
    sti
    call    r15
// The only way back from IC1. Where it leads is on the kernel stack.
.global tessera_ic1_return
tessera_ic1_return:
    cli
    mov     rdi, rax
    mov     rsi, rdx
    open_keys
    mov     rsp, gs:[{KERNEL_STACK}]
    ret

// Gives the core the rights in eax. Only while a service runs do exceptions enter on another stack.
.global tessera_set_keys
tessera_set_keys:
    mov     ecx, {PKRS}
    clear   edx
    wrmsr
    mov     rax, gs:[{CORE_ENTRY_STACK}]
    cmp     rax, gs:[{ENTRY_STACK}]
    check_entry
    ret

// A service has jumped to a WRMSR. No register can be believed.
.global tessera_intruder
tessera_intruder:
    cli
    open_keys
    mov     rsp, gs:[{KERNEL_STACK}]
    mov     edi, {INTRUSION}
    mov     rdx, offset tessera_intruder
    jmp     end_service

run_user_slowly:
    // IRET, too, would fault in the kernel.
    mov     rax, rcx
    shl     rax, 16
    sar     rax, 16
    cmp     rax, rcx
    jne     1f
    and     r11d, {USER_FLAGS}
    or      r11d, {FIXED_FLAGS}
    push    {USER_DATA}
    push    qword ptr [rdi + {REGS_RSP}]
    push_all r11, {USER_CODE}, rcx
    mov     rsp, rdi
    pop_user
    pop_all rcx, r11
    mov     rsp, gs:[{KERNEL_STACK}]
    sub     rsp, 40
    swapgs
    iretq
1:  mov     esi, {PROTECTION}
    ret

// A stub for each vector. The vector stays in esi, because a service can write its own entry page.
.balign {STUB_SIZE}
.global tessera_stubs
tessera_stubs:
.set vector, 0
.rept {VECTORS}
.balign {STUB_SIZE}
.if (vector >= {FIRST_INTERRUPT}) || ((({WITH_ERROR_CODE} >> (vector & 31)) & 1) == 0)
    push    0
.endif
    push    rsi
    mov     esi, offset vector
    jmp     exception
.set vector, vector + 1
.endr

exception:
    cld
    clac
    cmp     rsp, offset {ENTRY_PAGES} + 4096
    jae     from_ic1
    test    byte ptr [rsp + FRAME_CS], 3
    jz      from_core
    swapgs
    cmp     qword ptr gs:[{REGISTERS}], 0
    je      from_ic2

    mov     rsp, gs:[{REGISTERS}]
    sub     rsp, {REGS_SIZE} - {REGS_RIP}
    push_all r11, rcx
    push_user
    mov     rax, gs:[{CORE_ENTRY_STACK}]
    mov     rcx, [rax - FRAME_SIZE]
    mov     [rsp], rcx
    add     rsp, {REGS_SIZE}
    push    qword ptr [rax - FRAME_SIZE + FRAME_RSP]
    push    qword ptr [rax - FRAME_SIZE + FRAME_FLAGS]
    push    qword ptr [rax - FRAME_SIZE + FRAME_RIP]
    mov     rdx, [rax - FRAME_SIZE + FRAME_ERROR]
    mov     rsp, gs:[{KERNEL_STACK}]
    ret

// Moves a service's frame, with rax, rcx and rdx below it, to the kernel stack and handles the
// interrupt. Then rax points to the six words that are left: rip, rdx, rcx, rax, the flags and rsp.
.macro interrupt_service
    lea     rax, [rsp + 24]
    mov     rsp, gs:[{KERNEL_STACK}]
    cmp     esi, {FIRST_INTERRUPT}
    jb      service_fault
.irp offset, FRAME_RSP, FRAME_FLAGS, -8, -16, -24, FRAME_RIP, 0
    push    qword ptr [rax + \offset]
.endr
    push_all rdi, r8, r9, r10, r11, rsi
    mov     edi, esi
    mov     rsi, [rax + FRAME_RIP]
    call    {interrupt_trap}
    pop_all rsi, r11, r10, r9, r8, rdi, rsi
    lea     rax, [rsp + 48]
    mov     gs:[{KERNEL_STACK}], rax
    mov     rax, rsp
.endm

from_ic2:
    push_all rax, rcx, rdx
    interrupt_service
    push    {USER_DATA}
    push    qword ptr [rax + 40]
    push    qword ptr [rax + 32]
    push    {USER_CODE}
    push    qword ptr [rax]
    mov     rdx, [rax + 8]
    mov     rcx, [rax + 16]
    mov     rax, [rax + 24]
    mov     qword ptr gs:[{REGISTERS}], 0
    swapgs
    iretq

// The way back has no IRET, whose frame would have to lie where the service could change its
// selectors. It goes through the service's stack, with the service's rights; there is no red zone.
from_ic1:
    push_all rax, rcx, rdx
    open_keys
    movsxd  rax, dword ptr gs:[{SHIELD} + 4]
    sub     rax, FRAME_SIZE + 24
    cmp     rax, rsp
    check_entry
    interrupt_service
    and     qword ptr [rax + 32], {PLAIN_FLAGS} & ~{ALIGNMENT_CHECK}
    sub     qword ptr [rax + 40], 8
    movsxd  rsp, dword ptr gs:[{SHIELD} + 4]
.irp offset, 40, 32, 24, 16, 8, 0
    push    qword ptr [rax + \offset]
.endr
    close_keys
    mov     rax, [rsp + 40]
    pop     qword ptr [rax]
    pop_all rdx, rcx, rax
    popfq
    pop     rsp
    sti
    ret

// The call that entered the service fails.
service_fault:
    mov     edi, esi
    mov     rsi, [rax + FRAME_ERROR]
    mov     rdx, [rax + FRAME_RIP]
end_service:
    push    rbp
    mov     rcx, rbp
    call    {service_trap}
    pop     rbp
    mov     edi, {SERVER_DIED}
    clear   esi, edx
    ret

from_core:
    cmp     esi, {FIRST_INTERRUPT}
    jb      1f
    // The core has asked for this, and wants the vector.
    and     qword ptr [rsp + FRAME_FLAGS], ~{INTERRUPT_FLAG}
    add     rsp, FRAME_RIP
    iretq
1:  cmp     esi, {PROTECTION}
    jb      fatal
    cmp     esi, {PAGE_FAULT}
    ja      fatal
    cmp     qword ptr [rsp + FRAME_RIP], offset tessera_copy
    jb      fatal
    cmp     qword ptr [rsp + FRAME_RIP], offset tessera_checked_failed
    jae     fatal
    mov     rsi, offset tessera_checked_retry
    cmp     [rsp + FRAME_RIP], rsi
    jb      2f
    mov     rsi, offset tessera_checked_failed
2:  mov     [rsp + FRAME_RIP], rsi
    pop     rsi
    add     rsp, 8
    iretq

// The kernel stack may be what has failed, and an NMI can come before or after a SWAPGS.
fatal:
    mov     ecx, {GS_BASE}
    rdmsr
    test    edx, edx
    jnz     1f
    swapgs
1:  mov     edi, esi
    mov     rsi, [rsp + FRAME_ERROR]
    mov     rdx, [rsp + FRAME_RIP]
    mov     rsp, offset emergency_stack_top
    push_all rdx, rbp
    mov     rbp, rsp
    call    {fatal_trap}

.section .bss.emergency, "aw", @nobits
.balign 16
    .space  16384
emergency_stack_top:

.text
