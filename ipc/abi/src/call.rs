//! Calls: everything a domain asks of another, or of the core, invokes a capability.
//!
//! A call is a [`Header`] and [`WORDS`] words in registers; the answer is a [`Reply`] of two.
//!
//! | | header | words | reply |
//! |---|---|---|---|
//! | aarch64 | `x8` | `x0` to `x7` | `x0`, `x1` |
//! | x86_64 | `rax` | `rdi rsi rdx r10 r8 r9 r12 r13` | `rax`, `rdx` |

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;
use crate::bundle::interface_id;
use crate::layout::{CHANNEL_SPAN, CHANNELS_OFFSET};

pub const WORDS: usize = 8;
pub const MAX_LEASES: usize = WORDS / 2;

/// An image's entry point returns to the core as a function does. The entry this far past it is
/// for IC2, and returns with a trap.
pub const IC2_ENTRY_OFFSET: u64 = 64;

/// Bits 0 to 7 are the capability slot, 8 to 15 the method and 16 to 18 the number of leases. On
/// delivery the core puts the capability's interface in the upper half, so it cannot be forged.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Header(pub u64);

impl Header {
    pub const fn new(slot: Slot, method: u8, leases: u8) -> Self {
        Self(slot.0 as u64 | (method as u64) << 8 | (leases as u64) << 16)
    }

    pub const fn with_interface(self, interface: u32) -> Self {
        Self(self.0 as u32 as u64 | (interface as u64) << 32)
    }

    pub const fn slot(self) -> Slot {
        Slot(self.0 as u8)
    }

    pub const fn method(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// Lease `i` is the [`Descriptor`](crate::lease::Descriptor) in words `2 * i` and `2 * i + 1`.
    pub const fn leases(self) -> usize {
        (self.0 >> 16) as usize & 7
    }

    /// Whether the call came over a channel. The core delivers none on that slot.
    pub const fn is_posted(self) -> bool {
        self.0 % Slot::COUNT as u64 == Slot::NONE.0 as u64
    }

    pub const fn interface(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// A call's registers, as entry code stores them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Message {
    pub words: [u64; WORDS],
    pub header: Header,
}

/// A status (0, an [`Errno`](crate::Errno) or an [`Error`]), a word and a further 32 bits.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    /// The status in the low 16 bits, and the further value in the upper half.
    pub head: u64,
    pub value: u64,
}

impl Reply {
    pub const fn ok(value: u64, extra: u32) -> Self {
        Self { head: (extra as u64) << 32, value }
    }

    pub const fn failed(status: u16) -> Self {
        Self { head: status as u64, value: 0 }
    }

    pub const fn status(self) -> u16 {
        self.head as u16
    }

    pub const fn extra(self) -> u32 {
        (self.head >> 32) as u32
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::failed(error as u16)
    }
}

/// A place in a domain's capability table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u8);

impl Slot {
    pub const COUNT: usize = 64;
    /// Every domain has this one, over itself and the calling thread.
    pub const SELF: Self = Self(0);
    // These are filled if the system file makes the grant of the same name.
    pub const SERVICES: Self = Self(1);
    pub const THREADS: Self = Self(2);
    pub const MEMORY: Self = Self(3);
    pub const PAGE_CACHE: Self = Self(4);
    pub const CONSOLE: Self = Self(5);
    pub const POWER: Self = Self(6);
    pub const COUNTERS: Self = Self(7);
    pub const EVENTS: Self = Self(8);
    pub const CLOCK: Self = Self(9);
    pub const DEVICES: Self = Self(10);
    pub const ACCOUNTS: Self = Self(11);
    pub const ENERGY: Self = Self(12);
    pub const NORMAL_WORLD: Self = Self(13);
    pub const MACHINE: Self = Self(14);
    /// The domain's routes follow from here, in order.
    pub const FIRST_ROUTE: Self = Self(16);
    /// Capabilities that other domains grant land from here on.
    pub const FIRST_GRANTED: Self = Self(48);
    /// Never filled.
    pub const NONE: Self = Self(63);
}

bitflags::bitflags! {
    /// What the holder of a capability may do with it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u8 {
        const INVOKE = 1;
        /// Give another domain a child of it.
        const GRANT = 2;
    }
}

macro_rules! operations {
    ($($slot:ident { $($(#[$doc:meta])* $name:ident,)* })*) => {
        /// The methods of the core's own objects. Each one's comment gives its words and its reply.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op { $($($(#[$doc])* $name,)*)* }

        impl Op {
            pub const fn from_method(method: u8) -> Option<Self> {
                $($(if method == Self::$name as u8 { return Some(Self::$name); })*)*
                None
            }

            /// Where a domain starts with the capability that has this method.
            pub const fn slot(self) -> Slot {
                match self { $($(Self::$name)|* => Slot::$slot,)* }
            }
        }
    };
}

operations! {
    SELF {
        /// Target descriptor, source descriptor, a `COPY_*` mode → bytes copied.
        Copy,
        /// Address of a `u32`, its expected value, deadline, [`Wait`](crate::Wait).
        Wait,
        /// Address, most threads to wake → threads woken.
        Wake,
        /// Address, expected value, the lock's owner, who inherits the caller's priority, deadline,
        /// [`Wait`](crate::Wait). A word that is expected to be 0 is no lock: the owner is working for the caller.
        LockWait,
        /// Address. Wakes the most urgent waiter, and gives up the priority inherited through it.
        LockWake,
        /// Thread. Sets its notification.
        Notify,
        /// Deadline, [`Wait`](crate::Wait). Waits for the caller's notification and clears it.
        AwaitNotification,
        Yield,
        /// → the core that the caller is on.
        Cpu,
        /// Bytes → the address of that much new memory at the end of the heap. A static heap comes whole, once,
        /// with its length.
        Grow,
        /// Argument, priority → a new thread that calls [`THREAD`] in this domain.
        Spawn,
        /// Address, length. Prints a line on the console under the domain's name.
        Log,
        /// Ends the domain as a fault would.
        Abort,
        /// Slot → its [`Rights`].
        Inspect,
        /// Slot, [`Rights`], the slot of a route to the receiver → the child's slot over there.
        Grant,
        /// Slot. Revokes all of its descendants.
        Revoke,
        /// Mask, deadline → the bits of the domain's interrupt word that were set, and are now clear.
        AwaitInterrupts,
        /// Mask. Sets those bits.
        RaiseInterrupts,
        /// An I/O port that the domain has been given → a byte.
        PortRead,
        /// Such a port, a byte.
        PortWrite,
        /// → the domain that made the call being served, and whether it still runs.
        Caller,
    }
    SERVICES {
        /// Domain. Calls its [`START`], first loading its image again if it has faulted.
        Start,
        /// → a domain that has faulted, and its `on_fault`. Waits for one.
        AwaitFault,
    }
    THREADS {
        /// Thread, whether to kill it.
        Interrupt,
        /// Address and count of [`ThreadUpdate`](crate::token::ThreadUpdate)s. All or none apply.
        UpdateThreads,
    }
    MEMORY {
        /// → the first frame of a chunk that is now the caller's.
        ChunkTake,
        /// First frame of a chunk that is mapped nowhere.
        ChunkReturn,
        /// Address and count of frames, and the slot of a route to the borrower or `SELF`.
        FramesLend,
        /// Address and count of frames.
        FramesZero,
        /// → space.
        SpaceCreate,
        /// Space, which no thread is in and which maps nothing.
        SpaceDestroy,
        /// Space, address, address and count of frames, access, whether to replace → mask mapped.
        Map,
        /// Space, start, end, address and capacity of a frame array → where it stopped, frames.
        Unmap,
        /// As `Unmap`, then the target space and whether to write-protect.
        Share,
        /// Space, start, end, access → where it stopped.
        Protect,
        /// Space, start, end, new start → where it stopped.
        Move,
        /// Space, address → frame, access.
        Query,
        /// → how many chunks nobody has taken.
        ChunksFree,
        /// As `Unmap`, but it changes nothing, and the frames are those of consecutive pages.
        Survey,
        /// Space → how many page tables it has.
        SpaceTables,
        /// As `ChunkTake`, for a chunk that a domain has released from its DMA memory.
        ChunkBorrow,
        /// → how many such chunks nobody has taken.
        ChunksToBorrow,
        /// Frees the stacks that are not in use → whether that freed a chunk.
        Trim,
        /// → how many pages the core has in stacks, and in its other uses: heaps, page tables and images.
        PoolUsage,
    }
    CONSOLE {
        /// Address, length → bytes read. Waits for the first.
        ConsoleRead,
        /// Address, length → bytes written.
        ConsoleWrite,
    }
    POWER {
        /// Whether to restart instead.
        PowerOff,
    }
    CLOCK {
        /// Nanoseconds. Sets every domain's [`epoch`](crate::info::Info::epoch).
        SetEpoch,
    }
    DEVICES {
        /// Address, length → the length of firmware's description of the devices, whose start it copies.
        Describe,
        /// Domain, physical start and end, start and end of a hole, whether it is memory → address.
        MapRegisters,
        /// Domain, length, physical limit, whether devices see the caches → address, first frame.
        CreateDma,
        /// Domain, bit of its interrupt word, line, whether that is edge-triggered.
        BindLine,
        /// Domain, first bit, count, PCI requester → the address and data of the first message.
        BindMessages,
        /// Domain, start and end of a range of I/O ports.
        GivePorts,
        /// Domain, mask. Takes those bits off their wired lines, and clears them.
        UnbindLines,
        /// Domain, a chunk's number in its DMA memory. Unmaps that, and lets it be borrowed.
        ReleaseDma,
        /// The same words. Maps it again, zeroed, unless it is borrowed.
        RegainDma,
    }
    // Apart from the others of their object, since a method keeps its number.
    SERVICES {
        /// Domain. Ends it as a fault would, unless that would be a panic.
        Kill,
        /// Domain, address of a [`Name`](crate::bundle::Name) to fill → whether it is alive, its `on_fault`.
        Status,
    }
    DEVICES {
        /// Domain, address. Copies its `Name` there.
        DomainName,
        /// → the physical address that devices write messages to, or 0 if they cannot.
        Doorbell,
    }
    SELF {
        /// Tells the watchdog that the calling thread has got some work done.
        Progress,
    }
    SERVICES {
        /// Domain, the nanoseconds after which a hang in it is a fault, or 0 for never.
        Watch,
        /// Domain → when it last ended, or 0; and whether the calling thread caused that.
        LastEnd,
    }
    ACCOUNTS {
        /// Thread. It enters IC0 before it next runs its application, but none of its waits ends.
        Recall,
    }
    THREADS {
        /// Index. Makes the Budgets token hold that record.
        ExtendBudgets,
    }
    MEMORY {
        /// → how many bytes of the core's heap are in use, and how many more it has without growing.
        HeapUsage,
    }
    SELF {
        /// The slot of a route that has a channel, bytes → its [`ChannelId`]. Maps that many zeros into
        /// both domains, and calls the server's [`CHANNEL`]. `Busy` while either has the last ones.
        CreateChannel,
        /// Channel, whether to unmap the caller's end too. Every `Wait` on its memory then fails.
        CloseChannel,
        /// Channel. The calling thread, which is the domain's own, is killed when that closes.
        JoinChannel,
        /// Core. Makes the calling thread, which is the domain's own, its one vTask there.
        BindCore,
        /// → the start of a new stack's span, at the end of the heap. Its lowest page is a guard.
        GrowStack,
        /// A lock's address, the address and length of a file's name, a line. The caller is taking it there.
        NoteLock,
    }
    MEMORY {
        /// As `Unmap`, but it also stops at a page that cannot be written.
        UnmapWritable,
    }
    ENERGY {
        /// Waits until a tick finds a core busy.
        AwaitWork,
    }
    COUNTERS {
        /// Whether to forget all locks and start counting, or to stop → how many found no room.
        /// `Invalid` in a kernel without lock counters.
        CountLocks,
        /// Number, address of a [`LockUse`] to fill → 0 if fewer locks have been taken.
        LockUse,
    }
    NORMAL_WORLD {
        /// → the address and length of the shared memory. From then on, bit 0 of the domain's interrupt word
        /// says that the normal world has an interrupt pending. `Invalid` in a kernel that is not secure.
        JoinWorlds,
        /// Four results for the normal world's last call, and the address of eight words for its next. Nothing
        /// in this world runs until that comes.
        SwitchWorld,
    }
    MACHINE {
        /// The guest's address for a GICv2's CPU interface → the GIC's version. The first call zeroes and maps the RAM.
        OpenMachine,
        /// The guest's address, and the domain's own of a chunk of that RAM or of DMA memory, or of a page of
        /// registers → its length. It is there for good.
        MapGuest,
        /// vCPU → an [`Exit`](crate::machine::Exit). The calling thread is the domain's own.
        RunVcpu,
        /// vCPU, a set of interrupts.
        RaiseVirtual,
    }
}

/// The interface through which the core itself enters a domain. No route leads to it.
pub const LIFECYCLE: u32 = 0;
/// Its method that builds and starts the domain's services.
pub const START: u8 = 0;
/// Its method that is the body of a spawned thread; word 0 is the argument.
pub const THREAD: u8 = 1;
/// Its method that says that a channel is mapped. The words are the [`ChannelId`], the interface, the
/// length and the client's domain.
pub const CHANNEL: u8 = 2;

/// A channel's number in the system and a generation, so that a stale one is refused. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelId(pub u64);

impl ChannelId {
    pub const fn new(index: usize, generation: u64) -> Self {
        Self(generation << 8 | index as u64)
    }

    pub const fn index(self) -> usize {
        self.0 as u8 as usize
    }

    /// Where its memory lies in both domains' areas.
    pub const fn offset(self) -> u64 {
        CHANNELS_OFFSET + self.index() as u64 * CHANNEL_SPAN
    }
}

/// How one lock has been used while locks were counted.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct LockUse {
    /// Where it was first taken: the end of a file's name, padded with NUL bytes, and a line.
    pub file: [u8; 48],
    pub line: u32,
    /// How often it was taken on each core.
    pub counts: [u32; crate::layout::MAX_CPUS],
}

/// The interface that the core calls for a page fault that it cannot serve itself. Method 0 takes
/// the space, the address, the access and the core.
pub const FAULTS: u32 = interface_id("faults");

/// The most frames in one `Map`, `FramesLend` or `FramesZero`.
pub const MAP_BATCH: usize = 64;
/// The most frames that one `Unmap` or `Share` reports.
pub const UNMAP_BATCH: usize = 512;

/// Threads run at priorities below this; the higher goes first.
pub const PRIORITIES: u8 = 128;
/// The three classes of service. Threads at these priorities share a core by weight, and at any other
/// they take turns.
pub const BACKGROUND_PRIORITY: u8 = 7;
pub const DEFAULT_PRIORITY: u8 = 8;
pub const INTERACTIVE_PRIORITY: u8 = 9;
/// What the class multiplies a thread's weight by, and what it divides it by.
pub const INTERACTIVE_BOOST: u32 = 16;
pub const BACKGROUND_CUT: u32 = 8;
/// This priority and those above it are left to services' own threads.
pub const SERVICE_PRIORITY: u8 = 112;
/// How often a busy core's scheduler looks at turns, shares and accounts.
pub const TICK_NANOS: u64 = 4_000_000;
pub const DEFAULT_WEIGHT: u32 = 1024;
pub const MAX_WEIGHT: u32 = 128 * DEFAULT_WEIGHT;

/// Whether threads at this priority share a core by weight.
#[inline]
pub const fn is_fair(priority: u8) -> bool {
    matches!(priority, BACKGROUND_PRIORITY..=INTERACTIVE_PRIORITY)
}
