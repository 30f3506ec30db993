//! The files of procfs that sum up a process or thread.

use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::memory::{OOM_EXEMPT, SpaceUsage};
use tessera_interfaces::process_info::{self, Landmarks, Status};
use tessera_interfaces::processes::Usage;
use tessera_interfaces::recovery::Until;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::account::Kind;
use tessera_runtime::info;

use super::maps::{composition_of, usage_of};
use super::process::{context_of, fetch_ids, status_of};
use super::{KIB_PER_PAGE, NANOS_PER_TICK};
use crate::Fs;
use crate::copy::unpadded;
use crate::generated::Text;
use crate::synthetic::Ids;
use crate::sysfs::CoreSet;
use crate::terminal::outlast;

const PAGE: u64 = PAGE_SIZE as u64;
/// `PF_FORKNOEXEC`, by which ps tells a process that has not executed a program.
const FORKED: u32 = 0x40;

fn numbers(text: &mut Text, values: &[u64]) -> Result<()> {
    values.iter().try_for_each(|value| write!(text, " {value}"))
}

fn ticks(usage: Usage) -> [u64; 2] {
    [usage.cpu_time - usage.system_time, usage.system_time].map(|time| time / NANOS_PER_TICK)
}

fn code_pages(status: &Status) -> u64 {
    let [start, end] = status.landmarks.code;
    end.div_ceil(PAGE) - start / PAGE
}

/// The number of its controlling terminal, as Linux encodes it, and that one's foreground group.
fn terminal_of(fs: &Fs, status: &Status) -> (u32, i32) {
    let mut number = DeviceNumber::default();
    let found = outlast(Until::Interrupted, || {
        fs.terminals.controlling(status.summary.process, status.session, &mut number)
    });
    let DeviceNumber { major, minor } = number;
    found.map_or((0, -1), |group| {
        (minor & 0xff | major << 8 | (minor & !0xff) << 12, group.0 as i32)
    })
}

/// Readers count fields, so all 52 are there.
pub fn stat(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    let Status { id, parent, group, session, policy, usage, children_usage, threads, .. } = status;
    let space = usage_of(fs, status.summary.space);
    let pages = space.unwrap_or_default();
    let inspectable = status.summary.inspectable != 0;
    let (Landmarks { code, data, stack, arguments, environment }, heap) = match space {
        Some(_) if inspectable => (status.landmarks, pages.heap[0]),
        _ => (Landmarks { code: [space.is_some().into(); 2], ..Landmarks::default() }, 0),
    };
    let (terminal, foreground) = terminal_of(fs, &status);
    let flags = if status.has_executed == 0 { FORKED } else { 0 };
    let priority =
        if policy.priority == 0 { 20 + policy.nice } else { -1 - policy.priority as i32 };
    let resident_limit = status.limits[linux_raw_sys::general::RLIMIT_RSS as usize].soft;
    let signals = [status.pending, status.blocked, status.ignored, status.caught];

    write!(text, "{} (", id.0)?;
    text.bytes(unpadded(&status.name))?;
    write!(text, ") {} {} {} {}", status.state as u8 as char, parent.0, group.0, session.0)?;
    write!(
        text,
        " {terminal} {foreground} {flags} {} {} 0 0",
        usage.faults, children_usage.faults
    )?;
    numbers(text, [ticks(usage), ticks(children_usage)].as_flattened())?;
    write!(text, " {priority} {} {threads} 0 {}", policy.nice, status.started / NANOS_PER_TICK)?;
    numbers(
        text,
        &[pages.mapped * PAGE, pages.resident, resident_limit, code[0], code[1], stack, 0, 0],
    )?;
    numbers(text, &signals.map(|set| set & 0x7fff_ffff))?;
    write!(text, " {} 0 0", u8::from(inspectable && status.state != u32::from(b'R')))?;
    write!(
        text,
        " {} {} {} {} 0 0 0",
        status.exit_signal, status.core, policy.priority, policy.kind
    )?;
    numbers(text, &[data[0], data[1], heap])?;
    numbers(text, [arguments, environment].as_flattened())?;
    writeln!(text, " {}", if inspectable { status.exit_status } else { 0 })
}

pub fn statm(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    let Some(SpaceUsage { mapped, resident, data, stack, .. }) = usage_of(fs, status.summary.space)
    else {
        return writeln!(text, "0 0 0 0 0 0 0");
    };
    let backed = composition_of(fs, status.summary.space)?.backed.min(resident);
    writeln!(text, "{mapped} {resident} {backed} {} 0 {} 0", code_pages(&status), data + stack)
}

/// Every file is in tmpfs, whose pages Linux counts as shared memory.
fn memory_status(fs: &Fs, status: &Status, text: &mut Text) -> Result<()> {
    let Some(pages) = usage_of(fs, status.summary.space) else { return Ok(()) };
    let parts = composition_of(fs, status.summary.space)?;
    let (backed, own_code) = (parts.backed.min(pages.resident), code_pages(status).min(parts.code));
    [
        ("VmPeak", pages.peak_mapped),
        ("VmSize", pages.mapped),
        ("VmLck", pages.locked),
        ("VmPin", 0),
        ("VmHWM", pages.peak_resident),
        ("VmRSS", pages.resident),
        ("RssAnon", pages.resident - backed),
        ("RssFile", 0),
        ("RssShmem", backed),
        ("VmData", pages.data),
        ("VmStk", pages.stack),
        ("VmExe", own_code),
        ("VmLib", parts.code - own_code),
        ("VmPTE", pages.page_tables),
        ("VmSwap", 0),
    ]
    .iter()
    .try_for_each(|(name, pages)| writeln!(text, "{name}:\t{:>8} kB", pages * KIB_PER_PAGE))
}

pub fn status(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    write!(text, "Name:\t")?;
    unpadded(&status.name).iter().try_for_each(|byte| match byte {
        b'\n' => text.bytes(b"\\n"),
        b'\\' => text.bytes(b"\\\\"),
        _ => text.bytes(&[*byte]),
    })?;
    writeln!(text)?;
    if let Ok(context) = context_of(fs, ids) {
        writeln!(text, "Umask:\t{:04o}", context.umask)?;
    }
    let state = match status.state as u8 {
        b'R' => "R (running)",
        b'D' => "D (disk sleep)",
        b'T' => "T (stopped)",
        b't' => "t (tracing stop)",
        b'Z' => "Z (zombie)",
        _ => "S (sleeping)",
    };
    let Status { id, parent, tracer, group, session, .. } = status;
    let [process, id, parent, tracer] = [status.summary.process, id, parent, tracer].map(|id| id.0);
    writeln!(text, "State:\t{state}\nTgid:\t{process}\nNgid:\t0\nPid:\t{id}")?;
    writeln!(text, "PPid:\t{parent}\nTracerPid:\t{tracer}")?;
    for (name, [real, effective, saved, files]) in [("Uid", status.uids), ("Gid", status.gids)] {
        writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{files}")?;
    }
    write!(text, "Groups:\t")?;
    fetch_ids(fs, ids, process_info::Text::Groups, text)?;
    writeln!(
        text,
        "\nNStgid:\t{process}\nNSpid:\t{id}\nNSpgid:\t{}\nNSsid:\t{}",
        group.0, session.0
    )?;
    memory_status(fs, &status, text)?;
    let queue_limit = status.limits[linux_raw_sys::general::RLIMIT_SIGPENDING as usize].soft;
    writeln!(text, "Threads:\t{}\nSigQ:\t{}/{queue_limit}", status.threads, status.queued)?;
    [
        ("SigPnd", status.pending),
        ("ShdPnd", status.shared_pending),
        ("SigBlk", status.blocked),
        ("SigIgn", status.ignored),
        ("SigCgt", status.caught),
        ("CapInh", status.capabilities.inheritable.0),
        ("CapPrm", status.capabilities.permitted.0),
        ("CapEff", status.capabilities.effective.0),
        ("CapBnd", status.capabilities.bounding.0),
        ("CapAmb", status.capabilities.ambient.0),
    ]
    .iter()
    .try_for_each(|(name, set)| writeln!(text, "{name}:\t{set:016x}"))?;
    let (cores, Usage { waits, preemptions, .. }) = (CoreSet(status.affinity), status.usage);
    writeln!(text, "NoNewPrivs:\t{}", status.no_new_privileges)?;
    writeln!(text, "Cpus_allowed:\t{cores:x}\nCpus_allowed_list:\t{cores}")?;
    writeln!(text, "Mems_allowed:\t00000000,00000001\nMems_allowed_list:\t0")?;
    writeln!(text, "voluntary_ctxt_switches:\t{waits}\nnonvoluntary_ctxt_switches:\t{preemptions}")
}

pub fn limits(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    const NAMES: [(&str, &str); 16] = [
        ("cpu time", "seconds"),
        ("file size", "bytes"),
        ("data size", "bytes"),
        ("stack size", "bytes"),
        ("core file size", "bytes"),
        ("resident set", "bytes"),
        ("processes", "processes"),
        ("open files", "files"),
        ("locked memory", "bytes"),
        ("address space", "bytes"),
        ("file locks", "locks"),
        ("pending signals", "signals"),
        ("msgqueue size", "bytes"),
        ("nice priority", ""),
        ("realtime priority", ""),
        ("realtime timeout", "us"),
    ];
    writeln!(text, "{:26}{:21}{:21}{:10}", "Limit", "Soft Limit", "Hard Limit", "Units")?;
    for ((name, unit), limit) in NAMES.iter().zip(status_of(fs, ids)?.limits) {
        write!(text, "Max {name:22}")?;
        [limit.soft, limit.hard].iter().try_for_each(|value| match value {
            &u64::MAX => write!(text, "{:21}", "unlimited"),
            value => write!(text, "{value:<21}"),
        })?;
        writeln!(text, "{unit:0$}", if unit.is_empty() { 0 } else { 10 })?;
    }
    Ok(())
}

/// The time that it has spent outside its application, and the bytes that the system holds for its process.
pub fn charges(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    const HELD: [&str; Kind::HELD] = ["threads", "files", "pipes", "sockets", "ipc", "shmem"];
    let status = status_of(fs, ids)?;
    let space = usage_of(fs, status.summary.space).unwrap_or_default();
    writeln!(text, "system_usec {}", status.usage.system_time / 1000)?;
    let own = [("mappings", space.records), ("page_tables", space.page_tables * PAGE)];
    let mut rows = HELD.into_iter().zip(status.held).chain(own);
    rows.try_for_each(|(name, bytes)| writeln!(text, "{name} {bytes}"))
}

/// Its badness in thousandths of RAM, scaled as on Linux to lie from 0 to 2000.
pub fn oom_score(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    let adjustment = i64::from(status.oom_adjustment);
    let space = usage_of(fs, status.summary.space)
        .filter(|_| adjustment != OOM_EXEMPT && status.summary.process.0 != 1);
    let held: u64 = status.held.iter().sum();
    let bytes = space.map(|it| (it.resident + it.page_tables) * PAGE + it.records + held);
    let share = bytes.map(|bytes| bytes * 1000 / info().ram);
    writeln!(text, "{}", share.map_or(0, |share| (1000 + share as i64 + adjustment) * 2 / 3))
}
