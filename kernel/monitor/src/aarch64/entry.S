// The ways into the monitor: from boot code, and by an exception from below.

.section .text.monitor, "ax"

// Each core comes here once, one at a time, with its MMU off and ready for an `eret`. It changes x0 to x2.
.global tessera_monitor_install
tessera_monitor_install:
    // Map this gigabyte at its own address. The store goes past the caches.
    adrp    x0, {GIGABYTES}
    msr     ttbr0_el2, x0
    lsr     x1, x0, #30
    add     x0, x0, x1, lsl #3
    mov     x2, #{BLOCK}
    orr     x2, x2, x1, lsl #30
    str     x2, [x0]
    dsb     sy
    dc      civac, x0
    dsb     sy

    mov     x0, #0xff               // Attribute 0 is write-back memory.
    msr     mair_el2, x0
    ldr     x0, ={TCR}
    msr     tcr_el2, x0
    isb
    tlbi    alle2
    ic      iallu
    dsb     nsh
    ldr     x0, ={SCTLR}
    msr     sctlr_el2, x0
    isb

    adrp    x0, monitor_stacks_used
    ldr     x1, [x0]
    add     x1, x1, #{STACK_SIZE}
    str     x1, [x0]
    adrp    x0, tessera_monitor_stacks
    add     sp, x0, x1
    adr     x0, monitor_vectors
    msr     vbar_el2, x0
    msr     tpidr_el2, xzr
    eret
.ltorg

.macro each_pair transfer
    \transfer x2, x3, [sp, #16]
    \transfer x4, x5, [sp, #32]
    \transfer x6, x7, [sp, #48]
    \transfer x8, x9, [sp, #64]
    \transfer x10, x11, [sp, #80]
    \transfer x12, x13, [sp, #96]
    \transfer x14, x15, [sp, #112]
    \transfer x16, x17, [sp, #128]
    \transfer x18, x19, [sp, #144]
    \transfer x20, x21, [sp, #160]
    \transfer x22, x23, [sp, #176]
    \transfer x24, x25, [sp, #192]
    \transfer x26, x27, [sp, #208]
    \transfer x28, x29, [sp, #224]
    \transfer x30, xzr, [sp, #240]
.endm

.macro unexpected count
.rept \count
.balign 128
1:  wfi
    b       1b
.endr
.endm

// From the core only synchronous exceptions are routed here, and from a guest all four kinds.
.balign 2048
monitor_vectors:
    unexpected 8
.irp kind, 0, 1, 2, 3, 0, 1, 2, 3
.balign 128
    stp     x0, x1, [sp, #-256]!
    mov     x1, #\kind
    b       2f
.endr
2:  each_pair stp
    mov     x0, sp
    bl      {handle}
    each_pair ldp
    ldp     x0, x1, [sp], #256
    eret

.section .monitor.stacks, "aw", @progbits
.balign 4096
.global tessera_monitor_stacks
tessera_monitor_stacks:
    .space  {CORES} * {STACK_SIZE}
monitor_stacks_used:
    .quad   0

// Whatever assembly the compiler puts next starts in this section.
.text
