//! Signals: served by proc, for the shim. A set of signals has signal `n` in bit `n - 1`.
//!
//! When a thread has something to do, proc [interrupts](tessera_runtime::native::threads::interrupt)
//! it. Before it returns to its application, the shim clears the interruption and then calls
//! [`Signals::next`]. The mask is [`Persona::blocked`](crate::processes::Persona::blocked), so
//! `sigprocmask`, `sigpending` (`pending & blocked`), `sigsuspend` and `pause` need no call of their own.

use tessera_runtime::{Instant, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Pid, Result};

/// The first 48 bytes of Linux's `siginfo_t`. The other 80 are zeros.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct SignalInfo {
    pub signal: u32,
    pub errno: i32,
    pub code: i32,
    pub padding: u32,
    /// The union. For a fault, the address comes first.
    pub fields: [u64; 4],
}

/// Linux's `struct sigaction`, as `rt_sigaction` takes it.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Delivery {
    pub info: SignalInfo,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Go back to the application, restarting an interrupted call.
    Nothing,
    /// Push a frame for the [`Delivery`], and block `action.mask` and (without `SA_NODEFER`) the
    /// signal. proc has seen to `SA_RESETHAND`. Then call `next` again if `Persona::pending` is
    /// not 0, blocked or not: that is also how a signal gets passed on to another thread.
    Handle,
    /// Clean up and call [`exit_thread`](crate::processes::Processes::exit_thread).
    Exit,
    /// [Stop](crate::debugging::Debugging::stop) for the tracer, and then call `next` again.
    Trap,
    /// Take part in a [core dump](crate::debugging::Debugging::dump), and then as for `Exit`.
    Dump,
}

word!(
    enum Next {
        Nothing,
        Handle,
        Exit,
        Trap,
        Dump,
    }
);

#[interface("signals")]
pub trait Signals {
    /// What the calling thread must do now. If that is to stop, it stops inside this call.
    fn next(&self, delivery: &mut Delivery) -> Result<Next>;
    /// `rt_sigaction`, which only reads.
    fn action(&self, signal: u32, action: &mut Action) -> Result<()>;
    /// `rt_sigaction`. The new action is in the four words, in the order of [`Action`]'s fields.
    fn set_action(
        &self,
        signal: u32,
        handler: u64,
        flags: u64,
        restorer: u64,
        mask: u64,
        old: &mut Action,
    ) -> Result<()>;
    /// `kill`.
    fn kill(&self, target: i32, signal: u32) -> Result<()>;
    /// `tgkill`, or `tkill` if `process` is 0. The shim refuses ids that are not positive.
    fn kill_thread(&self, process: Pid, thread: Pid, signal: u32) -> Result<()>;
    /// `rt_tgsigqueueinfo`, or `rt_sigqueueinfo` if `thread` is 0. The signal is `info.signal`.
    fn queue(&self, process: Pid, thread: Pid, info: &SignalInfo) -> Result<()>;
    /// Sends the calling thread a signal as if from itself: `SIGPIPE` or `SIGXFSZ`.
    fn raise(&self, signal: u32) -> Result<()>;
    /// Sends the calling thread the signal for a fault. If that is blocked or ignored, it is
    /// unblocked and gets its default action. With `fatal` it always does: for a `SIGSEGV` whose
    /// own frame cannot be pushed.
    fn force(&self, signal: u32, code: i32, address: u64, fatal: bool) -> Result<()>;
    /// `rt_sigtimedwait`: `EAGAIN` at the deadline. `EINTR` is not restartable.
    fn take(&self, set: u64, deadline: Instant, info: &mut SignalInfo) -> Result<()>;
}
