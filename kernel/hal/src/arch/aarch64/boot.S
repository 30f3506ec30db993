// The Image header, and the way from the loader's state (EL2 or EL1, MMU off) to Rust at EL1.
// Linux's Documentation/arch/arm64/booting.rst is the contract.
//
// It is unmapped once every core has started, with the functions in `.text.once`.

.macro address_of reg, symbol
    adrp    \reg, \symbol
    add     \reg, \reg, :lo12:\symbol
.endm

// Maps the pages from x10 up to \end with \attributes. x11 is the next entry.
.macro map_until end, attributes
    ldr     x12, =\attributes
1:  orr     x13, x10, x12
    str     x13, [x11], #8
    add     x10, x10, #4096
    cmp     x10, \end
    b.lo    1b
.endm

.section .text.boot, "ax"
.global _start
_start:
    b       first_core
    .long   0
    .quad   {LOAD_OFFSET}
    .quad   0                       // The image's size, which xtask fills in.
    .quad   0xa                     // Little-endian, 4 KiB pages, at any 2 MiB boundary.
    .quad   0, 0, 0
    .ascii  "ARM\x64"
    .long   0

first_core:
    mov     x20, x0                 // The device tree.
    mrs     x22, CurrentEL
.if !{SECURE}
    adr     x0, greeting
    bl      say
    adr     x0, _start
    and     x0, x0, #(2 << 20) - 1
    cmp     x0, #{LOAD_OFFSET}
    adr     x0, misplaced
    b.ne    give_up
    cmp     x22, #3 << 2
    adr     x0, too_high
    b.eq    give_up
.endif
    bl      leave_el2
    adr     x10, _start
    sub     x21, x10, #{LOAD_OFFSET}

    // The kernel half: the upper tables, of which the core's area has the last, and the early last-level ones in a row.
    adrp    x0, {KERNEL_TOP}
    adrp    x1, tessera_boot_tables
    adrp    x2, {CORE_BLOCKS}
    orr     x9, x1, #3
    str     x9, [x0, #(({CORE_AREA} >> 39) & 511) * 8]
.irp below, 2, 1, 0
    orr     x9, x2, #3
    str     x9, [x1, #((({CORE_AREA} >> 30) & 511) - \below) * 8]
.if \below
    add     x2, x2, #4096
.endif
.endr
    add     x11, x1, #3 * 4096
    orr     x9, x11, #3
    mov     x3, #0
1:  str     x9, [x2, x3, lsl #3]
    add     x9, x9, #4096
    add     x3, x3, #1
    cmp     x3, #{EARLY_TABLES}
    b.lo    1b

    add     x11, x11, #{LOAD_OFFSET} / 4096 * 8
    adrp    x3, __text_end
    map_until x3, {TEXT}
    adrp    x3, __rodata_end
    map_until x3, {RODATA}
    adrp    x3, __bundle
    map_until x3, {DATA}
    ldr     x4, [x3, #{BUNDLE_LEN}]
    add     x3, x3, x4
    map_until x3, {RODATA}

    // An identity map of the gigabyte that this code is in, for the moment the MMU comes on.
    add     x3, x1, #4096
    add     x4, x1, #2 * 4096
    orr     x9, x4, #3
    adr     x6, _start
    ubfx    x5, x6, #39, #9
    str     x9, [x3, x5, lsl #3]
    ubfx    x5, x6, #30, #9
    and     x9, x6, #~((1 << 30) - 1)
    ldr     x12, ={IDENTITY}
    orr     x9, x9, x12
    str     x9, [x4, x5, lsl #3]

    // Those stores went past the caches, which may hold stale lines for the same addresses.
    dsb     sy
    adrp    x0, __bss_start
    adrp    x1, __bundle
1:  dc      ivac, x0
    add     x0, x0, #32
    cmp     x0, x1
    b.lo    1b
    dsb     sy

    bl      enable_mmu
    address_of x9, boot_stack_top
    mov     sp, x9
    mov     x0, x20
    mov     x1, x21
    lsr     x2, x22, #2
    mov     x29, #0
    bl      {first_core_main}

.global tessera_secondary_entry
tessera_secondary_entry:
    bl      leave_el2
    bl      enable_mmu
    address_of x9, {SECONDARY_STACK}
    ldar    x9, [x9]
    mov     sp, x9
    mov     x29, #0
    bl      {secondary_main}

// Writes the string at x0 to the early UART, if there is one, with the MMU off. It does not wait for ever for room.
say:
    adrp    x1, __bundle
    ldr     x1, [x1, #{EARLY_UART}]
    cbz     x1, 3f
    ldr     w2, [x1, #0x30]
    mov     w3, #0x101
    orr     w2, w2, w3
    str     w2, [x1, #0x30]
1:  ldrb    w2, [x0], #1
    cbz     w2, 3f
    mov     x3, #1 << 16
2:  ldr     w4, [x1, #0x18]
    subs    x3, x3, #1
    b.eq    3f
    tbnz    w4, #5, 2b
    str     w2, [x1]
    b       1b
3:  ret

greeting:
    .asciz  "tessera: booting\r\n"
misplaced:
    .asciz  "tessera: cannot start: the loader must put the image 0x80000 past a multiple of 2 MiB\r\n"
too_high:
    .asciz  "tessera: cannot start: the loader must enter at EL2 or EL1, not at EL3\r\n"
.balign 4

give_up:
    bl      say
// For cores that are not wanted but would otherwise spin in firmware.
.global tessera_park
tessera_park:
    wfi
    b       tessera_park

leave_el2:
    msr     daifset, #0xf
    msr     spsel, #1
    mrs     x0, CurrentEL
    cmp     x0, #2 << 2
    b.eq    1f
    ret
1:  mov     x0, #1 << 31            // EL1 is AArch64, and nothing traps,
    orr     x0, x0, #3 << 40        // not even pointer authentication.
    msr     hcr_el2, x0
    isb
    ldr     x0, ={SCTLR_OFF}
    msr     sctlr_el1, x0
    mov     x0, #3                  // EL1 may use the counter and the timers.
    msr     cnthctl_el2, x0
    msr     cntvoff_el2, xzr
    mov     x0, #0x33ff
    msr     cptr_el2, x0
    msr     hstr_el2, xzr
    msr     vttbr_el2, xzr
    mrs     x0, mdcr_el2            // Debug exceptions stay at EL1; keep only HPMN.
    and     x0, x0, #0x1f
    msr     mdcr_el2, x0
    mrs     x0, midr_el1
    msr     vpidr_el2, x0
    mrs     x0, mpidr_el1
    msr     vmpidr_el2, x0
    mrs     x0, id_aa64pfr0_el1
    ubfx    x0, x0, #24, #4
    cbz     x0, 2f
    mov     x0, #0xf                // A GICv3's system registers are open to EL1.
    msr     icc_sre_el2, x0
2:  mov     x0, #0x3c5
    msr     spsr_el2, x0
    msr     elr_el2, x30
.if {MONITOR}
    b       tessera_monitor_install
.else
    eret
.endif

// Returns to the caller's address in the kernel half.
enable_mmu:
    ldr     x0, ={MAIR}
    msr     mair_el1, x0
    ldr     x0, ={TCR}
    mrs     x1, id_aa64mmfr0_el1
    ubfx    x2, x1, #5, #1          // 16-bit ASIDs, if there are any.
    bfi     x0, x2, #36, #1
    and     x1, x1, #7              // As many physical address bits as there are, up to 48.
    mov     x2, #5
    cmp     x1, x2
    csel    x1, x1, x2, lo
    bfi     x0, x1, #32, #3
    msr     tcr_el1, x0
    adrp    x0, tessera_boot_tables + 4096
    msr     ttbr0_el1, x0
    adrp    x0, {KERNEL_TOP}
    msr     ttbr1_el1, x0
    isb
    tlbi    vmalle1
    ic      iallu
    dsb     nsh
    ldr     x0, ={SCTLR}
    msr     sctlr_el1, x0
    isb
    adr     x0, _start
    ldr     x1, =_start
    sub     x30, x30, x0
    add     x30, x30, x1
    ret
.ltorg

.section .bss.boot, "aw", @nobits
.balign 4096
// The kernel half's second level, the identity map's two, then the early last-level tables.
tessera_boot_tables:
    .space  (3 + {EARLY_TABLES}) * 4096
    .space  32768
boot_stack_top:

// Whatever assembly the compiler puts next starts in this section.
.text
