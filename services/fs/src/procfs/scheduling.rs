//! What procfs has beyond Linux's for classes of service, energy and locks.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::processes::Class;
use tessera_runtime::abi::token::Counters;
use tessera_runtime::native::counters;
use tessera_runtime::{Errno, Word, info, token};

use super::process::{status_of, subject};
use crate::Fs;
use crate::copy::unpadded;
use crate::generated::{Text, number};
use crate::synthetic::Ids;

const CLASSES: [(&str, Class); 3] = [
    ("interactive", Class::Interactive),
    ("default", Class::Default),
    ("background", Class::Background),
];

pub fn class(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let class = Class::from_word(status_of(fs, ids)?.policy.class.into());
    writeln!(text, "{}", CLASSES.iter().find(|it| Some(it.1) == class).ok_or(Errno::EIO)?.0)
}

/// A process's file sets that of each of its threads.
pub fn set_class(fs: &Fs, ids: Ids, written: &[u8]) -> Result<()> {
    let named = CLASSES.iter().find(|it| it.0.as_bytes() == written.trim_ascii());
    fs.processes.set_class(subject(ids), ids[1] == 0, named.ok_or(Errno::EINVAL)?.1)
}

pub fn energy(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    let [own, children] = [status.usage, status.children_usage].map(|it| it.energy / 1000);
    writeln!(text, "energy_uj {own}\nchildren_energy_uj {children}")
}

pub fn cores(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "core busy_us interrupts energy_uj")?;
    (0..info().cpus).try_for_each(|core| {
        let Counters { busy_time, interrupts, energy, .. } =
            token::record(core).ok_or(Errno::EPERM)?;
        let [busy, interrupts, energy] = [busy_time, interrupts, energy].map(|it| it.load(Relaxed));
        writeln!(text, "{core} {} {interrupts} {}", busy / 1000, energy / 1000)
    })
}

/// Reading ends the count. It is empty in a kernel without lock counters.
pub fn locks(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let Ok(missed) = counters::count_locks(false) else { return Ok(()) };
    let mut all: Vec<_> = (0..).map_while(|nth| counters::lock_use(nth).ok()?).collect();
    all.sort_unstable_by_key(|lock| lock.counts.iter().filter(|&&count| count == 0).count());
    writeln!(text, "missed {missed}")?;
    all.iter().try_for_each(|lock| {
        let mut counts = lock.counts.iter().take(info().cpus as usize);
        counts.try_for_each(|count| write!(text, "{count} "))?;
        writeln!(text, "{}:{}", unpadded(&lock.file).escape_ascii(), lock.line)
    })
}

pub fn count_locks(_: &Fs, _: Ids, written: &[u8]) -> Result<()> {
    let on = Some(number::<u32>(written)?).filter(|&on| on <= 1).ok_or(Errno::EINVAL)?;
    counters::count_locks(on == 1).map(drop).map_err(|_| Errno::EOPNOTSUPP)
}
