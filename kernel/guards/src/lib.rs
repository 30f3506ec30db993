//! The guards: each check or mechanism that contains a misbehaving service, by name.
//!
//! A test shows that it depends on a guard by failing without it. Only a kernel that is built with
//! the feature `guard-switches` can do without one: in any other, [`Guard::is_on`] is a constant.
#![no_std]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! guards {
    ($($(#[$doc:meta])+ $guard:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Guard { $($(#[$doc])+ $guard,)* }

        impl Guard {
            pub const ALL: &[Self] = &[$(Self::$guard),*];

            /// How `--unguard` spells it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$guard => $name,)* }
            }
        }
    };
}

guards! {
    // What the hardware stops.
    /// Watchpoints or protection keys keep an IC1 domain out of the rest of the kernel half.
    Shield = "shield",
    /// An empty user half, or SMAP, keeps an IC1 domain out of its caller's memory.
    UserHalf = "user-half",
    /// The page below each stack is not mapped.
    StackGaps = "stack-gaps",
    /// Only a service's code is mapped to be executed.
    NoExecute = "no-execute",
    /// A service's code is not mapped to be written.
    ReadOnlyCode = "read-only-code",
    /// Nor are its read-only tokens, or its information page.
    ReadOnlyTokens = "read-only-tokens",
    /// A page of the Events token is mapped only for the server whose files are on it.
    EventPages = "event-pages",

    // What the monitor stops.
    /// Stage 2 keeps kernel text and its tables from writes. On x86_64, a key keeps the tables.
    Seal = "seal",
    /// With `monitor-traps`, only the core writes the registers that control translation and debugging.
    RegisterTraps = "register-traps",
    /// Where a gate switches protection, it checks that it was entered at its start.
    EntryChecks = "entry-checks",
    /// On Arm, the code that sets a core up is unmapped once all have started.
    BootCode = "boot-code",

    // What the build refuses or adds.
    /// The build refuses an IC1 image with an instruction that could take it out of its domain.
    Scanner = "scanner",
    /// Return addresses are signed, where the CPU has pointer authentication.
    SignedReturns = "signed-returns",

    // What the core checks.
    /// A native call needs a capability for the object that has that method.
    Objects = "objects",
    /// A call arrives with its capability's interface, whichever the caller named.
    InterfaceStamp = "interface-stamp",
    /// Only a holder with the right passes a capability on, and with no more rights than it has.
    Rights = "rights",
    /// Revoking a capability empties its descendants.
    Revocation = "revocation",
    /// A token is unmapped when its capability goes.
    TokenRevocation = "token-revocation",
    /// Only the words that the call in progress has declared as leases are leases.
    LeaseCount = "lease-count",
    /// A copy stays within each lease on the way to the memory's owner.
    LeaseBounds = "lease-bounds",
    /// A lease is for reading or for writing.
    LeaseDirection = "lease-direction",
    /// Only IC0 lends an application's memory.
    LeaseOrigin = "lease-origin",
    /// A domain lends its memory only with the access that it has itself.
    LentAccess = "lent-access",
    /// An address that a domain calls its own lies in its area.
    OwnArea = "own-area",
    /// An address that is said to be an application's lies in the user half.
    UserRange = "user-range",
    /// A domain copies only frames that it owns or has been lent.
    FrameLoans = "frame-loans",
    /// Only mem's frames are mapped, copied or zeroed.
    FrameOwner = "frame-owner",
    /// A chunk that is mapped anywhere cannot be given back.
    ChunkPins = "chunk-pins",
    /// A space's id dies with it.
    SpaceIds = "space-ids",
    /// The core believes no length or level in a token that the record could not hold.
    TokenLevels = "token-levels",
    /// The core never waits for a lock in a token.
    TokenLocks = "token-locks",
    /// A chain of calls ends before the kernel stack does.
    ChainDepth = "chain-depth",
    /// A domain wakes only those who wait in it.
    WaitKeys = "wait-keys",
    /// A thread's priority is one that the scheduler has.
    Priorities = "priorities",
    /// A service's line on the console cannot hold another.
    LogLines = "log-lines",
    /// A service whose fault would be a panic cannot be killed.
    VitalServices = "vital-services",
    /// A domain uses only the I/O ports that it has been given.
    Ports = "ports",
    /// A service that the system can do without has a limit on its heap.
    HeapCeiling = "heap-ceiling",
    /// And one on its own threads.
    ThreadCeiling = "thread-ceiling",

    // What the shim checks.
    /// A server has moved no more bytes than it was lent.
    ReplyCounts = "reply-counts",
    /// No server's error is taken for one of the shim's own codes.
    ReplyCodes = "reply-codes",
    /// The shim's own records say whose a poll list is, and not the token.
    ListOwners = "list-owners",
    /// A limit in a persona is no higher than the system's.
    PersonaLimits = "persona-limits",

    // What notices a hang.
    /// A thread that runs for too long in one call, and gets nothing done, faults.
    LoopWatchdog = "loop-watchdog",
    /// A thread that waits for too long for a lock whose holder is stuck faults.
    LockWatchdog = "lock-watchdog",
}

const _: () = assert!(Guard::ALL.len() <= u64::BITS as usize);

/// Whether this build has the switches.
pub const SWITCHABLE: bool = cfg!(feature = "switches");

/// The [`bit`](Guard::bit) of each guard that is on. Nothing writes it at run time: xtask clears bits
/// in the kernel's file, so they hold from the first instruction.
#[cfg_attr(feature = "switches", used)]
pub static ON: AtomicU64 = AtomicU64::new(u64::MAX);

impl Guard {
    pub const fn bit(self) -> u64 {
        1 << self as u32
    }

    #[inline(always)]
    pub fn is_on(self) -> bool {
        !SWITCHABLE || ON.load(Relaxed) & self.bit() != 0
    }

    /// Whether something may go ahead, given the outcome of this guard's check on it.
    #[inline(always)]
    pub fn allows(self, is_sound: bool) -> bool {
        is_sound || !self.is_on()
    }
}
