//! The A64 instructions that an IC1 image may hold (Arm ARM, "A64 instruction set encoding").
//!
//! Instructions are aligned words, so the words of the code are all that can ever run. They are allowed by
//! their encoding, which leaves out whatever a later architecture adds elsewhere.

use super::{Code, Finding};

/// The words that have some bits in common.
#[derive(Clone, Copy)]
struct Pattern {
    mask: u32,
    value: u32,
}

/// From the highest bit down: `0`, `1`, or `x` for either. Bits that are left out are `x`.
const fn bits(text: &str) -> Pattern {
    let (mut pattern, mut bit, mut at) = (Pattern { mask: 0, value: 0 }, u32::BITS, 0);
    while at < text.len() {
        let digit = text.as_bytes()[at];
        at += 1;
        if digit != b' ' {
            bit -= 1;
            pattern.mask |= ((digit != b'x') as u32) << bit;
            pattern.value |= ((digit == b'1') as u32) << bit;
        }
    }
    pattern
}

const fn exactly(value: u32) -> Pattern {
    Pattern { mask: u32::MAX, value }
}

/// With any register in its last five bits.
const fn with_register(value: u32) -> Pattern {
    Pattern { mask: !0x1f, value }
}

const fn hint(number: u32) -> Pattern {
    exactly(0xd503_201f | number << 5)
}

impl Pattern {
    fn matches(self, word: u32) -> bool {
        word & self.mask == self.value
    }
}

/// Each with the lowest bit and the width of its offset.
const BRANCHES: [(Pattern, u32, u32); 4] = [
    (bits("x00101"), 0, 26),                         // B, BL
    (bits("01010100 xxxxxxxxxxxxxxxxxxx 0"), 5, 19), // B.cond
    (bits("x011010"), 5, 19),                        // CBZ, CBNZ
    (bits("x011011"), 5, 14),                        // TBZ, TBNZ
];

const ALLOWED: &[Pattern] = &[
    // Arithmetic on general registers. Signing an arbitrary pointer is not among it.
    bits("xxx100"),                   // With an immediate
    bits("xxx0101"),                  // Logic, addition and subtraction
    bits("xxx11010 0x0"),             // With carry, and conditional comparison
    bits("xxx11010 100"),             // Conditional selection
    bits("xxx11011"),                 // Multiplication
    bits("x0011010 110 xxxxx 00001"), // Division
    bits("x0011010 110 xxxxx 0010"),  // Shifts
    bits("x0011010 110 xxxxx 010"),   // CRC32
    bits("x1011010 110 00000 000"),   // Reversing and counting bits
    // Loads and stores of general registers, which the watchpoints see. LDTR and STTR are left out.
    bits("xx111001"),                   // With a scaled offset
    bits("xx111000 xx0 xxxxxxxxx 00"),  // With an unscaled one
    bits("xx111000 xx0 xxxxxxxxx x1"),  // With write-back
    bits("xx111000 xx1 xxxxx xxxx 10"), // With an index
    bits("xx111000 xx1 xxxxx 0xxx 00"), // Atomic operations
    bits("xx111000 xx1 xxxxx 1x00 00"), // SWP, LDAPR
    bits("x0101 00"),                   // Pairs
    bits("01101 00 xx 1"),              // LDPSW
    bits("xx001000"),                   // Exclusive and ordered
    bits("xx011000"),                   // Literals
    // Branches to a register.
    bits("1101011 000x 11111 000000 xxxxx 00000"), // BR, BLR
    bits("1101011 0010 11111 000000 xxxxx 00000"), // RET
    // Hints and barriers. WFI and WFE are left out.
    hint(0),                                       // NOP
    hint(1),                                       // YIELD
    hint(7),                                       // XPACLRI
    hint(20),                                      // CSDB
    hint(27),                                      // PACIBSP
    hint(31),                                      // AUTIBSP
    bits("11010101 00000011 0010 0100 xx0 11111"), // BTI
    bits("11010101 00000011 0011 xxxx 1xx 11111"), // DSB, DMB, ISB, SB
    bits("11010101 00000011 0011 xxxx 010 11111"), // CLREX
    // What EL0 may do too.
    with_register(0xd53b_e040), // MRS CNTVCT_EL0
    with_register(0xd53b_e000), // MRS CNTFRQ_EL0
    with_register(0xd53b_0020), // MRS CTR_EL0
    with_register(0xd53b_4200), // MRS NZCV
    with_register(0xd51b_4200), // MSR NZCV
    with_register(0xd50b_7a20), // DC CVAC
    with_register(0xd50b_7e20), // DC CIVAC
    // These only end the service.
    bits("00000000 00000000"),                   // UDF
    bits("11010100 001 xxxxxxxxxxxxxxxx 00000"), // BRK
    exactly(0xd4d4_d4d4),                        // The linker's filling
    exactly(0xd400_0021), // SVC #1, by which the same image calls the core from IC2
    exactly(0xd400_0041), // SVC #2, by which it returns
];

/// For messages. The first that matches applies.
const KINDS: [(Pattern, &str); 10] = [
    (bits("11010101 00000011 0010"), "a wait or another hint"),
    (bits("11010101 00x01"), "cache, TLB or address maintenance"),
    (bits("11010101 000"), "msr"),
    (bits("11010101 001"), "mrs"),
    (bits("11010100"), "a call to another exception level"),
    (bits("1101011 0100"), "eret"),
    (bits("xx111000 xx0 xxxxxxxxx 10"), "an unprivileged load or store"),
    (bits("x1011010 110 00001"), "pointer authentication"),
    (bits("xxxx111"), "floating point or SIMD"),
    (bits("xxxx11x0"), "floating point or SIMD"),
];

/// How far `word` branches, if it is a direct branch.
fn branch_offset(word: u32) -> Option<i64> {
    let &(_, low, width) = BRANCHES.iter().find(|branch| branch.0.matches(word))?;
    Some(i64::from((word << (u32::BITS - low - width)) as i32 >> (u32::BITS - width)) * 4)
}

pub fn is_allowed(word: u32) -> bool {
    ALLOWED.iter().any(|pattern| pattern.matches(word)) || branch_offset(word).is_some()
}

pub fn check(code: &Code) -> Vec<Finding> {
    let text = code.text();
    // Zeros follow a last word that is cut short.
    let padded = [&text.data[..], &[0; 3]].concat();
    let mut findings = Vec::new();
    for (&bytes, address) in padded.as_chunks().0.iter().zip((text.address..).step_by(4)) {
        let word = u32::from_le_bytes(bytes);
        let what = match branch_offset(word).map(|offset| address.wrapping_add_signed(offset)) {
            Some(target) if target.wrapping_sub(text.address) <= text.size => continue,
            Some(_) => "a branch out of the image's code",
            None if is_allowed(word) => continue,
            None => KINDS.iter().find(|it| it.0.matches(word)).map_or("an instruction", |it| it.1),
        };
        findings.push(Finding { address, what: format!("{what} ({word:#010x})") });
    }
    findings
}
