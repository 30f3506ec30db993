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

// These two change rax, rcx and rdx, which is why no word of a call travels there.
.macro open_keys
    mov     ecx, {PKRS}
    clear   eax, edx
    wrmsr
    mov     rax, gs:[{CORE_ENTRY_STACK}]
    mov     gs:[{ENTRY_STACK}], rax
.endm

.macro close_keys
    mov     rax, gs:[{SHIELD}]
    // The upper half becomes the low half of the stack's address. The rest lands in an unused field.
    mov     gs:[{ENTRY_STACK} - 4], rax
    mov     ecx, {PKRS}
    clear   edx
    wrmsr
.endm

.endif
