//! Waiting for any of several files: the `poll` and `select` families.

use alloc::vec::Vec;

use tessera_core::app;
use tessera_interfaces::readiness::PollEvents;
pub use tessera_interfaces::readiness::Watch;
use tessera_runtime::{Errno, Instant};

use crate::descriptors::Fd;
use crate::signal::SignalSet;
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{UserPtr, require, zeroed};
use crate::{Result, room, watch};

/// A `poll` of this many needs no heap, whose lock all cores share.
const FEW: usize = 16;

pub type FdSet = UserPtr<u64>;

/// What makes a file ready in each of `select`'s sets.
const SET_EVENTS: [u16; 3] = {
    use PollEvents as E;
    [
        E::IN.bits() | E::RDNORM.bits() | E::RDBAND.bits() | E::HUP.bits() | E::ERR.bits(),
        E::OUT.bits() | E::WRNORM.bits() | E::WRBAND.bits() | E::ERR.bits(),
        E::PRI.bits(),
    ]
};
/// What tells each set from the others.
const SET_MARKS: [u16; 3] = [PollEvents::IN.bits(), PollEvents::OUT.bits(), PollEvents::PRI.bits()];

/// The events in `always` count even if they are not wanted.
fn wait(task: &mut Task, watches: &mut [Watch], always: u16, deadline: Instant) -> Result<usize> {
    watch::wait(task, watches, always, deadline)
        .map_err(|errno| if errno == Errno::EINTR { task.resume_until(deadline) } else { errno })
}

pub fn poll_until(
    task: &mut Task,
    place: UserPtr<Watch>,
    count: u32,
    deadline: Instant,
) -> Result<usize> {
    require(count <= task.descriptor_limit())?;
    let (mut few, mut many) = ([Watch { fd: 0, wanted: 0, ready: 0 }; FEW], None);
    let watches = match few.get_mut(..count as usize) {
        Some(watches) => place.read_slice(watches).map(|()| watches)?,
        None => many.insert(place.read_vec(count as usize)?),
    };
    let outcome = wait(task, watches, (PollEvents::ERR | PollEvents::HUP).bits(), deadline);
    place.write_slice(watches).and(outcome)
}

/// Runs a wait, and leaves the time that remains in its timeout.
fn timed(
    task: &mut Task,
    timeout: UserPtr<Timespec>,
    body: impl FnOnce(&mut Task, Instant) -> Result<usize>,
) -> Result<usize> {
    let deadline = task.deadline(|| timeout.deadline())?;
    let outcome = body(task, deadline);
    timeout.report_left(deadline);
    outcome
}

pub fn ppoll(
    task: &mut Task,
    watches: UserPtr<Watch>,
    count: u32,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    timed(task, timeout, |task, deadline| {
        task.with_mask(mask, mask_size, |task| poll_until(task, watches, count, deadline))
    })
}

pub fn select_until(
    task: &mut Task,
    count: i32,
    places: [FdSet; 3],
    deadline: Instant,
) -> Result<usize> {
    require(count >= 0)?;
    // Like Linux, ignore the bits past the end of the table.
    let count = (count as usize).min(task.descriptors.span().max(1).next_multiple_of(64));
    let words = count.div_ceil(64);
    let mut sets = zeroed::<u64>(3 * words)?;
    for (set, place) in places.iter().enumerate().filter(|(_, place)| !place.is_null()) {
        place.read_slice(&mut sets[set * words..][..words])?;
    }

    let mut watches = Vec::new();
    for fd in 0..count {
        let wanted = (0..3)
            .filter(|set| sets[set * words + fd / 64] >> (fd % 64) & 1 != 0)
            .fold(0, |wanted, set| wanted | SET_EVENTS[set]);
        if wanted != 0 {
            task.descriptors.with(Fd(fd as u32), |_| ())?;
            room::reserve(&mut watches, 1)?;
            watches.push(Watch { fd: fd as i32, wanted, ready: 0 });
            app::preemption_point();
        }
    }
    wait(task, &mut watches, 0, deadline)?;

    sets.fill(0);
    for watch in watches {
        let fd = watch.fd as usize;
        for set in (0..3).filter(|&set| watch.wanted & SET_MARKS[set] != 0) {
            let ready = watch.ready & (SET_EVENTS[set] | PollEvents::NVAL.bits()) != 0;
            sets[set * words + fd / 64] |= u64::from(ready) << (fd % 64);
        }
    }
    for (set, place) in places.iter().enumerate().filter(|(_, place)| !place.is_null()) {
        place.write_slice(&sets[set * words..][..words])?;
    }
    Ok(sets.iter().map(|word| word.count_ones() as usize).sum())
}

/// `mask` points to the address of a signal set and to its size.
pub fn pselect6(
    task: &mut Task,
    count: i32,
    read: FdSet,
    write: FdSet,
    except: FdSet,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<[u64; 2]>,
) -> Result<usize> {
    let [mask, mask_size] = mask.read_optional()?.unwrap_or_default();
    timed(task, timeout, |task, deadline| {
        task.with_mask(UserPtr::new(mask), mask_size as usize, |task| {
            select_until(task, count, [read, write, except], deadline)
        })
    })
}
