//! Address tokens: tables of kernel objects, mapped into the domains that hold the grant.
//!
//! Records hold plain numbers only. The core reads each value of a read-write record once, checks
//! it, and never waits for a lock in one.

use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::ThreadId;
use crate::call::Slot;
use crate::layout::{PAGE_SIZE, STACKS_OFFSET, TOKEN_SPAN, TOKENS_OFFSET};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Thread,
    Persona,
    VSpace,
    PCache,
    OpLog,
    Counters,
    Events,
    Accounts,
    Budgets,
    Energy,
}

impl Table {
    pub const COUNT: usize = 10;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Thread,
        Self::Persona,
        Self::VSpace,
        Self::PCache,
        Self::OpLog,
        Self::Counters,
        Self::Events,
        Self::Accounts,
        Self::Budgets,
        Self::Energy,
    ];

    /// Where the table lies in an area.
    pub const fn offset(self) -> u64 {
        const OFFSETS: [u64; Table::COUNT] = {
            let (mut offsets, mut next, mut index) = ([0; _], TOKENS_OFFSET, 0);
            while index < Table::COUNT {
                offsets[index] = next;
                next += Table::ALL[index].span();
                index += 1;
            }
            assert!(next <= STACKS_OFFSET);
            offsets
        };
        OFFSETS[self as usize]
    }

    /// How many bytes it may take there.
    pub const fn span(self) -> u64 {
        match self {
            Self::Persona => 2 * TOKEN_SPAN,
            Self::VSpace => 4 * TOKEN_SPAN,
            Self::PCache | Self::OpLog | Self::Counters | Self::Energy => TOKEN_SPAN / 2,
            _ => TOKEN_SPAN,
        }
    }

    /// A power of two, so that no record crosses a page.
    pub const fn record_size(self) -> usize {
        match self {
            Self::Events => 8,
            Self::Accounts | Self::Energy => 64,
            Self::Thread | Self::Counters | Self::Budgets => 128,
            Self::Persona => 256,
            Self::VSpace => 512,
            Self::PCache | Self::OpLog => PAGE_SIZE,
        }
    }

    pub const fn writable(self) -> bool {
        !matches!(self, Self::Thread | Self::Counters)
    }

    /// The capability whose holder has the table mapped.
    pub const fn capability(self) -> Slot {
        match self {
            Self::Thread | Self::Persona => Slot::THREADS,
            Self::VSpace | Self::PCache | Self::OpLog => Slot::MEMORY,
            Self::Counters => Slot::COUNTERS,
            Self::Events => Slot::EVENTS,
            Self::Accounts | Self::Budgets => Slot::ACCOUNTS,
            Self::Energy => Slot::ENERGY,
        }
    }
}

/// The layout of a table's records. `FromBytes` keeps pointers out of them. Every field is an
/// atomic, because another party may write it at any time.
///
/// The core gives [`Table::Persona`] no layout: it keeps one record for each thread, for whichever
/// personality runs on it. Nor [`Table::Events`], whose records IC0 hands out: each page of those is
/// for one server, and is not mapped for the other holders. Nor [`Table::Accounts`], also one for each
/// thread, and [`Table::Budgets`], which grows on request.
pub trait Record: FromBytes + Sync + 'static {
    const TABLE: Table;
}

/// Read-only, by [`ThreadId`].
#[repr(C)]
#[derive(FromBytes)]
pub struct ThreadRecord {
    /// Nanoseconds on a core up to `running_since`.
    pub run_time: AtomicU64,
    /// The part of `run_time` that was not its application's, by sampling.
    pub system_time: AtomicU64,
    /// When `run_time` was last brought up to date, or 0 if the thread has no core now.
    pub running_since: AtomicU64,
    /// Times it gave up a core to wait, and times it was preempted.
    pub waits: AtomicU64,
    pub preemptions: AtomicU64,
    /// Page faults in its application's memory.
    pub faults: AtomicU64,
    /// Nanojoules that `run_time` took, by the [`Energy`] token.
    pub energy: AtomicU64,
    pub priority: AtomicU32,
    /// A mask of the cores that it may run on.
    pub affinity: AtomicU32,
    /// The core that it last ran on.
    pub cpu: AtomicU32,
    /// 1 during an interruptible wait, and 2 during any other.
    pub blocked: AtomicU32,
    /// Odd while the times change.
    pub version: AtomicU32,
    /// 1 if the time since `running_since` counts as the system's.
    pub in_system: AtomicU32,
    /// Its share at the fair priorities, before its class changes that.
    pub weight: AtomicU32,
    /// At other priorities, the nanoseconds after which it makes way for an equal; 0 for never.
    pub turn: AtomicU32,
    /// The milliwatts at which the time since `running_since` counts.
    pub power: AtomicU32,
}

/// One change to a [`ThreadRecord`].
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ThreadUpdate {
    pub thread: ThreadId,
    /// One of the constants below.
    pub field: u32,
    pub value: u32,
}

impl ThreadUpdate {
    pub const PRIORITY: u32 = 0;
    pub const AFFINITY: u32 = 1;
    pub const WEIGHT: u32 = 2;
    pub const TURN: u32 = 3;
    /// The most updates in one call.
    pub const BATCH: usize = 16;
}

/// Read-only, by core.
#[repr(C)]
#[derive(FromBytes)]
pub struct Counters {
    /// Exceptions taken: system calls, native calls and returns from IC2, faults, interrupts.
    pub traps: AtomicU64,
    /// Writes of the user half's page-table root.
    pub space_switches: AtomicU64,
    pub context_switches: AtomicU64,
    /// Page faults that the core served from the PCache, and those that it passed to mem.
    pub kernel_faults: AtomicU64,
    pub pager_faults: AtomicU64,
    /// Nanoseconds spent on threads, up to the last switch or tick.
    pub busy_time: AtomicU64,
    /// Nanoseconds spent neither idle nor in an application, by sampling.
    pub system_time: AtomicU64,
    /// In record 0 only: chunks of RAM that nobody has taken.
    pub free_chunks: AtomicU64,
    /// Nanojoules that `busy_time` took, by the [`Energy`] token.
    pub energy: AtomicU64,
    pub interrupts: AtomicU64,
}

/// Read-write, by core: what the holder's model says of it. The core goes by these numbers, whatever
/// they are, and all zeros say nothing.
#[repr(C)]
#[derive(FromBytes)]
pub struct Energy {
    /// The work that it does in a given time at its highest frequency, and at its present one.
    pub capacity: AtomicU32,
    pub speed: AtomicU32,
    /// The microwatts that it draws while it is busy.
    pub power: AtomicU32,
    /// Of the idle cores that can keep up with a thread, it gets one with the least of this.
    pub cost: AtomicU32,
    /// In record 0 only: 0 if threads are placed as if all cores were alike.
    pub steers: AtomicU32,
}

/// Read-write, by [`SpaceId::index`](crate::SpaceId::index): the anonymous ranges that the core may fill alone.
/// It is all zeros when the space is created.
///
/// For a read of an empty page in a range, the core maps the zero frame read-only. For a write to
/// an empty page or to the zero frame, it maps a frame from the [`PCache`] with the range's access,
/// counts `allowance` down and appends to the [`OpLog`].
#[repr(C)]
#[derive(FromBytes)]
pub struct VSpace {
    /// 0 when free. The core holds it for the length of one fault, and meanwhile every native call
    /// on the space waits. So mem may take it from any holder, if it then makes such a call.
    pub lock: AtomicU32,
    /// Frames that the core may still map.
    pub allowance: AtomicU32,
    /// How many of `ranges` count.
    pub len: AtomicU32,
    /// A frame of zeros that mem owns.
    pub zero_frame: AtomicU32,
    pub ranges: [VRange; 31],
}

impl VSpace {
    /// Values of `lock`.
    pub const CORE_HOLDS: u32 = 1;
    pub const MEM_HOLDS: u32 = 2;
}

#[repr(C)]
#[derive(FromBytes)]
pub struct VRange {
    /// Page-aligned, with the [`Access`](crate::Access) in the low bits.
    pub start: AtomicU64,
    pub end: AtomicU64,
}

/// Read-write, by core: a ring of zeroed frames. mem fills it at `tail` and the core takes from
/// `head`; both only grow, and index `frames` modulo its length.
#[repr(C)]
#[derive(FromBytes)]
pub struct PCache {
    pub head: AtomicU32,
    pub tail: AtomicU32,
    pub frames: [AtomicU32; 512],
}

/// Read-write, by core: a ring of the frames that the core has mapped. The core appends at `tail`
/// while it holds the space's lock, and mem takes from `head`.
#[repr(C)]
#[derive(FromBytes)]
pub struct OpLog {
    pub head: AtomicU32,
    pub tail: AtomicU32,
    pub entries: [OpLogEntry; 128],
}

#[repr(C)]
#[derive(FromBytes)]
pub struct OpLogEntry {
    pub address: AtomicU64,
    pub space: AtomicU32,
    pub frame: AtomicU32,
}

macro_rules! records {
    ($($record:ident in $table:ident),*) => {$(
        impl Record for $record {
            const TABLE: Table = Table::$table;
        }
        const _: () = assert!(size_of::<$record>() <= Table::$table.record_size());
    )*};
}

records!(ThreadRecord in Thread, Counters in Counters, VSpace in VSpace, PCache in PCache, OpLog in OpLog, Energy in Energy);
