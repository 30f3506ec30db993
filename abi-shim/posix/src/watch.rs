//! Waiting for several files, in one call to the steward.

use alloc::vec::Vec;

use tessera_interfaces::files::FileId;
use tessera_interfaces::readiness::Watch;
use tessera_runtime::{Instant, Lease, LeaseMut};
use zerocopy::IntoBytes;

use crate::descriptors::Fd;
use crate::task::Task;
use crate::user::zeroed;
use crate::{Result, STEWARD, room};

pub fn wait(task: &Task, watches: &mut [Watch], always: u16, deadline: Instant) -> Result<usize> {
    let (mut held, mut ids): (Vec<_>, Vec<_>) =
        (room::buffer(watches.len())?, zeroed(watches.len())?);
    let (mut asked, mut answers) =
        (zeroed::<Watch>(watches.len())?, zeroed::<Watch>(watches.len())?);
    for (index, watch) in watches.iter_mut().enumerate() {
        watch.ready = 0;
        let file = task.descriptors.file(Fd(watch.fd as u32)).ok();
        ids[index] = file.as_ref().map_or(FileId::NONE, |file| file.id);
        asked[index] = Watch { fd: if watch.fd < 0 { -1 } else { index as i32 }, ..*watch };
        held.push(file);
    }
    let (ids, asked) = (Lease::new(ids.as_bytes()), Lease::new(asked.as_bytes()));
    let count =
        STEWARD.poll(ids, asked, LeaseMut::new(answers.as_mut_bytes()), always, deadline)?;
    watches.iter_mut().zip(answers).for_each(|(watch, answer)| watch.ready = answer.ready);
    Ok(count)
}
