//! POSIX timers, and what stands behind a `timerfd` or a `signalfd`: served by proc, for the shim.

use tessera_runtime::{interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::processes::TimerSetting;
use crate::readiness::ListId;

/// The start of Linux's `struct sigevent`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SignalEvent {
    pub value: u64,
    pub signal: u32,
    /// A `SIGEV_*`.
    pub method: u32,
    pub thread: u32,
    pub padding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerFileId(pub u64);

word!(newtype TimerFileId);

/// Unless a method says otherwise, it is the Linux call that it names, with that call's checks. A
/// `clock` is a `clockid_t`, and times are in nanoseconds.
#[interface("timers")]
pub trait Timers {
    /// `timer_create`, with one event or none.
    fn create(&self, clock: i32, event: &[SignalEvent]) -> Result<i32>;
    /// `timer_settime`.
    fn set(
        &self,
        timer: i32,
        absolute: bool,
        value: u64,
        interval: u64,
        old: &mut TimerSetting,
    ) -> Result<()>;
    /// `timer_gettime`.
    fn get(&self, timer: i32, setting: &mut TimerSetting) -> Result<()>;
    /// `timer_getoverrun`.
    fn overruns(&self, timer: i32) -> Result<i32>;
    /// `timer_delete`.
    fn delete(&self, timer: i32) -> Result<()>;

    /// `timerfd_create`. The caller must close it.
    fn open_file(&self, clock: i32) -> Result<TimerFileId>;
    fn close_file(&self, file: TimerFileId) -> Result<()>;
    /// `timerfd_settime`, with its `TFD_TIMER_*` flags.
    fn set_file(
        &self,
        file: TimerFileId,
        flags: u32,
        value: u64,
        interval: u64,
        old: &mut TimerSetting,
    ) -> Result<()>;
    /// `timerfd_gettime`.
    fn get_file(&self, file: TimerFileId, setting: &mut TimerSetting) -> Result<()>;
    /// Takes the count of expirations, once it is not 0. `EINTR` is restartable.
    fn read_file(&self, file: TimerFileId, nonblocking: bool) -> Result<u64>;
    /// `TFD_IOC_SET_TICKS`.
    fn set_expirations(&self, file: TimerFileId, count: u64) -> Result<()>;
    fn watch_file(&self, file: TimerFileId, list: ListId) -> Result<()>;

    /// Keeps `list` readable while a signal in `set` is pending for a thread of any process that has
    /// made this call. The latest `set` holds for all of them.
    fn watch_signals(&self, list: ListId, set: u64) -> Result<()>;
    fn unwatch_signals(&self, list: ListId) -> Result<()>;
}
