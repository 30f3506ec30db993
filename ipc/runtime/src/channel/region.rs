//! What lies in a channel's memory. All zeros is a channel with no calls.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use tessera_abi::call::{ChannelId, Op, WORDS};
use tessera_abi::layout::{CHANNEL_SPAN, PAGE_SIZE};
use tessera_ring::{Queue, Ring};

use crate::arch;
use crate::native::simple;

pub const ENTRIES: usize = 64;
/// The buffers for leases follow the [`Region`], in the channel of an interface that has any.
pub const BUFFERS_OFFSET: usize = size_of::<Region>().next_multiple_of(PAGE_SIZE);
pub const BUFFER_PAGES: usize = (CHANNEL_SPAN as usize - BUFFERS_OFFSET) / PAGE_SIZE;
/// The words that every request has.
pub const FIRST_WORDS: usize = 2;
/// In [`Entry::request`]: it has the others too.
pub const MORE_WORDS: u64 = 1 << 19;
/// In [`Entry::waiter`]: a thread waits on the tag. With `NOTIFY`, the bits above it are a thread to notify.
pub const WAKE: u32 = 1;
pub const NOTIFY: u32 = 2;

pub type Requests = Queue<{ 2 * ENTRIES }>;

/// One call. A short one touches only the first cache line.
#[repr(C, align(64))]
pub struct Entry {
    /// The lower half of a header, under an odd *serial* number that rises by two with each use.
    pub request: AtomicU64,
    /// The server sets it to the serial when it takes the request, and to one more once it has replied.
    pub tag: AtomicU32,
    /// 0 while the client polls.
    pub waiter: AtomicU32,
    pub head: AtomicU64,
    pub value: AtomicU64,
    /// A lease's start is an offset in the buffers.
    pub words: [AtomicU64; WORDS],
    /// The page of the buffers that has the [log](super::log), and how many ranges are in that.
    pub log_page: AtomicU32,
    pub log_len: AtomicU32,
}

/// How the client wakes a worker.
#[repr(C, align(64))]
pub struct Bell {
    /// Not 0 if no worker is likely to be polling. It is a hint: a client also rings before it sleeps.
    pub is_wanted: AtomicU32,
    pub rings: AtomicU32,
    /// Set with each request of a user thread's. vTasks come to serve those, and a worker would take their cores.
    pub has_vtasks: AtomicU32,
}

#[repr(C)]
pub struct Region {
    pub entries: [Entry; ENTRIES],
    pub bell: Bell,
    /// The entries that the server has yet to take.
    pub ring: Ring<{ 2 * ENTRIES }, 4>,
}

impl Region {
    /// # Safety
    /// It must be used only while this domain has the channel mapped.
    pub unsafe fn of(id: ChannelId) -> &'static Self {
        // SAFETY: any bytes are a region, and the caller's promise.
        unsafe { &*((arch::area() + id.offset()) as *const Self) }
    }

    pub fn buffers(&self) -> u64 {
        core::ptr::from_ref(self) as u64 + BUFFERS_OFFSET as u64
    }

    /// Wakes one worker.
    #[cold]
    pub fn ring_bell(&self) {
        self.bell.is_wanted.store(0, Relaxed);
        self.bell.rings.fetch_add(1, SeqCst);
        let _ = simple(Op::Wake, [self.bell.rings.as_ptr() as u64, 1]);
    }
}
