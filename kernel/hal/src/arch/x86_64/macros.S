// What trap.S and gate.S share. They may be assembled together or apart.
.ifndef .Lhave_macros
.set .Lhave_macros, 1

.macro push_all registers:vararg
.irp register, \registers
    push    \register
.endr
.endm

.macro pop_all registers:vararg
.irp register, \registers
    pop     \register
.endr
.endm

.macro clear registers:vararg
.irp register, \registers
    xor     \register, \register
.endr
.endm

// Finishes a Call, whose stack pointer and header have been pushed.
.macro push_words
    push_all r14, r13, r12, r10, r9, r8, rsi, rdi
.endm

// A service can jump straight to a WRMSR, with rights of its own choosing. So a comparison follows each,
// and then this.
.macro check_entry
.if {SWITCHABLE}
    je      9f
    bt      qword ptr [{GUARDS}], {ENTRY_CHECKS}
    jc      tessera_intruder
9:
.else
    jne     tessera_intruder
.endif
.endm

// These two change rax, rcx and rdx, which is why no word of a call travels there.
.macro open_keys
    mov     ecx, {PKRS}
    mov     eax, {CORE_RIGHTS}
    clear   edx
    wrmsr
    cli
    cld
    cmp     eax, {CORE_RIGHTS}
    check_entry
    mov     rax, gs:[{CORE_ENTRY_STACK}]
    mov     gs:[{ENTRY_STACK}], rax
.endm

.macro close_keys
    mov     rax, gs:[{SHIELD}]
    // The upper half becomes the low half of the stack's address. The rights land in an unused field,
    // which the service can read but not write.
    mov     gs:[{ENTRY_STACK} - 4], rax
    mov     ecx, {PKRS}
    clear   edx
    wrmsr
    cmp     eax, gs:[{ENTRY_STACK} - 4]
    check_entry
.endm

.endif
