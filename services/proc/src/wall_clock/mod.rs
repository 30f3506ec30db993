//! The wall clock. proc alone sets it, and tells all that depends on it.

mod discipline;

use core::sync::atomic::Ordering::SeqCst;

use discipline::Discipline;
use linux_raw_sys::general::CAP_SYS_TIME;
use tessera_interfaces::Result;
use tessera_interfaces::clocks::{Adjustment, Clocks, HardwareClock, Zone};
use tessera_runtime::thread::current;
use tessera_runtime::{Errno, native, time};

use crate::Proc;
use crate::usage::SECOND;

/// Linux leaves 30 years of uptime before the end of its signed nanoseconds.
const LATEST_SECOND: u64 = i64::MAX as u64 / SECOND - 30 * 365 * 24 * 3600;
const MAX_MINUTES_WEST: u32 = 15 * 60;

/// Its lock comes before the table's.
#[derive(Default)]
pub struct WallClock {
    discipline: Discipline,
    zone: Option<Zone>,
    /// How often any of this has changed.
    version: u64,
    /// It no longer runs from the time in the image.
    is_set: bool,
}

/// The epoch at which the clock would show `nanos` more than it does.
fn stepped_epoch(nanos: i128) -> Result<u64> {
    let epoch = u64::try_from(i128::from(time::epoch()) + nanos).ok();
    epoch
        .filter(|epoch| epoch.saturating_add(time::now().0) / SECOND < LATEST_SECOND)
        .ok_or(Errno::EINVAL)
}

impl Proc {
    fn check_time_setter(&self) -> Result<()> {
        self.table.lock().credentials(current())?.require(CAP_SYS_TIME)
    }

    /// Makes a change to `wall` known, together with a new `epoch` if the clock is stepped.
    fn announce_wall_clock(&self, wall: &mut WallClock, epoch: Option<u64>) -> Result<()> {
        let tai_offset = u64::from(wall.discipline.tai_seconds) * SECOND;
        wall.version += 1;
        wall.is_set |= epoch.is_some();
        self.vdso.update(wall.version, wall.zone.unwrap_or_default(), tai_offset, || {
            epoch.map_or(Ok(()), native::clock::set_epoch)
        })?;
        self.with_timers(|table| {
            table.wall_clock_changed(tai_offset);
            if epoch.is_some() {
                table.cancel_timer_files();
            }
            let sleepers =
                table.threads.iter().filter(|t| t.persona.on_wall_clock.load(SeqCst) != 0);
            sleepers.for_each(|thread| thread.interrupt());
        });
        Ok(())
    }
}

impl HardwareClock for Proc {
    fn offer(&self, seconds: u64) -> Result<()> {
        let wall = &mut *self.wall_clock.lock();
        if core::mem::replace(&mut wall.is_set, true) {
            return Err(Errno::EALREADY);
        }
        if time::wall_clock() / SECOND == seconds {
            return Ok(());
        }
        // The hardware does not say how much of its second has gone.
        let shown = i128::from(seconds) * i128::from(SECOND) + i128::from(SECOND / 2);
        let epoch = stepped_epoch(shown - i128::from(time::wall_clock()))?;
        self.announce_wall_clock(wall, Some(epoch))
    }

    fn check_caller(&self) -> Result<()> {
        self.check_time_setter()
    }
}

impl Clocks for Proc {
    fn read(&self, clock: i32) -> Result<u64> {
        let table = self.table.lock();
        table.read_clock(table.find_clock(current(), clock)?).ok_or(Errno::EINVAL)
    }

    fn set(&self, nanos: u64) -> Result<()> {
        if nanos / SECOND >= LATEST_SECOND {
            return Err(Errno::EINVAL);
        }
        self.check_time_setter()?;
        let wall = &mut *self.wall_clock.lock();
        let epoch = nanos.checked_sub(time::now().0).ok_or(Errno::EINVAL)?;
        wall.discipline.lose_track();
        self.announce_wall_clock(wall, Some(epoch))
    }

    fn adjust(&self, request: &Adjustment, state: &mut Adjustment) -> Result<u32> {
        let changes = discipline::changes(request)?;
        if changes {
            self.check_time_setter()?;
        }
        let wall = &mut *self.wall_clock.lock();
        if changes {
            let (new, step) = wall.discipline.adjusted(request, time::now())?;
            let epoch = step.map(stepped_epoch).transpose()?;
            wall.discipline = new;
            self.announce_wall_clock(wall, epoch)?;
        }
        state.modes = request.modes;
        Ok(wall.discipline.describe(time::now(), time::wall_clock(), state))
    }

    fn zone(&self, zone: &mut Zone) -> Result<()> {
        *zone = self.wall_clock.lock().zone.unwrap_or_default();
        Ok(())
    }

    fn set_zone(&self, zone: &Zone, alone: bool) -> Result<()> {
        self.check_time_setter()?;
        if zone.minutes_west.unsigned_abs() > MAX_MINUTES_WEST {
            return Err(Errno::EINVAL);
        }
        let wall = &mut *self.wall_clock.lock();
        // settimeofday(2): the first zone, given alone, says that the clock was started in local time.
        let was_local = wall.zone.replace(*zone).is_none() && alone && zone.minutes_west != 0;
        let step = i128::from(zone.minutes_west) * i128::from(60 * SECOND);
        self.announce_wall_clock(wall, stepped_epoch(step).ok().filter(|_| was_local))
    }
}
