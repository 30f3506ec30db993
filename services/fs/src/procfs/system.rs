//! The files of procfs that describe the whole system.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::memory::SystemUsage;
use tessera_interfaces::processes::Census;
use tessera_interfaces::{RELEASE, Result, VERSION};
use tessera_runtime::abi::token::Counters;
use tessera_runtime::{Errno, info, time, token};

use super::{KIB_PER_PAGE, NANOS_PER_TICK};
use crate::generated::Text;
use crate::inode::NANOS_PER_SECOND;
use crate::synthetic::Ids;
use crate::{Fs, arch};

type Counter = fn(&Counters) -> &AtomicU64;

fn count(cpu: u32, counter: Counter) -> Result<u64> {
    token::record(cpu).map(|record| counter(record).load(Relaxed)).ok_or(Errno::EPERM)
}

fn total(counter: Counter) -> Result<u64> {
    (0..info().cpus).map(|cpu| count(cpu, counter)).sum()
}

pub fn counters(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let counters: [(&str, Counter); 5] = [
        ("traps", |core| &core.traps),
        ("space_switches", |core| &core.space_switches),
        ("context_switches", |core| &core.context_switches),
        ("kernel_faults", |core| &core.kernel_faults),
        ("pager_faults", |core| &core.pager_faults),
    ];
    counters.iter().try_for_each(|(name, counter)| writeln!(text, "{name} {}", total(*counter)?))
}

pub fn cpuinfo(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    (0..info().cpus).try_for_each(|cpu| {
        writeln!(text, "processor\t: {cpu}")?;
        arch::describe_core(cpu, text)?;
        writeln!(text)
    })
}

fn census(fs: &Fs) -> Result<Census> {
    let mut census = Census::default();
    fs.processes.totals(&mut census).map(|()| census)
}

pub fn memory(fs: &Fs) -> Result<SystemUsage> {
    let mut usage = SystemUsage::default();
    fs.memory.system_usage(&mut usage).map(|()| usage)
}

pub fn loadavg(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let Census { loads, running, threads, last_id, .. } = census(fs)?;
    for load in loads.map(|load| (load * 100 + Census::LOAD_ONE / 2) / Census::LOAD_ONE) {
        write!(text, "{}.{:02} ", load / 100, load % 100)?;
    }
    writeln!(text, "{running}/{threads} {}", last_id.0)
}

/// The pages of tmpfs and of shared anonymous memory, which have nowhere else to go.
fn shared_memory(fs: &Fs, usage: &SystemUsage) -> u64 {
    usage.cached.saturating_sub(fs.cache.figures.resident.get()) + usage.shared
}

pub fn meminfo(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let (usage, cache) = (memory(fs)?, &fs.cache.figures);
    let buffers = cache.buffers.get();
    [
        ("MemTotal:", usage.total),
        ("MemFree:", usage.free),
        ("MemAvailable:", usage.free + fs.cache.reclaimable()),
        ("Buffers:", buffers),
        ("Cached:", (usage.cached + usage.shared).saturating_sub(buffers)),
        ("SwapCached:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", cache.dirty.get()),
        ("Writeback:", cache.writing.get()),
        ("AnonPages:", usage.anonymous),
        ("Shmem:", shared_memory(fs, &usage)),
        ("Slab:", usage.system),
        ("SReclaimable:", 0),
        ("SUnreclaim:", usage.system),
        ("KernelStack:", usage.stacks),
        ("CommitLimit:", usage.commit_limit),
        ("Committed_AS:", usage.committed),
    ]
    .iter()
    .try_for_each(|(name, pages)| writeln!(text, "{name:<16}{:>8} kB", pages * KIB_PER_PAGE))
}

pub fn swaps(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority")
}

pub fn vmstat(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let (usage, cache, [read, written]) = (memory(fs)?, &fs.cache.figures, fs.disks.totals());
    [
        ("nr_free_pages", usage.free),
        ("nr_anon_pages", usage.anonymous),
        ("nr_file_pages", usage.cached + usage.shared),
        ("nr_dirty", cache.dirty.get()),
        ("nr_writeback", cache.writing.get()),
        ("nr_shmem", shared_memory(fs, &usage)),
        ("pgpgin", read / 1024),
        ("pgpgout", written / 1024),
        ("pswpin", 0),
        ("pswpout", 0),
        ("pgfault", total(|core| &core.kernel_faults)? + total(|core| &core.pager_faults)?),
        ("pgmajfault", cache.major_faults.get()),
        ("oom_kill", usage.kills),
    ]
    .iter()
    .try_for_each(|(name, count)| writeln!(text, "{name} {count}"))
}

/// A core's user, system and idle time, in ticks.
fn times(cpu: u32) -> Result<[u64; 3]> {
    let system = count(cpu, |core| &core.system_time)?;
    let busy = count(cpu, |core| &core.busy_time)?;
    Ok([busy.saturating_sub(system), system, time::now().0.saturating_sub(busy)]
        .map(|time| time / NANOS_PER_TICK))
}

fn all_times() -> Result<[u64; 3]> {
    (0..info().cpus).try_fold([0; 3], |sum, cpu| {
        times(cpu).map(|own| core::array::from_fn(|i| sum[i] + own[i]))
    })
}

/// Nice threads count as user time, and interrupts as the time of whatever they interrupt.
pub fn stat(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let row = |text: &mut Text, [user, system, idle]: [u64; 3]| {
        writeln!(text, " {user} 0 {system} {idle} 0 0 0 0 0 0")
    };
    write!(text, "cpu ")?;
    row(text, all_times()?)?;
    for cpu in 0..info().cpus {
        write!(text, "cpu{cpu}")?;
        row(text, times(cpu)?)?;
    }
    let Census { started, running, .. } = census(fs)?;
    writeln!(text, "ctxt {}", total(|core| &core.context_switches)?)?;
    writeln!(text, "btime {}", time::epoch() / NANOS_PER_SECOND)?;
    writeln!(text, "processes {started}\nprocs_running {running}\nprocs_blocked 0")
}

pub fn uptime(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let (up, [_, _, idle]) = (time::now().0 / NANOS_PER_TICK, all_times()?);
    writeln!(text, "{}.{:02} {}.{:02}", up / 100, up % 100, idle / 100, idle % 100)
}

pub fn version(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "Linux version {RELEASE} (Tessera) {VERSION}")
}
