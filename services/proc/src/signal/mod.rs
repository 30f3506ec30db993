//! Signals: their numbers and classes here, and the policy for them in the modules below.

mod dispositions;
mod kill;
mod pending;
mod receive;
mod send;
mod stop;
mod watch;

pub use dispositions::Dispositions;
use dispositions::Effect;
use linux_raw_sys::general as linux;
pub use pending::Pending;
#[cfg(test)]
pub use receive::Step;
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;
pub use watch::Watches;

const COUNT: usize = 64;

const fn set_of(numbers: &[u32]) -> u64 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set_of(rest),
    }
}

pub const UNCATCHABLE: u64 = set_of(&[linux::SIGKILL, linux::SIGSTOP]);
const STOPPING: u64 = set_of(&[linux::SIGSTOP, linux::SIGTSTP, linux::SIGTTIN, linux::SIGTTOU]);
const HARMLESS: u64 = set_of(&[linux::SIGCHLD, linux::SIGCONT, linux::SIGURG, linux::SIGWINCH]);
const DUMPING: u64 =
    SYNCHRONOUS | set_of(&[linux::SIGQUIT, linux::SIGABRT, linux::SIGXCPU, linux::SIGXFSZ]);
/// Taken before all others, so that their frame points at the instruction that faulted.
const SYNCHRONOUS: u64 = set_of(&[
    linux::SIGSEGV,
    linux::SIGBUS,
    linux::SIGILL,
    linux::SIGTRAP,
    linux::SIGFPE,
    linux::SIGSYS,
]);

/// From 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u32);

impl Signal {
    pub const HANG_UP: Self = Self(linux::SIGHUP);
    pub const TRAP: Self = Self(linux::SIGTRAP);
    pub const KILL: Self = Self(linux::SIGKILL);
    pub const ALARM: Self = Self(linux::SIGALRM);
    pub const CHILD: Self = Self(linux::SIGCHLD);
    pub const CONTINUE: Self = Self(linux::SIGCONT);
    pub const STOP: Self = Self(linux::SIGSTOP);
    pub const CPU_LIMIT: Self = Self(linux::SIGXCPU);
    pub const VIRTUAL_ALARM: Self = Self(linux::SIGVTALRM);
    pub const PROFILE: Self = Self(linux::SIGPROF);

    pub fn new(number: u32) -> Result<Self> {
        if (1..=COUNT as u32).contains(&number) { Ok(Self(number)) } else { Err(Errno::EINVAL) }
    }

    fn lowest(set: u64) -> Option<Self> {
        (set != 0).then(|| Self(set.trailing_zeros() + 1))
    }

    pub fn number(self) -> u32 {
        self.0
    }

    fn index(self) -> usize {
        self.0 as usize - 1
    }

    pub fn bit(self) -> u64 {
        1 << self.index()
    }

    fn is_in(self, set: u64) -> bool {
        set & self.bit() != 0
    }

    /// Whether its default action is to dump core.
    pub fn dumps_core(self) -> bool {
        self.is_in(DUMPING)
    }

    fn is_real_time(self) -> bool {
        self.0 >= linux::SIGRTMIN
    }

    pub fn sent_by_kernel(self) -> SignalInfo {
        self.sent_by(linux::SI_KERNEL as i32, Pid(0), 0)
    }

    pub fn sent_by(self, code: i32, sender: Pid, uid: u32) -> SignalInfo {
        origin(self.0, code, sender, uid)
    }
}

/// A `siginfo` with `si_pid` and `si_uid`.
fn origin(signal: u32, code: i32, sender: Pid, uid: u32) -> SignalInfo {
    let fields = [u64::from(uid) << 32 | u64::from(sender.0), 0, 0, 0];
    SignalInfo { signal, code, fields, ..SignalInfo::default() }
}
