//! The read-only page at [`INFO_OFFSET`](crate::layout::INFO_OFFSET) that describes a domain to itself.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use crate::Frame;
use crate::bundle::{MAX_ROUTES, Route};
use crate::layout::{PAGE_SIZE, TOKEN_SPAN};
use crate::token::Table;

#[repr(C)]
#[derive(FromZeros)]
pub struct Info {
    /// The function that enters the core; 0 at IC2, which traps.
    pub gate: u64,
    /// Nanoseconds per tick of the CPU's counter, times 2³².
    pub tick_scale: u64,
    /// Nanoseconds since 1970 at [`Instant`](crate::Instant) 0. It changes when the clock is set.
    pub epoch: AtomicU64,
    /// How many bytes at the end of the heap's addresses are DMA memory, or further stacks below that.
    pub beyond_heap: AtomicU64,
    /// The bundle's flags.
    pub flags: u64,
    /// Bytes of RAM that the system uses.
    pub ram: u64,
    /// The first core's `MIDR_EL1`, or its CPUID signature, and its `AT_HWCAP`.
    pub processor: [u64; 2],
    /// Entropy for this domain alone.
    pub seed: [u8; 32],
    /// How often its image has been loaded.
    pub loads: AtomicU32,
    /// How many records of each token table are mapped. It only grows, until a revocation.
    pub token_records: [AtomicU32; Table::COUNT],
    pub cpus: u32,
    /// This domain's number, as a [`Route`] gives it.
    pub id: u32,
    /// How many domains the system has.
    pub domains: u32,
    /// How many threads the system can have.
    pub threads: u32,
    /// The root archive is `root_frames` frames from `root`. They belong to the holder of the memory
    /// grant, as does the rest of their last chunk, and are lent to that of the page-cache grant.
    pub root: Frame,
    pub root_frames: u32,
    pub route_count: u32,
    /// How many bytes there are at [`CONFIG_OFFSET`](crate::layout::CONFIG_OFFSET).
    pub config_len: u32,
    pub routes: [Route; MAX_ROUTES],
    /// For each page of the Events token, whether it is mapped. A server has only its own.
    pub event_pages: [AtomicU8; TOKEN_SPAN as usize / PAGE_SIZE],
    pub machine: crate::bundle::Machine,
}

impl Info {
    /// Whether the domain has record `index` of a table mapped.
    #[inline]
    pub fn has_record(&self, table: Table, index: u32) -> bool {
        let page = index as usize * table.record_size() / PAGE_SIZE % self.event_pages.len();
        index < self.token_records[table as usize].load(Acquire)
            && (table != Table::Events || self.event_pages[page].load(Relaxed) != 0)
    }
}

const _: () = assert!(size_of::<Info>() <= PAGE_SIZE);
