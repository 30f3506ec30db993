//! Real-time clocks, as `/dev/rtc0`. They keep UTC.

pub mod cmos;
pub mod pl031;
#[cfg(test)]
mod tests;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::ioctl::{RTC_RD_TIME, RTC_SET_TIME};
use tessera_interfaces::Result;
use tessera_interfaces::clocks::HardwareClock;
use tessera_interfaces::files::OpenFlags;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};
use time::{Date, Month, UtcDateTime};
use zerocopy::IntoBytes;

use crate::character::Character;

pub trait Chip: Send {
    /// `EINVAL` if it holds no date.
    fn read(&mut self) -> Result<UtcDateTime>;
    /// `time` is in 1970 or later.
    fn write(&mut self, time: UtcDateTime) -> Result<()>;
}

/// Linux's `struct rtc_time`.
type Fields = [i32; 9];

/// The month and the day count from 1.
fn moment(year: i32, [month, day, hour, minute, second]: [u8; 5]) -> Option<UtcDateTime> {
    let date = Date::from_calendar_date(year, Month::try_from(month).ok()?, day).ok()?;
    Some(date.with_hms(hour, minute, second).ok()?.as_utc()).filter(|_| year >= 1970)
}

fn to_fields(time: UtcDateTime) -> Fields {
    let (month, weekday) = (u8::from(time.month()) - 1, time.weekday().number_days_from_sunday());
    let [second, minute, hour, day, month, weekday] =
        [time.second(), time.minute(), time.hour(), time.day(), month, weekday].map(i32::from);
    [
        second,
        minute,
        hour,
        day,
        month,
        time.year() - 1900,
        weekday,
        i32::from(time.ordinal()) - 1,
        0,
    ]
}

fn from_fields([second, minute, hour, day, month, year, ..]: Fields) -> Option<UtcDateTime> {
    let small = [month.checked_add(1)?, day, hour, minute, second];
    moment(year.checked_add(1900)?, small.map(|field| field.try_into().unwrap_or(u8::MAX)))
}

pub struct Rtc<C> {
    chip: Mutex<C>,
    is_open: AtomicBool,
    proc: Peer<dyn HardwareClock>,
}

impl<C: Chip> Rtc<C> {
    /// Offers proc the time. A chip that has lost it can still be set.
    pub fn new(mut chip: C, proc: Peer<dyn HardwareClock>) -> Self {
        if let Ok(time) = chip.read() {
            let _ = proc.offer(time.unix_timestamp() as u64);
        }
        Self { chip: Mutex::new(chip), is_open: AtomicBool::new(false), proc }
    }
}

impl<C: Chip> Character for Rtc<C> {
    fn open(&'static self, _: OpenFlags) -> Result<()> {
        if self.is_open.swap(true, Relaxed) { Err(Errno::EBUSY) } else { Ok(()) }
    }

    fn close(&self) {
        self.is_open.store(false, Relaxed);
    }

    fn ioctl(
        &self,
        command: u32,
        _: u64,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<()> {
        match command {
            RTC_RD_TIME => {
                let time = self.chip.lock().read()?;
                output.write_all(to_fields(time).as_bytes())
            }
            RTC_SET_TIME => {
                self.proc.check_caller().map_err(|_| Errno::EACCES)?;
                let mut fields = Fields::default();
                input.read_exact(fields.as_mut_bytes())?;
                self.chip.lock().write(from_fields(fields).ok_or(Errno::EINVAL)?)
            }
            _ => Err(Errno::ENOTTY),
        }
    }
}
