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

    // What the monitor stops.

    // What the build refuses or adds.

    // What the core checks.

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
