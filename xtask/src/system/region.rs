//! Sizes and ranges of physical memory, as a system file spells them.

use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use tessera_abi::bundle::Span;
use tessera_abi::layout::PAGE_SIZE;

/// Frame numbers have 32 bits.
const PHYSICAL_END: u64 = 1 << 44;

/// Whole pages, up to 30 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size =
            |unit, shift| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) << shift);
        let fits =
            |&size: &u64| (1..=30 << 20).contains(&size) && size.is_multiple_of(PAGE_SIZE as u64);
        let size = size('K', 10).or(size('M', 20)).filter(fits);
        size.map(Self).ok_or(format!("`{text}` is not a multiple of \"4K\", up to \"30M\""))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}K", self.0 >> 10)
    }
}

/// The physical address of a page.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "u64")]
pub struct Address(pub u64);

impl TryFrom<u64> for Address {
    type Error = String;

    fn try_from(address: u64) -> Result<Self, String> {
        let fits = address.is_multiple_of(PAGE_SIZE as u64) && address < PHYSICAL_END - (30 << 20);
        fits.then_some(Self(address))
            .ok_or(format!("{address:#x} is not the physical address of a page"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { start = 0x0e10_0000, size = \"4M\" }")]
pub struct Region {
    pub start: Address,
    pub size: Size,
}

impl Region {
    pub fn range(self) -> Range<u64> {
        self.start.0..self.start.0 + self.size.0
    }

    pub fn span(self) -> Span {
        Span { offset: self.start.0, len: self.size.0 }
    }

    pub fn meets(self, other: &Range<u64>) -> bool {
        self.start.0 < other.end && other.start < self.range().end
    }

    pub fn lies_in(self, other: &Range<u64>) -> bool {
        other.start <= self.start.0 && self.range().end <= other.end
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x} to {:#x}", self.start.0, self.range().end)
    }
}
