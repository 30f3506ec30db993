//! A board whose devices take everything, and never interrupt.

use std::ops::Range;

use tessera_abi::Frame;
use tessera_abi::layout::CHUNK_SIZE;

use crate::ram::CHUNKS;

/// How many wired lines there are.
pub const LINES: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Cached,
    Uncached,
    Registers,
    NonSecure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub u16);

pub struct Messages {
    pub first: Source,
    pub address: u64,
    pub data: u32,
}

pub fn description() -> &'static [u8] {
    b"a made-up board"
}

pub fn is_foreign(physical: &Range<u64>) -> bool {
    physical.start >= (CHUNKS * CHUNK_SIZE) as u64
}

pub fn clear(_: Frame, _: usize, _: Caching) {}

pub fn connect_line(line: u32, _: bool) -> Option<Source> {
    (line < LINES).then_some(Source(line as u16))
}

pub fn connect_messages(_: u32, _: u32) -> Option<Messages> {
    Some(Messages { first: Source(LINES as u16), address: 0, data: 0 })
}

pub fn unmask_line(_: Source) {}

pub fn doorbell() -> Option<u64> {
    None
}

pub fn read_port(_: u16) -> Option<u8> {
    Some(0)
}

pub fn write_port(_: u16, _: u8) -> Option<()> {
    Some(())
}
