//! A node of an extent tree: a header, entries of three words in order, and a checksum.

use tessera_journal::{Checksum, crc32c};
use zerocopy::IntoBytes;

use crate::format::{array, array_mut, join};
use crate::inode::seed_of;
use crate::{Result, checksummed, sound};

const MAGIC: u32 = 0xf30a;
pub const MAX_DEPTH: usize = 5;
pub const MAX_WRITTEN: u32 = 1 << 15;
pub const MAX_UNWRITTEN: u32 = MAX_WRITTEN - 1;
pub const ROOT_CAPACITY: usize = 4;

/// A header, an extent or a pointer to a child. The last two start with their first file block.
pub type Entry = [u32; 3];

#[derive(Clone, Copy)]
pub struct Extent {
    pub block: u32,
    pub len: u32,
    pub start: u64,
    pub unwritten: bool,
}

impl Extent {
    #[inline]
    pub fn decode(&[block, middle, low]: &Entry) -> Self {
        let unwritten = middle & 0xffff > MAX_WRITTEN;
        let len = (middle & 0xffff) - if unwritten { MAX_WRITTEN } else { 0 };
        Self { block, len, start: join(low, middle >> 16), unwritten }
    }

    #[inline]
    pub fn encode(&self) -> Entry {
        let len = self.len + if self.unwritten { MAX_WRITTEN } else { 0 };
        [self.block, len | ((self.start >> 32) as u32) << 16, self.start as u32]
    }

    #[inline]
    pub fn end(&self) -> u32 {
        self.block.saturating_add(self.len)
    }

    /// Its part from the file's block `from` to `to`, which are within it.
    #[inline]
    pub fn part(&self, from: u32, to: u32) -> Self {
        let start = self.start + u64::from(from - self.block);
        Self { block: from, len: to - from, start, unwritten: self.unwritten }
    }

    /// The two as one, if `next` continues it.
    #[inline]
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let len = self.len + next.len;
        let fits = len <= if self.unwritten { MAX_UNWRITTEN } else { MAX_WRITTEN };
        let continues = self.end() == next.block && self.start + u64::from(self.len) == next.start;
        (continues && fits && self.unwritten == next.unwritten).then_some(Self { len, ..*self })
    }
}

pub fn pointer(key: u32, child: u64) -> Entry {
    [key, child as u32, (child >> 32) as u32]
}

#[inline]
pub fn child(&[_, low, high]: &Entry) -> u64 {
    join(low, high & 0xffff)
}

pub fn empty_root() -> [u32; 15] {
    let mut map = [0; 15];
    format(map.as_mut_bytes(), 0, &[]);
    map
}

pub struct Node<'a> {
    pub depth: usize,
    pub capacity: usize,
    pub entries: &'a [Entry],
}

impl<'a> Node<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (&[first, second, _], rest) =
            array::<Entry>(bytes).split_first().unwrap_or((&[0; 3], &[]));
        let (count, capacity) = ((first >> 16) as usize, (second & 0xffff) as usize);
        let depth = (second >> 16) as usize;
        let valid = first & 0xffff == MAGIC
            && count <= capacity
            && (3..=rest.len()).contains(&capacity)
            && depth <= MAX_DEPTH
            && (depth == 0 || count != 0);
        sound(valid, "an extent node has a bad header")?;
        Ok(Self { depth, capacity, entries: &rest[..count] })
    }

    /// Checks that its entries are in order and do not overlap.
    #[inline]
    pub fn check_order(&self) -> Result<()> {
        let mut free_from = 0;
        for entry in self.entries {
            let len = if self.depth == 0 { Extent::decode(entry).len } else { 1 };
            let end = entry[0].checked_add(len).filter(|_| len != 0 && entry[0] >= free_from);
            free_from = end.ok_or(crate::corrupt("an extent node is out of order"))?;
        }
        Ok(())
    }

    /// The file's block after the last that it is known to cover.
    #[inline]
    pub fn end(&self) -> Option<u32> {
        let last = self.entries.last()?;
        Some(if self.depth == 0 { Extent::decode(last).end() } else { last[0].saturating_add(1) })
    }
}

/// Makes a node with these entries, and room for as many as fit.
pub fn format(bytes: &mut [u8], depth: usize, entries: &[Entry]) {
    let slots = array_mut::<Entry>(bytes);
    let capacity = slots.len() as u32 - 1;
    slots[0] = [MAGIC | (entries.len() as u32) << 16, capacity | (depth as u32) << 16, 0];
    slots[1..=entries.len()].copy_from_slice(entries);
}

/// Puts `new` in place of `removed` entries from `at`.
pub fn splice(bytes: &mut [u8], at: usize, removed: usize, new: &[Entry]) -> Result<()> {
    let Node { capacity, entries, .. } = Node::parse(bytes)?;
    let before = entries.len();
    let fits = at + removed <= before && before - removed + new.len() <= capacity;
    sound(fits, "an extent node is used twice")?;
    let slots = array_mut::<Entry>(bytes);
    slots[0][0] = MAGIC | ((before - removed + new.len()) as u32) << 16;
    let entries = &mut slots[1..];
    if removed != new.len() && at + removed != before {
        entries.copy_within(at + removed..before, at + new.len());
    }
    entries[at..].iter_mut().zip(new).for_each(|(slot, entry)| *slot = *entry);
    Ok(())
}

/// How many bytes the checksum covers. It follows them.
fn covered(bytes: &[u8]) -> Result<usize> {
    Ok((Node::parse(bytes)?.capacity + 1) * size_of::<Entry>())
}

#[cold]
pub fn verify(bytes: &[u8], seed: Option<u32>) -> Result<()> {
    let (body, tail) = bytes.split_at(covered(bytes)?);
    let matches = seed.is_none_or(|seed| tail.starts_with(&crc32c(seed, body).to_le_bytes()));
    checksummed(matches, "an extent node's checksum is wrong")?;
    Node::parse(bytes)?.check_order()
}

pub fn update_checksum(bytes: &mut [u8], how: &Checksum) {
    if let Ok(len) = covered(bytes) {
        // No block size is a multiple of an entry's, so there is always room.
        let (body, tail) = bytes.split_at_mut(len);
        tail[..4].copy_from_slice(&crc32c(seed_of(how), body).to_le_bytes());
    }
}
