// Keeps the key that signs return addresses from EL0. It goes before trap.S.

// For the way to EL0. Bit 11 of the vectors' address is clear only for those below.
.macro hide_key scratch
    mrs     \scratch, vbar_el1
    tbnz    \scratch, #11, 9f
    msr     s3_0_c2_c1_2, xzr       // APIBKeyLo_EL1 and APIBKeyHi_EL1.
    msr     s3_0_c2_c1_3, xzr
9:
.endm

// The vectors of a core that signs. Each goes on to its twin in trap.S. Those from IC1 load the key too,
// in case a service has jumped to one of these writes. The use of SP_EL0 that follows stops it there.
.section .text.vectors, "ax"
.balign 4096
.global tessera_signing_vectors
tessera_signing_vectors:
.irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
.balign 128
.if \number < 2 || \number >= 8
    stp     x0, x1, [sp, #-16]
    adrp    x0, {SIGNING_KEY}
    add     x0, x0, :lo12:{SIGNING_KEY}
    ldp     x0, x1, [x0]
    msr     s3_0_c2_c1_2, x0
    msr     s3_0_c2_c1_3, x1
    mrs     xzr, sp_el0
    isb
    ldp     x0, x1, [sp, #-16]
.endif
    b       tessera_vectors + \number * 128
.endr
