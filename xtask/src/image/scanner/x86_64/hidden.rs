//! The instructions that must not start at any byte of the code (SDM volume 2, appendix A).
//!
//! All are in the two-byte map. Prefixes come before its escape, so they need no attention.

const ESCAPE: u8 = 0x0f;
/// The most bytes that tell one of them.
pub const LONGEST: usize = 3;

/// Which of them `bytes` start with.
fn name(bytes: &[u8]) -> Option<&'static str> {
    Some(match *bytes {
        [ESCAPE, 0x30, ..] => "wrmsr",
        [ESCAPE, 0x22, ..] => "mov to a control register",
        [ESCAPE, 0x06, ..] => "clts",
        [ESCAPE, 0x01, 0xc6, ..] => "wrmsrns",
        [ESCAPE, 0x01, 0xd1, ..] => "xsetbv",
        [ESCAPE, group @ (0 | 1), operands, ..] => match (group, operands >> 3 & 7) {
            (0, 2) => "lldt",
            (0, 3) => "ltr",
            (1, 2) if operands < 0xc0 => "lgdt",
            (1, 3) if operands < 0xc0 => "lidt",
            (1, 6) => "lmsw",
            _ => return None,
        },
        _ => return None,
    })
}

/// Each with its offset.
pub fn all(bytes: &[u8]) -> impl Iterator<Item = (usize, &'static str)> {
    memchr::memchr_iter(ESCAPE, bytes).filter_map(|at| Some((at, name(&bytes[at..])?)))
}

/// Whether one starts in `range`, or so shortly before it as to reach into it.
pub fn touches(bytes: &[u8], range: std::ops::Range<usize>) -> bool {
    (range.start.saturating_sub(LONGEST - 1)..range.end).any(|at| name(&bytes[at..]).is_some())
}
