// The ways into and out of the core, but for the gates.
//
// Whoever runs a service or an application first pushes a 32-byte record on the kernel stack: the
// application's UserRegs or 0, x19, x29 and x30. SP_EL1 then stays there until the code comes back,
// so nothing is ever pushed on a stack that a service chose. IC1 runs on SP_EL0.
//
// An IC1 service can jump to any instruction here. On SP_EL0 it is undefined to name that register, so
// each way out writes it last, after SPSR_EL1. And no exception leaves the core's own state in SPSR_EL1,
// for an `eret` to hand over.

.macro push_record regs
    stp     \regs, x19, [sp, #-32]!
    stp     x29, x30, [sp, #16]
.endm

.macro pop_record
    ldp     x29, x30, [sp, #16]
    ldp     x9, x19, [sp], #32
    ret
.endm

// x12 is the Message.
.macro load_words
    ldp     x0, x1, [x12]
    ldp     x2, x3, [x12, #16]
    ldp     x4, x5, [x12, #32]
    ldp     x6, x7, [x12, #48]
.endm

.macro clear registers:vararg
.irp register, \registers
    mov     x\register, #0
.endr
.endm

// For a service at EL0. In the secure world it may have to run with interrupts masked.
.macro service_state scratch
.if {SECURE}
    adrp    \scratch, {MASK}
    ldr     \scratch, [\scratch, :lo12:{MASK}]
    msr     spsr_el1, \scratch
.else
    msr     spsr_el1, xzr
.endif
.endm

.macro vector target
.balign 128
    b       \target
.endm

.macro lower_vector application, service
.balign 128
    stp     x0, x1, [sp, #-16]
    ldr     x0, [sp]
    cbz     x0, \service
    stp     x2, x3, [x0, #16]
    stp     x4, x5, [x0, #32]
    stp     x6, x7, [x0, #48]
    stp     x8, x9, [x0, #64]
    stp     x10, x11, [x0, #80]
    stp     x12, x13, [x0, #96]
    stp     x14, x15, [x0, #112]
    stp     x16, x17, [x0, #128]
    stp     x18, x19, [x0, #144]
    stp     x20, x21, [x0, #160]
    stp     x22, x23, [x0, #176]
    stp     x24, x25, [x0, #192]
    stp     x26, x27, [x0, #208]
    stp     x28, x29, [x0, #224]
    ldp     x2, x3, [sp, #-16]
    stp     x2, x3, [x0]
    mrs     x2, sp_el0
    mrs     x3, elr_el1
    mrs     x4, spsr_el1
    stp     x30, x2, [x0, #240]
    stp     x3, x4, [x0, #256]
    \application
    pop_record
.endm

.section .text.vectors, "ax"
.balign 2048
.global tessera_vectors
tessera_vectors:
    // From an IC1 service.
    vector  service_fault
    vector  service_interrupt
    vector  fatal
    vector  fatal
    // From the core, or from a service that has jumped to a switch of stacks. Only that has D clear.
.balign 128
    mrs     x16, spsr_el1
    tbnz    x16, #9, core_fault
    b       service_fault
    vector  service_interrupt
    vector  fatal
    vector  fatal
    // From EL0. For an application, run_user returns the syndrome, or 0 for an interrupt.
    lower_vector "mrs x0, esr_el1", ic2_synchronous
    lower_vector "mov x0, #0", ic2_interrupt
.if {SECURE}                        // A GICv3 signals the other world's interrupts as FIQs.
    lower_vector "mov x0, #0", ic2_interrupt
.else
    vector  fatal
.endif
    vector  fatal
    // From AArch32, which nothing runs in.
.rept 4
    vector  fatal
.endr

core_fault:
    mrs     x16, elr_el1
    adr     x17, tessera_copy
    cmp     x16, x17
    b.lo    fatal
    adr     x17, tessera_checked_retry
    cmp     x16, x17
    b.lo    1f
    adr     x17, tessera_checked_failed
    cmp     x16, x17
    b.hs    fatal
1:  msr     spsr_el1, xzr           // The core runs as an exception leaves it, so this needs no `eret`.
    clrex
    br      x17

// The stack may be what has failed.
fatal:
    adrp    x0, emergency_stack_top
    mov     sp, x0
    mrs     x0, elr_el1
    stp     x29, x0, [sp, #-16]!
    mov     x29, sp
    bl      {fatal_trap}

ic2_synchronous:
    mrs     x0, esr_el1
    movz    x1, #{SVC} >> 16, lsl #16
    sub     x1, x0, x1
    cmp     x1, #1
    b.eq    ic2_call
    cmp     x1, #2
    ldp     x0, x1, [sp, #-16]
    b.ne    service_fault
    pop_record

ic2_call:
    ldp     x0, x1, [sp, #-16]
    mrs     x9, sp_el0
    stp     x0, x1, [sp, #-112]!    // The Call, a frame record and the place to return to.
    stp     x2, x3, [sp, #16]
    stp     x4, x5, [sp, #32]
    stp     x6, x7, [sp, #48]
    stp     x8, x9, [sp, #64]
    stp     x29, x30, [sp, #80]
    add     x29, sp, #80
    mov     x0, sp
    mrs     x9, elr_el1
    str     x9, [sp, #96]
    bl      {call_trap}
    ldp     x9, x29, [sp, #72]
    ldp     x30, x10, [sp, #88]
    add     sp, sp, #112
    msr     elr_el1, x10
    service_state x10
    hide_key x10
    msr     sp_el0, x9
    clear   2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
    eret

// The call that entered the service fails.
service_fault:
    mov     x0, x29
    bl      {service_trap}
    mov     x0, #{SERVER_DIED}
    pop_record

ic2_interrupt:
    ldp     x0, x1, [sp, #-16]
service_interrupt:
    stp     x29, x30, [sp, #-192]!
    stp     x0, x1, [sp, #16]
    stp     x2, x3, [sp, #32]
    stp     x4, x5, [sp, #48]
    stp     x6, x7, [sp, #64]
    stp     x8, x9, [sp, #80]
    stp     x10, x11, [sp, #96]
    stp     x12, x13, [sp, #112]
    stp     x14, x15, [sp, #128]
    stp     x16, x17, [sp, #144]
    mrs     x0, sp_el0
    mrs     x1, elr_el1
    mrs     x2, spsr_el1
    stp     x18, x0, [sp, #160]
    stp     x1, x2, [sp, #176]
    mov     x29, sp
    bl      {interrupt_trap}
    ldp     x1, x2, [sp, #176]
    ldp     x18, x0, [sp, #160]
    msr     elr_el1, x1
.if {SECURE}
    adrp    x1, {MASK}
    ldr     x1, [x1, :lo12:{MASK}]
    bic     x2, x2, #0xc0
    orr     x2, x2, x1
.endif
    msr     spsr_el1, x2
    tbnz    x2, #2, 1f              // To EL1.
    hide_key x1
1:  msr     sp_el0, x0
    ldp     x0, x1, [sp, #16]
    ldp     x2, x3, [sp, #32]
    ldp     x4, x5, [sp, #48]
    ldp     x6, x7, [sp, #64]
    ldp     x8, x9, [sp, #80]
    ldp     x10, x11, [sp, #96]
    ldp     x12, x13, [sp, #112]
    ldp     x14, x15, [sp, #128]
    ldp     x16, x17, [sp, #144]
    ldp     x29, x30, [sp], #192
    eret

// These two take the Message in x12, the header in x8, the entry point in x18 and the stack in x9.
// They keep only x19 and x29.
.global tessera_enter_ic1
tessera_enter_ic1:
    load_words

// The gates join here. It is the only way back from IC1, so the record alone says where that leads.
.global tessera_run_ic1, tessera_ic1_return
tessera_run_ic1:
.if {SWITCHABLE}                    // The check stands alone, for xtask to take out.
    mrs     xzr, sp_el0
    push_record xzr
    msr     spsel, #0
    mov     sp, x9
.else
    msr     sp_el0, x9
    push_record xzr
    msr     spsel, #0
.endif
    msr     daifclr, #0xa
    blr     x18
tessera_ic1_return:
    msr     daifset, #0xa
    msr     spsel, #1
    pop_record

.global tessera_enter_ic2
tessera_enter_ic2:
    push_record xzr
    load_words
    msr     elr_el1, x18
    service_state x10
    hide_key x10
    msr     sp_el0, x9
    clear   10, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    eret

// x0 is the UserRegs. Of its PSTATE, only the condition flags count.
.macro begin_user
    push_record x0
    ldp     x30, x2, [x0, #240]
    ldp     x3, x4, [x0, #256]
    and     x4, x4, #0xf0000000
.endm

.global tessera_step_user
tessera_step_user:
    begin_user
    orr     x4, x4, #{STEP_PENDING}
    b       1f

.global tessera_run_user
tessera_run_user:
    begin_user
1:  msr     elr_el1, x3
    msr     spsr_el1, x4
    hide_key x3
    msr     sp_el0, x2
    ldp     x2, x3, [x0, #16]
    ldp     x4, x5, [x0, #32]
    ldp     x6, x7, [x0, #48]
    ldp     x8, x9, [x0, #64]
    ldp     x10, x11, [x0, #80]
    ldp     x12, x13, [x0, #96]
    ldp     x14, x15, [x0, #112]
    ldp     x16, x17, [x0, #128]
    ldp     x18, x19, [x0, #144]
    ldp     x20, x21, [x0, #160]
    ldp     x22, x23, [x0, #176]
    ldp     x24, x25, [x0, #192]
    ldp     x26, x27, [x0, #208]
    ldp     x28, x29, [x0, #224]
    ldp     x0, x1, [x0]
    eret

.section .bss.emergency, "aw", @nobits
.balign 4096
    .space  16384
emergency_stack_top:

// Whatever assembly the compiler puts next starts in this section.
.text
