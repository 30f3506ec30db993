// The ways in from Trusted Firmware's dispatcher for OP-TEE, and the way back.
//
// The kernel has one logical core, which runs on whichever real one the normal world has called from. Firmware
// keeps each real core's system registers, but not always the counter's control.

.macro report function
    mov     x1, #0
    ldr     w0, ={RETURN} + \function
    .inst   0xd4000003              // smc #0
.endm

// A core that is new comes here with its MMU off, so firmware is given the physical address. That page is
// mapped there for as long as the normal world runs.
.section .text.boot, "ax"
.balign 256
.global tessera_secure_entries, tessera_switch_world
tessera_secure_entries:
    b       call
    b       call
    b       core_on
    b       1f
    b       2f
    b       3f
    b       4f
    b       5f
    report  8                       // The system resets.
1:  report  2                       // A core goes off,
2:  report  4                       // resumes,
3:  report  3                       // or is suspended.
4:  report  6                       // A secure interrupt, of which none is enabled.
5:  report  7                       // The system goes off.
call:
    ldr     x9, =arrive
    br      x9
.ltorg

core_on:
    bl      enable_mmu
    address_of x0, {CPUS}
    msr     tpidr_el1, x0
    address_of x0, tessera_vectors
    msr     vbar_el1, x0
    msr     cpacr_el1, xzr
    msr     tpidrro_el0, xzr
    address_of x9, {STATE}
    ldr     x0, [x9, #{ROOT}]
    msr     ttbr0_el1, x0
    isb
    tlbi    vmalle1
    dsb     nsh
    isb
    report  1

// x0 points to eight words: five for firmware, and afterwards the next call.
tessera_switch_world:
    stp     x29, x30, [sp, #-112]!
    stp     x19, x20, [sp, #16]
    stp     x21, x22, [sp, #32]
    stp     x23, x24, [sp, #48]
    stp     x25, x26, [sp, #64]
    stp     x27, x28, [sp, #80]
    str     x0, [sp, #96]
    address_of x9, {STATE}
    mov     x10, sp
    str     x10, [x9, #{STACK}]
    ldr     x10, [x9, #{ROOT}]
    msr     ttbr0_el1, x10
    ldr     x10, [x9, #{COUNTER_CONTROL}]
    msr     cntkctl_el1, x10
    ldr     x4, [x0, #32]
    ldp     x2, x3, [x0, #16]
    ldp     x0, x1, [x0]
    dsb     ish
    isb
    add     x9, x9, #{SERVING}
    ldr     w10, [x9]
    add     w10, w10, #1
    stlr    w10, [x9]
    .inst   0xd4000003              // smc #0

// Cores take turns by ticket. One that waits has its interrupts masked, but the holder leaves at its own next one.
arrive:
    address_of x9, {STATE}
    add     x13, x9, #{NEXT}
1:  ldaxr   w10, [x13]
    add     w11, w10, #1
    stxr    w12, w11, [x13]
    cbnz    w12, 1b
    add     x13, x9, #{SERVING}
2:  ldar    w11, [x13]
    cmp     w11, w10
    b.eq    3f
    yield
    b       2b
3:  mrs     x10, cntkctl_el1
    str     x10, [x9, #{COUNTER_CONTROL}]
    mov     x10, #1 << 1
    msr     cntkctl_el1, x10
    isb
    ldr     x10, [x9, #{STACK}]
    mov     sp, x10
    ldr     x10, [sp, #96]
    stp     x0, x1, [x10]
    stp     x2, x3, [x10, #16]
    stp     x4, x5, [x10, #32]
    stp     x6, x7, [x10, #48]
    ldp     x19, x20, [sp, #16]
    ldp     x21, x22, [sp, #32]
    ldp     x23, x24, [sp, #48]
    ldp     x25, x26, [sp, #64]
    ldp     x27, x28, [sp, #80]
    ldp     x29, x30, [sp], #112
    ret
.ltorg

.text
