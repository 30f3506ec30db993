//! Sixteen neighbouring pages of a file, and masks over them.
//!
//! A mask has a bit for each KiB, which is the smallest block. So a page is four bits, and the
//! states of pages and of blocks of any size combine without conversion.

use core::ops::Range;

use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Faults, Frame};

use super::frames;
use crate::copy::clear;

pub const PAGE: u64 = PAGE_SIZE as u64;
pub const GROUP_PAGES: usize = 16;
/// In bytes.
pub const GROUP: u64 = GROUP_PAGES as u64 * PAGE;
pub const KIB: u64 = 1024;
/// The first bit of every page.
const FIRSTS: u64 = 0x1111_1111_1111_1111;

#[derive(Default)]
pub struct Group {
    pub frames: [Frame; GROUP_PAGES],
    /// Pages whose frames hold the file's bytes, with zeros in its holes.
    pub present: u64,
    /// Pages whose frames are being read into.
    pub reading: u64,
    /// Pages whose frames are being written from. They may be dirtied again meanwhile.
    pub writing: u64,
    /// Pages that mem may have.
    pub mapped: u64,
    /// Pages that a mapping may store to. All their blocks within the file are dirty.
    pub writable: u64,
    /// Blocks to write.
    pub dirty: u64,
    /// Dirty blocks that have a reservation.
    pub reserved: u64,
    /// Blocks that are known to need none.
    pub placed: u64,
    /// Its place in the reclaim queue.
    pub ticket: u64,
    /// It has been used since reclaim last looked at it.
    pub used: bool,
}

/// The units of `unit` bytes, a power of two, that a range within a group touches. It is not empty.
#[inline]
pub fn cover(bytes: Range<u64>, unit: u64) -> u64 {
    let (start, last) = (bytes.start & !(unit - 1), (bytes.end - 1) | (unit - 1));
    u64::MAX << (start / KIB) & u64::MAX >> (63 - last / KIB)
}

/// The bits of one of the file's pages, in its group.
#[inline]
pub fn page_mask(page: u64) -> u64 {
    0xf << (page % GROUP_PAGES as u64 * 4)
}

/// The pages that a mask touches.
#[inline]
pub fn pages_of(mask: u64) -> u64 {
    let pairs = mask | mask >> 1;
    ((pairs | pairs >> 2) & FIRSTS) * 0xf
}

/// How many pages a mask of whole ones has.
#[inline]
pub fn page_count(pages: u64) -> u64 {
    (pages & FIRSTS).count_ones().into()
}

/// The positions in their group of a mask's whole pages.
#[inline]
pub fn slots(pages: u64) -> impl Iterator<Item = usize> {
    let mut rest = pages & FIRSTS;
    core::iter::from_fn(move || {
        let slot = (rest != 0).then(|| rest.trailing_zeros() as usize / 4)?;
        rest &= rest - 1;
        Some(slot)
    })
}

/// A mask's runs, as bytes within the group.
pub fn runs(mut mask: u64) -> impl Iterator<Item = Range<u64>> {
    core::iter::from_fn(move || {
        let start = (mask != 0).then(|| mask.trailing_zeros())?;
        let end = start + (mask >> start).trailing_ones();
        mask &= u64::MAX.unbounded_shl(end);
        Some(u64::from(start) * KIB..u64::from(end) * KIB)
    })
}

/// The part of a range of the file that lies in a group which it touches, from the group's start.
#[inline]
pub fn within(number: u64, bytes: &Range<u64>) -> Range<u64> {
    let base = number * GROUP;
    bytes.start.saturating_sub(base)..(bytes.end - base).min(GROUP)
}

/// The groups that a range touches.
pub fn numbers(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / GROUP..if bytes.is_empty() {
        bytes.start / GROUP
    } else {
        bytes.end.div_ceil(GROUP)
    }
}

/// Clears bytes of a list of frames.
pub fn clear_in(list: &[Frame], bytes: Range<u64>) {
    if !bytes.is_empty() {
        let (list, offset, len) = narrow(list, &bytes);
        frames::edit(list, offset, len, |mut into| clear(&mut into, Faults::Refuse));
    }
}

/// The frames that hold a range, where it starts in the first, and its length.
#[inline]
pub fn narrow<'a>(list: &'a [Frame], bytes: &Range<u64>) -> (&'a [Frame], usize, usize) {
    let pages = (bytes.start / PAGE) as usize..bytes.end.div_ceil(PAGE) as usize;
    (&list[pages], (bytes.start % PAGE) as usize, (bytes.end - bytes.start) as usize)
}

impl Group {
    /// How much of a range, from its start, is in pages that are present.
    #[inline]
    pub fn present_part(&self, bytes: Range<u64>) -> Range<u64> {
        let first = bytes.start / KIB;
        let end = (first + u64::from((self.present >> first).trailing_ones())) * KIB;
        bytes.start..end.clamp(bytes.start, bytes.end)
    }

    pub fn is_clean(&self) -> bool {
        self.dirty | self.writing == 0
    }
}
