//! `timerfd`: descriptors for timers that proc keeps.

use linux_raw_sys::general::{
    TFD_CLOEXEC, TFD_NONBLOCK, TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET,
};
use tessera_interfaces::files::Anonymous;
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::readiness::ListId;
use tessera_interfaces::timers::TimerFileId;
use tessera_interfaces::timers::Timers;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::IntoBytes;

use super::timer::{Place, decode, encode, fetch};
use crate::descriptors::Fd;
use crate::file::{Object, OpenFile};
use crate::task::Task;
use crate::user::{only, require};
use crate::{Result, TIMERS};

const TFD_IOC_SET_TICKS: u32 = 0x4008_5400;

struct TimerFile(TimerFileId);

impl Object for TimerFile {
    fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        require(into.len() >= size_of::<u64>())?;
        into.write_all(TIMERS.read_file(self.0, nonblocking)?.as_bytes())?;
        Ok(size_of::<u64>())
    }

    fn publisher(&self) -> u32 {
        crate::poll_list::server_of::<dyn Timers>()
    }

    fn watch(&self, list: ListId) -> Result<()> {
        TIMERS.watch_file(self.0, list)
    }

    fn ioctl(&self, command: u32, _: u64, input: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        if command != TFD_IOC_SET_TICKS {
            return Err(Errno::ENOTTY);
        }
        let mut count = 0u64;
        input.read_exact(count.as_mut_bytes())?;
        TIMERS.set_expirations(self.0, count).map(|()| 0)
    }
}

impl Drop for TimerFile {
    fn drop(&mut self) {
        let _ = TIMERS.close_file(self.0);
    }
}

pub fn create(task: &mut Task, clock: i32, flags: u32) -> Result<Fd> {
    only(flags, TFD_CLOEXEC | TFD_NONBLOCK)?;
    let timer = TimerFile(TIMERS.open_file(clock)?);
    let file = OpenFile::for_object(task, Anonymous::Timer, timer, flags & TFD_NONBLOCK != 0)?;
    task.install(file, flags & TFD_CLOEXEC != 0)
}

/// The setting that `call` gets from proc for the timer behind `fd`.
fn ask(
    task: &Task,
    fd: Fd,
    call: impl FnOnce(TimerFileId, &mut TimerSetting) -> Result<()>,
) -> Result<TimerSetting> {
    let file = task.descriptors.file(fd)?;
    let timer = file.object::<TimerFile>().ok_or(Errno::EINVAL)?;
    fetch(|setting| call(timer.0, setting))
}

pub fn settime(task: &mut Task, fd: Fd, flags: u32, new: Place, old: Place) -> Result<()> {
    let TimerSetting { interval, value } = decode(new.read()?)?;
    only(flags, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET)?;
    let setting = ask(task, fd, |timer, old| TIMERS.set_file(timer, flags, value, interval, old))?;
    old.write_optional(&encode(setting))
}

pub fn gettime(task: &mut Task, fd: Fd, into: Place) -> Result<()> {
    into.write(&encode(ask(task, fd, |timer, setting| TIMERS.get_file(timer, setting))?))
}
