//! Free RAM, in chunks. The core's pool and mem both draw on it.

use core::ops::Range;

use tessera_abi::Frame;
use tessera_abi::bundle::{Domain, Header};
use tessera_abi::layout::{CHUNK_SIZE, FRAMES_PER_CHUNK, PAGE_SIZE};
use zerocopy::FromBytes;

use crate::{SpinLock, physical, pool};

/// RAM above 64 GiB is not used. The secure world has no chunks.
pub const MAX_CHUNKS: usize = if crate::IS_SECURE { 64 } else { 1 << 15 };
const CHUNK: u64 = CHUNK_SIZE as u64;

/// A 2 MiB piece of RAM, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk(pub usize);

impl Chunk {
    #[inline]
    pub fn of(frame: Frame) -> Self {
        Self(frame.0 as usize / FRAMES_PER_CHUNK)
    }

    pub fn first_frame(self) -> Frame {
        Frame((self.0 * FRAMES_PER_CHUNK) as u32)
    }
}

struct Ram {
    free: [u64; MAX_CHUNKS / 64],
    /// The chunks that hold any RAM, even if it is not used.
    present: [u64; MAX_CHUNKS / 64],
    usage: Usage,
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// Chunks in all, the kernel's image included, and those that are free.
    pub total: usize,
    pub free: usize,
    /// One more than the number of the highest.
    pub end: usize,
}

static RAM: SpinLock<Ram> = SpinLock::new(Ram {
    free: [0; _],
    present: [0; _],
    usage: Usage { total: 0, free: 0, end: 0 },
});

/// The kernel's image with its bundle, where the loader put it.
pub(crate) struct Image {
    pub bundle: &'static [u8],
    pub header: Header,
    /// Physical addresses: the whole of it, and the root archive at its end.
    pub all: Range<u64>,
    root: Range<u64>,
}

unsafe extern "C" {
    static __bundle: [u8; size_of::<Header>()];
}

fn header() -> Header {
    // SAFETY: boot code maps the bundle, and nothing writes it.
    Header::read_from_bytes(unsafe { &__bundle }).expect("the size is the header's")
}

/// Those of the bundle's header, which a panic needs before anything is set up.
pub fn boot_flags() -> u64 {
    header().flags
}

impl Image {
    /// Reads the bundle's header. `base` is the physical address of the start of the core's area.
    pub fn locate(base: u64) -> Self {
        let (header, start) = (header(), &raw const __bundle as u64);
        // SAFETY: boot code maps as much as the header says, and nothing writes it.
        let bundle =
            unsafe { core::slice::from_raw_parts(start as *const u8, header.len as usize) };
        let root = base + (start - physical::CORE_AREA) + header.root.offset;
        physical::record_image(base, start + header.len);
        let domains = header.domains.of::<Domain>(bundle).unwrap_or_default();
        pool::set_up(domains.iter().map(|domain| domain.slot).max().unwrap_or(0));
        Self {
            bundle,
            header,
            all: base..root + header.root.len,
            root: root..root + header.root.len,
        }
    }

    pub fn root_frames(&self) -> Range<Frame> {
        Frame::containing(self.root.start)
            ..Frame::containing(self.root.end.next_multiple_of(PAGE_SIZE as u64))
    }

    /// Makes the whole chunks of `region` usable, up to the bundle's limit, but for the image itself
    /// and what `reserved` says overlaps firmware.
    pub fn add_ram(&self, region: Range<u64>, reserved: impl Fn(&Range<u64>) -> bool) {
        let limit = if self.header.ram_limit == 0 {
            usize::MAX
        } else {
            (self.header.ram_limit / CHUNK) as usize
        };
        let mut ram = RAM.lock();
        chunks(&region).for_each(|number| ram.present[number / 64] |= 1 << (number % 64));
        for number in
            region.start.div_ceil(CHUNK) as usize..((region.end / CHUNK) as usize).min(MAX_CHUNKS)
        {
            let range = number as u64 * CHUNK..(number as u64 + 1) * CHUNK;
            let in_image = overlap(&range, &self.all);
            if !in_image && (ram.usage.total >= limit || number == 0 || reserved(&range)) {
                continue;
            }
            ram.usage.total += 1;
            ram.usage.end = ram.usage.end.max(number + 1);
            if !in_image {
                ram.free[number / 64] |= 1 << (number % 64);
                ram.usage.free += 1;
            }
        }
    }
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The numbers of the chunks that a range touches.
fn chunks(range: &Range<u64>) -> Range<usize> {
    (range.start / CHUNK) as usize..(range.end.div_ceil(CHUNK) as usize).min(MAX_CHUNKS)
}

fn has(bits: &[u64], number: usize) -> bool {
    bits[number / 64] & 1 << (number % 64) != 0
}

pub(crate) fn overlaps(range: &Range<u64>) -> bool {
    let ram = RAM.lock();
    chunks(range).any(|number| has(&ram.present, number))
}

/// Takes `count` chunks in a row that end by the address `limit`, if that leaves `reserve` chunks.
pub fn take_run(count: usize, limit: u64, reserve: usize) -> Option<Chunk> {
    let (mut ram, mut run) = (RAM.lock(), 0);
    ram.usage.free.checked_sub(count + reserve)?;
    let first = (0..ram.usage.end.min((limit / CHUNK) as usize)).rev().find(|&number| {
        run = if has(&ram.free, number) { run + 1 } else { 0 };
        run == count
    })?;
    (first..first + count).for_each(|number| ram.free[number / 64] &= !(1 << (number % 64)));
    ram.usage.free -= count;
    Some(Chunk(first))
}

pub fn usage() -> Usage {
    RAM.lock().usage
}

/// Takes the lowest free chunk, if that leaves `reserve` of them.
pub fn take(reserve: usize) -> Option<Chunk> {
    let mut ram = RAM.lock();
    if ram.usage.free <= reserve {
        return None;
    }
    let (index, word) = ram.free.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
    let bit = word.trailing_zeros() as usize;
    *word &= !(1 << bit);
    ram.usage.free -= 1;
    Some(Chunk(index * 64 + bit))
}

/// Takes the chunk that holds `address`, if it is free.
pub fn take_at(address: u64) -> Option<Chunk> {
    let (mut ram, number) = (RAM.lock(), (address / CHUNK) as usize);
    (number < MAX_CHUNKS && has(&ram.free, number)).then(|| {
        ram.free[number / 64] &= !(1 << (number % 64));
        ram.usage.free -= 1;
        Chunk(number)
    })
}

/// Frees a chunk that was taken, and is mapped nowhere.
pub fn give_back(chunk: Chunk) {
    let mut ram = RAM.lock();
    ram.free[chunk.0 / 64] |= 1 << (chunk.0 % 64);
    ram.usage.free += 1;
}
