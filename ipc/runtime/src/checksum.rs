//! Checksums by the CPU's own instructions, which need no vector registers.

use crate::arch;

/// A function that continues a CRC32C over some bytes, and inverts nothing, if the CPU can.
pub fn crc32c() -> Option<fn(u32, &[u8]) -> u32> {
    arch::has_crc32c().then_some(fold)
}

fn fold(sum: u32, bytes: &[u8]) -> u32 {
    let word = |sum, word: &[u8; 8]| arch::crc32c_word(sum, u64::from_le_bytes(*word));
    let (words, bytes) = bytes.as_chunks::<8>();
    let (lines, words) = words.as_chunks::<16>();
    let sum = lines.iter().fold(sum, |sum, line| line.iter().fold(sum, word));
    let sum = words.iter().fold(sum, word);
    bytes.iter().fold(sum, |sum, &byte| arch::crc32c_byte(sum, byte))
}
