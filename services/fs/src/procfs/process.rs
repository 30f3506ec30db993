//! The files of procfs that describe one process.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{MS_NOATIME, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY};
use tessera_interfaces::memory::{Mapping, SpaceUsage};
use tessera_interfaces::process_info::{self, Status};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Access, Errno, LeaseMut, ThreadId};
use zerocopy::{FromBytes, IntoBytes};

use super::{KIB_PER_PAGE, NANOS_PER_TICK};
use crate::Fs;
use crate::context::Context;
use crate::copy::unpadded;
use crate::filesystem::Link;
use crate::synthetic::{Ids, Text};
use crate::walk::path_to;

/// The column at which `maps` shows a file's name.
const NAME_COLUMN: usize = 73;

fn status_of(fs: &Fs, [pid, _]: Ids) -> Result<Status> {
    let mut status = Status::default();
    fs.processes.status(Pid(pid), &mut status).map(|()| status)
}

fn thread_of(fs: &Fs, ids: Ids) -> Result<ThreadId> {
    let status = status_of(fs, ids)?;
    if status.space.0 == 0 { Err(Errno::ENOENT) } else { Ok(status.thread) }
}

fn context_of(fs: &Fs, ids: Ids) -> Result<Arc<Context>> {
    let id = fs.linux.context(thread_of(fs, ids)?);
    id.and_then(|id| fs.contexts.get(id.0)).map_err(|_| Errno::ENOENT)
}

/// Nothing for a zombie.
fn usage_of(fs: &Fs, status: &Status) -> Result<SpaceUsage> {
    let mut usage = SpaceUsage::default();
    if status.space.0 != 0 {
        fs.memory.usage(status.space, &mut usage).map_err(|_| Errno::ENOENT)?;
    }
    Ok(usage)
}

pub fn list(fs: &Fs, _: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    let pids = <[Pid]>::mut_from_bytes(into.as_mut_bytes()).map_err(|_| Errno::EINVAL)?;
    fs.processes.list(Pid(from), pids)
}

pub fn owner(fs: &Fs, ids: Ids) -> Result<(u32, u32)> {
    // A set-id program's secrets are not for the user who started it.
    let Status { uids, gids, .. } = status_of(fs, ids)?;
    let plain = |ids: [u32; 4]| ids[0] == ids[1] && ids[0] == ids[2];
    Ok(if plain(uids) && plain(gids) { (uids[1], gids[1]) } else { (0, 0) })
}

pub fn descriptors(fs: &Fs, ids: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    fs.linux.descriptors(thread_of(fs, ids)?, from, into).map_err(|_| Errno::ENOENT)
}

pub fn descriptor_owner(fs: &Fs, ids: Ids) -> Result<(u32, u32)> {
    fs.linux.descriptor(thread_of(fs, ids)?, ids[1])?;
    owner(fs, ids)
}

pub fn descriptor(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    let file = fs.linux.descriptor(thread_of(fs, ids)?, ids[1])?;
    fs.files.with(file.0, |file| Link::Place(file.place.clone()))
}

pub fn cwd(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    Ok(Link::Place(context_of(fs, ids)?.cwd.clone()))
}

pub fn root(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    Ok(Link::Place(context_of(fs, ids)?.root.clone()))
}

fn fetch(fs: &Fs, [pid, _]: Ids, which: process_info::Text, text: &mut Text) -> Result<()> {
    let mut room = [0; 512];
    loop {
        match fs.processes.text(Pid(pid), which, text.0.len() as u64, LeaseMut::new(&mut room))? {
            0 => return Ok(()),
            len => text.bytes(room.get(..len).ok_or(Errno::EIO)?)?,
        }
    }
}

pub fn exe(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    let mut path = Text::default();
    fetch(fs, ids, process_info::Text::Executable, &mut path)?;
    if path.0.is_empty() { Err(Errno::ENOENT) } else { Ok(Link::Path(path.0.into())) }
}

pub fn cmdline(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    fetch(fs, ids, process_info::Text::CommandLine, text)
}

pub fn environ(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    fetch(fs, ids, process_info::Text::Environment, text)
}

pub fn comm(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    text.bytes(unpadded(&status_of(fs, ids)?.name))?;
    writeln!(text)
}

/// Readers count fields, so all 52 are there, with 0 for what nobody records.
pub fn stat(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    let usage = usage_of(fs, &status)?;
    let Status { pid, parent, group, session, nice, threads, .. } = status;
    let [own, children, started] =
        [status.cpu_time, status.children_time, status.started].map(|time| time / NANOS_PER_TICK);
    write!(text, "{} (", pid.0)?;
    text.bytes(unpadded(&status.name))?;
    write!(text, ") {} {} {} {}", status.state as u8 as char, parent.0, group.0, session.0)?;
    write!(text, " 0 -1 0 0 0 0 0 {own} 0 {children} 0 {} {nice} {threads} 0", 20 + nice)?;
    write!(text, " {started} {} {} 0 0 0 0 0 0", usage.mapped * PAGE_SIZE as u64, usage.resident)?;
    for signals in [status.pending, status.blocked, status.ignored, status.caught] {
        write!(text, " {}", signals & 0x7fff_ffff)?;
    }
    (35..=52).try_for_each(|_| write!(text, " 0"))?;
    writeln!(text)
}

pub fn statm(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let usage = usage_of(fs, &status_of(fs, ids)?)?;
    writeln!(text, "{} {} 0 0 0 0 0", usage.mapped, usage.resident)
}

pub fn status(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let status = status_of(fs, ids)?;
    write!(text, "Name:\t")?;
    text.bytes(unpadded(&status.name))?;
    writeln!(text)?;
    if let Ok(context) = context_of(fs, ids) {
        writeln!(text, "Umask:\t{:04o}", context.umask)?;
    }
    let state = match status.state as u8 {
        b'R' => "R (running)",
        b'T' => "T (stopped)",
        b'Z' => "Z (zombie)",
        _ => "S (sleeping)",
    };
    let (pid, parent) = (status.pid.0, status.parent.0);
    writeln!(text, "State:\t{state}\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t{parent}")?;
    for (name, [real, effective, saved, files]) in [("Uid", status.uids), ("Gid", status.gids)] {
        writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{files}")?;
    }
    if status.space.0 != 0 {
        let usage = usage_of(fs, &status)?;
        writeln!(text, "VmSize:\t{:>8} kB", usage.mapped * KIB_PER_PAGE)?;
        writeln!(text, "VmRSS:\t{:>8} kB", usage.resident * KIB_PER_PAGE)?;
    }
    writeln!(text, "Threads:\t{}", status.threads)?;
    let Status { pending, blocked, ignored, caught, .. } = status;
    [("Pnd", pending), ("Blk", blocked), ("Ign", ignored), ("Cgt", caught)]
        .iter()
        .try_for_each(|(name, signals)| writeln!(text, "Sig{name}:\t{signals:016x}"))
}

pub fn maps(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let space = status_of(fs, ids)?.space;
    if space.0 == 0 {
        return Ok(());
    }
    let context = context_of(fs, ids)?;
    let (mut next, mut batch) = (Some(0), [Mapping::default(); 8]);
    while let Some(from) = next.take() {
        let count = fs.memory.mappings(space, from, &mut batch).map_err(|_| Errno::ENOENT)?;
        for mapping in batch.iter().take(count) {
            next = Some(mapping.end);
            let line = text.0.len();
            write!(text, "{:08x}-{:08x} ", mapping.start, mapping.end)?;
            let rights = [(Access::READ, b'r'), (Access::WRITE, b'w'), (Access::EXECUTE, b'x')];
            text.bytes(
                &rights.map(|(bit, c)| if mapping.access & bit.bits() != 0 { c } else { b'-' }),
            )?;
            write!(
                text,
                "{} {:08x} ",
                if mapping.shared != 0 { 's' } else { 'p' },
                mapping.offset
            )?;
            if let Some(place) = fs.attachments.place(mapping.key) {
                let device = place.mount.volume.device;
                write!(text, "{:02x}:{:02x} {} ", device.major, device.minor, place.inode.number)?;
                let padding = (line + NAME_COLUMN).saturating_sub(text.0.len());
                write!(text, "{:padding$}", "")?;
                text.bytes(&fs.display(&context.root, &place).unwrap_or_default())?;
            } else {
                write!(text, "00:00 0 ")?;
            }
            writeln!(text)?;
        }
    }
    Ok(())
}

pub fn mounts(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let context = context_of(fs, ids)?;
    for mount in fs.mounts.all() {
        let Ok((path, true)) = path_to(&context.root, &mount.top()) else { continue };
        let (kind, flags) = (mount.volume.kind, mount.flags.load(Relaxed));
        write!(text, "{kind} ")?;
        for byte in path {
            match byte {
                b' ' | b'\t' | b'\n' | b'\\' => write!(text, "\\{byte:03o}")?,
                _ => text.bytes(&[byte])?,
            }
        }
        write!(text, " {kind} {}", if flags & MS_RDONLY != 0 { "ro" } else { "rw" })?;
        for (flag, name) in [(MS_NOSUID, "nosuid"), (MS_NODEV, "nodev"), (MS_NOEXEC, "noexec")] {
            if flags & flag != 0 {
                write!(text, ",{name}")?;
            }
        }
        writeln!(text, ",{} 0 0", if flags & MS_NOATIME != 0 { "noatime" } else { "relatime" })?;
    }
    Ok(())
}
