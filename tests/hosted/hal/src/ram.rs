//! RAM: the pool's chunks, and then those that the core hands out.

use std::sync::Mutex;

use tessera_abi::Frame;
use tessera_abi::layout::{CHUNK_SIZE, FRAMES_PER_CHUNK};

pub(crate) const POOL_CHUNKS: usize = 4;
pub const CHUNKS: usize = 32;

/// A bit for each chunk.
static FREE: Mutex<u32> = Mutex::new(!0 << POOL_CHUNKS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk(pub usize);

impl Chunk {
    pub fn of(frame: Frame) -> Self {
        Self(frame.0 as usize / FRAMES_PER_CHUNK)
    }

    pub fn first_frame(self) -> Frame {
        Frame((self.0 * FRAMES_PER_CHUNK) as u32)
    }
}

pub struct Usage {
    pub total: usize,
    pub free: usize,
    pub end: usize,
}

pub fn usage() -> Usage {
    Usage { total: CHUNKS, free: FREE.lock().unwrap().count_ones() as usize, end: CHUNKS }
}

pub fn take_run(count: usize, limit: u64, reserve: usize) -> Option<Chunk> {
    usage().free.checked_sub(count + reserve)?;
    let (mut free, run) = (FREE.lock().unwrap(), (1 << count) - 1);
    let last = CHUNKS.min(limit as usize / CHUNK_SIZE).checked_sub(count)?;
    let first = (0..=last).find(|first| *free >> first & run == run)?;
    *free &= !(run << first);
    Some(Chunk(first))
}

pub fn take(reserve: usize) -> Option<Chunk> {
    take_run(1, u64::MAX, reserve)
}

pub fn give_back(chunk: Chunk) {
    let mut free = FREE.lock().unwrap();
    assert!(*free >> chunk.0 & 1 == 0, "{chunk:?} is given back twice");
    *free |= 1 << chunk.0;
}

pub mod physical {
    use std::sync::LazyLock;

    use tessera_abi::layout::PAGE_SIZE;

    use super::{CHUNK_SIZE, CHUNKS, Chunk, Frame};

    /// The host's address for any frame of RAM.
    pub fn pool_address(frame: Frame) -> u64 {
        static RAM: LazyLock<usize> = LazyLock::new(|| {
            let bytes = vec![0_u8; CHUNKS * CHUNK_SIZE + PAGE_SIZE].leak();
            bytes.as_mut_ptr().expose_provenance().next_multiple_of(PAGE_SIZE)
        });
        assert!(Chunk::of(frame).0 < CHUNKS, "{frame:?} is not RAM");
        *RAM as u64 + frame.address()
    }

    pub fn constant_frame(_: &[u8; PAGE_SIZE]) -> Frame {
        panic!("no service has code on the host")
    }

    pub fn enter_window(_: Chunk) {}

    pub fn leave_window(_: Chunk) {}

    pub struct Mapped(u64);

    impl Mapped {
        pub fn new(frame: Frame, _: bool) -> Self {
            Self(pool_address(frame))
        }

        pub fn address(&self) -> u64 {
            self.0
        }

        pub fn zero(&self) {
            // SAFETY: it is a page of the array.
            unsafe { (self.0 as *mut u8).write_bytes(0, PAGE_SIZE) }
        }
    }
}

pub fn boot_flags() -> u64 {
    tessera_abi::bundle::FLAG_HOSTED
}
