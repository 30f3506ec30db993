// A gate. x10 is the core, x11 the thread, x12 the calling domain and x16 the server.
//
// A service that jumps past the first instruction still has its watchpoints. If it jumps to where they
// or the root are written, the next use of SP_EL0 by name stops it, before any store or branch.

// As Shield::load, for the shield of \domain. w17 is its key.
.macro load_shield domain
    ldr     w13, [x10, #{CPU_SHIELD}]
    eor     w13, w13, w17
    cbz     w13, 2f
    str     w17, [x10, #{CPU_SHIELD}]
    ldp     x14, x17, [\domain, #16]
    msr     dbgwvr0_el1, x14
    lsr     w14, w13, #30
    cbz     w14, 3f
    msr     dbgwvr1_el1, x17
    tbz     w13, #31, 3f
    ldr     x14, [\domain, #32]
    msr     dbgwvr2_el1, x14
3:  tbz     w13, #0, 3f
    ldr     x14, [\domain, #40]
    msr     dbgwcr3_el1, x14
3:  isb
2:
.endm

// As Cpu::load_root, for the root in x14 or, if that is 0, the thread's.
.macro load_root may_be_set
.if \may_be_set
    cbnz    x14, 2f
.endif
    ldr     x14, [x11, #{THREAD_ROOT}]
2:  ldr     x13, [x10, #{CPU_ROOT}]
    cmp     x13, x14
    b.eq    2f
    str     x14, [x10, #{CPU_ROOT}]
    msr     ttbr0_el1, x14
    mrs     xzr, sp_el0
    isb
    ldr     x13, [x10, #{CPU_COUNTERS}]
    ldr     x14, [x13, #{SWITCHES}]
    add     x14, x14, #1
    str     x14, [x13, #{SWITCHES}]
2:
.endm

// Returns from a frame that has the Call \below bytes up.
.macro leave below
    ldp     x29, x30, [sp, #\below + 80]
.if {FROM_IC1}
    ldr     x9, [sp, #\below + 72]
    msr     sp_el0, x9
.endif
    add     sp, sp, #\below + 96
.if {FROM_IC1}
    msr     spsel, #0
    msr     daifclr, #0xa
.endif
    ret
.endm

.if {FROM_IC1}
    msr     daifset, #0xa           // Interrupts and the watchpoints.
    mov     x9, sp
    msr     spsel, #1
.endif
    // The Call, and a frame record.
    stp     x0, x1, [sp, #-96]!
    stp     x2, x3, [sp, #16]
    stp     x4, x5, [sp, #32]
    stp     x6, x7, [sp, #48]
    stp     x8, x9, [sp, #64]
    stp     x29, x30, [sp, #80]
    add     x29, sp, #80

    tst     x8, #{ROUTE_BITS}
    b.eq    8f
    mrs     x10, tpidr_el1
    ldr     x11, [x10, #{CPU_THREAD}]
    ldp     x12, x13, [x11, #{THREAD_DOMAIN}]
    and     x14, x8, #{SLOT_MASK}
    add     x14, x12, x14, lsl #3
    ldr     x14, [x14, #{DOMAIN_CAPABILITIES}]
    and     x15, x14, #0xff
    adrp    x16, tessera_servers
    ldr     x16, [x16, x15, lsl #3]
    cbz     x16, 8f
    ldp     x9, x17, [x16]
    cbnz    w9, 8f
    add     x15, x11, x15, lsl #3
    ldr     x9, [x15, #-8]!
    cbz     x9, 8f

    // From here on the call goes ahead. The frame ends with the invocation. The server is not trusted
    // to keep any register.
    str     xzr, [x15]
    lsr     x14, x14, #32
    bfi     x8, x14, #32, #32
    mov     x18, sp
    stp     x9, x15, [sp, #-112]!
    stp     x20, x21, [sp, #16]
    stp     x22, x23, [sp, #32]
    stp     x24, x25, [sp, #48]
    stp     x26, x27, [sp, #64]
    stp     x12, x13, [sp, #80]
    stp     x18, x28, [sp, #96]
    add     x14, sp, #80
    stp     x16, x14, [x11, #{THREAD_DOMAIN}]
    ldp     x18, x14, [x16, #{DOMAIN_ENTRY}]
    load_root 1
    load_shield x16
    bl      tessera_run_ic1

    ldp     x9, x15, [sp]
    ldp     x20, x21, [sp, #16]
    ldp     x22, x23, [sp, #32]
    ldp     x24, x25, [sp, #48]
    ldp     x26, x27, [sp, #64]
    ldp     x12, x13, [sp, #80]
    ldr     x28, [sp, #104]
    mrs     x10, tpidr_el1          // The thread may have moved.
    ldr     x11, [x10, #{CPU_THREAD}]
    str     x9, [x15]
    stp     x12, x13, [x11, #{THREAD_DOMAIN}]
.if {FROM_IC1}
    ldr     x14, [x12, #{DOMAIN_ENTRY} + 8]
    load_root 1
    ldr     w17, [x12, #8]
    load_shield x12
.else
    load_root 0
.endif
    leave   112

8:  mov     x0, sp
    bl      tessera_call
    leave   0

.purgem load_shield
.purgem load_root
.purgem leave
