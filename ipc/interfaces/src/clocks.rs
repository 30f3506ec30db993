//! Clocks: served by proc, for the shim. Any domain reads the monotonic and wall clocks for itself,
//! with [`tessera_runtime::time`].

use tessera_runtime::interface;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// Linux's `struct timezone`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Zone {
    pub minutes_west: i32,
    pub daylight_rule: i32,
}

/// Linux's `struct timex`, with each `int` widened over the padding that follows it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Adjustment {
    pub modes: u64,
    pub offset: i64,
    pub frequency: i64,
    pub max_error: i64,
    pub estimated_error: i64,
    pub status: u64,
    pub constant: i64,
    pub precision: i64,
    pub tolerance: i64,
    /// Seconds, and microseconds or nanoseconds.
    pub time: [i64; 2],
    pub tick: i64,
    pub pulse_per_second: [u64; 8],
    pub tai: i64,
    pub reserved: [u64; 5],
}

/// A `clock` is a Linux `clockid_t`, and times are in nanoseconds.
#[interface("clocks")]
pub trait Clocks {
    /// `clock_gettime`.
    fn read(&self, clock: i32) -> Result<u64>;
    /// `clock_settime`, for the wall clock.
    fn set(&self, time: u64) -> Result<()>;
    /// `adjtimex`.
    fn adjust(&self, request: &Adjustment, state: &mut Adjustment) -> Result<u32>;
    fn zone(&self, zone: &mut Zone) -> Result<()>;
    /// The second half of `settimeofday`, which came `alone` if the call had no time.
    fn set_zone(&self, zone: &Zone, alone: bool) -> Result<()>;
}

/// Served by proc, for the driver of a real-time clock.
#[interface("hardware-clock")]
pub trait HardwareClock {
    /// Starts the wall clock from the seconds since 1970 that the hardware shows. It gives `EALREADY`
    /// if that has been done or the clock has been set, so a driver that restarts changes nothing.
    fn offer(&self, seconds: u64) -> Result<()>;
    /// `EPERM` unless the caller may set the time.
    fn check_caller(&self) -> Result<()>;
}
