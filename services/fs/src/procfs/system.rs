//! The files of procfs that describe the whole system.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::memory::SystemUsage;
use tessera_interfaces::{RELEASE, Result};
use tessera_runtime::abi::token::Counters;
use tessera_runtime::{Errno, info, time, token};

use super::{KIB_PER_PAGE, NANOS_PER_TICK};
use crate::Fs;
use crate::inode::NANOS_PER_SECOND;
use crate::mount::KINDS;
use crate::synthetic::{Ids, Text};

pub const TYPE: &str = "Linux";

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
    (0..info().cpus).try_for_each(|cpu| writeln!(text, "processor\t: {cpu}\n"))
}

pub fn filesystems(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    KINDS.iter().try_for_each(|(name, _)| writeln!(text, "nodev\t{name}"))
}

/// Every cached page is tmpfs's and there is no swap, so only free memory is available.
pub fn meminfo(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let mut usage = SystemUsage::default();
    fs.memory.system_usage(&mut usage)?;
    [
        ("MemTotal:", usage.total),
        ("MemFree:", usage.free),
        ("MemAvailable:", usage.free),
        ("Buffers:", 0),
        ("Cached:", usage.cached),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Shmem:", usage.cached),
    ]
    .iter()
    .try_for_each(|(name, pages)| writeln!(text, "{name:<16}{:>8} kB", pages * KIB_PER_PAGE))
}

/// The core tells only busy from idle, so all busy time is in the column for user time.
pub fn stat(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let times = |text: &mut Text, elapsed: u64, idle: u64| {
        let busy = elapsed.saturating_sub(idle);
        writeln!(text, " {} 0 0 {} 0 0 0 0 0 0", busy / NANOS_PER_TICK, idle / NANOS_PER_TICK)
    };
    let now = time::now().0;
    write!(text, "cpu ")?;
    times(text, now * u64::from(info().cpus), total(|core| &core.idle_time)?)?;
    for cpu in 0..info().cpus {
        write!(text, "cpu{cpu}")?;
        times(text, now, count(cpu, |core| &core.idle_time)?)?;
    }
    writeln!(text, "ctxt {}", total(|core| &core.context_switches)?)?;
    writeln!(text, "btime {}", time::epoch() / NANOS_PER_SECOND)
}

pub fn uptime(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let [up, idle] = [time::now().0, total(|core| &core.idle_time)?].map(|t| t / NANOS_PER_TICK);
    writeln!(text, "{}.{:02} {}.{:02}", up / 100, up % 100, idle / 100, idle % 100)
}

pub fn version(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{TYPE} version {RELEASE} (Tessera {})", env!("CARGO_PKG_VERSION"))
}
