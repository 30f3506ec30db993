//! Byte strings, each after its length.

pub fn sized(part: &[u8]) -> impl Iterator<Item = u8> {
    (part.len() as u32).to_le_bytes().into_iter().chain(part.iter().copied())
}

/// Takes one from the front of `bytes`.
pub fn part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (&len, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    bytes.split_off(..u32::from_le_bytes(len) as usize)
}
