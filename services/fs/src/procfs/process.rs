//! Processes and threads in procfs: who they are, their descriptors, their links and their texts.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::memory::Mapping;
use tessera_interfaces::process_info::{self, Status, Summary};
use tessera_interfaces::processes::Name;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, LeaseMut, ThreadId};
use zerocopy::{FromBytes, IntoBytes};

use crate::Fs;
use crate::context::Context;
use crate::copy::unpadded;
use crate::file::OpenFile;
use crate::filesystem::Link;
use crate::generated::{Text, number};
use crate::mount::Place;
use crate::synthetic::{Ids, Owner};

/// The thread whose directory it is, or else the process.
pub fn subject([process, thread, _]: Ids) -> Pid {
    Pid(if thread == 0 { process } else { thread })
}

pub fn summary_of(fs: &Fs, ids: Ids) -> Result<Summary> {
    let mut summary = Summary::default();
    fs.processes.summary(subject(ids), &mut summary).map(|()| summary)
}

pub fn status_of(fs: &Fs, ids: Ids) -> Result<Status> {
    let mut status = Status::default();
    fs.processes.status(subject(ids), ids[1] == 0, &mut status).map(|()| status)
}

fn thread_of(fs: &Fs, ids: Ids) -> Result<ThreadId> {
    let summary = summary_of(fs, ids)?;
    if summary.space.0 == 0 { Err(Errno::ENOENT) } else { Ok(summary.thread) }
}

pub fn context_of(fs: &Fs, ids: Ids) -> Result<Arc<Context>> {
    let id = fs.linux.context(thread_of(fs, ids)?);
    id.and_then(|id| fs.contexts.get(id.0)).map_err(|_| Errno::ENOENT)
}

/// Guards what only a debugger of the process may see.
pub fn inspection(fs: &Fs, ids: Ids) -> Result<()> {
    if summary_of(fs, ids)?.inspectable != 0 { Ok(()) } else { Err(Errno::EACCES) }
}

fn as_pids(ids: &mut [u32]) -> Result<&mut [Pid]> {
    <[Pid]>::mut_from_bytes(ids.as_mut_bytes()).map_err(|_| Errno::EINVAL)
}

pub fn list(fs: &Fs, _: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    fs.processes.list(Pid(from), as_pids(into)?)
}

pub fn threads(fs: &Fs, ids: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    fs.processes.threads(Pid(ids[0]), Pid(from), as_pids(into)?)
}

impl From<Summary> for Owner {
    fn from(Summary { uid, gid, dumpable, is_callers, .. }: Summary) -> Self {
        Self { uid, gid, shielded: dumpable == 0, is_callers: is_callers != 0 }
    }
}

pub fn owner(fs: &Fs, ids: Ids) -> Result<Owner> {
    summary_of(fs, ids).map(Owner::from)
}

pub fn thread_owner(fs: &Fs, ids: Ids) -> Result<Owner> {
    let thread = summary_of(fs, ids)?;
    let belongs =
        thread.process.0 == ids[0] || thread.process == summary_of(fs, [ids[0], 0, 0])?.process;
    if belongs && ids[1] != 0 { Ok(thread.into()) } else { Err(Errno::ENOENT) }
}

/// A zombie has none.
pub fn descriptors(fs: &Fs, ids: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    Ok(thread_of(fs, ids).and_then(|thread| fs.linux.descriptors(thread, from, into)).unwrap_or(0))
}

fn file_of(fs: &Fs, ids: Ids) -> Result<Arc<OpenFile>> {
    let file = fs.linux.descriptor(thread_of(fs, ids)?, ids[2]);
    file.and_then(|file| fs.files.get(file.0)).map_err(|_| Errno::ENOENT)
}

pub fn descriptor_owner(fs: &Fs, ids: Ids) -> Result<Owner> {
    fs.linux.descriptor(thread_of(fs, ids)?, ids[2])?;
    owner(fs, ids)
}

pub fn descriptor(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    Ok(Link::Place(file_of(fs, ids)?.place.clone()))
}

pub fn fdinfo(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let file = file_of(fs, ids)?;
    let flags =
        fs.linux.descriptor_flags(thread_of(fs, ids)?, ids[2]).map_err(|_| Errno::ENOENT)?;
    writeln!(text, "pos:\t{}\nflags:\t0{flags:o}", file.offset.load(Relaxed))?;
    writeln!(text, "mnt_id:\t{}\nino:\t{}", file.place.mount.id, file.place.inode.shown_number())
}

pub fn cwd(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    Ok(Link::Place(context_of(fs, ids)?.cwd.clone()))
}

pub fn root(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    Ok(Link::Place(context_of(fs, ids)?.root.clone()))
}

fn fetch(fs: &Fs, ids: Ids, which: process_info::Text, text: &mut Text) -> Result<()> {
    let (mut room, mut offset) = ([0; 512], 0);
    loop {
        let len = fs.processes.text(subject(ids), which, offset, LeaseMut::new(&mut room))?;
        text.bytes(room.get(..len).ok_or(Errno::EIO)?)?;
        if len < room.len() {
            return Ok(());
        }
        offset += len as u64;
    }
}

/// Writes a list of ids, with a space after each.
pub fn fetch_ids(fs: &Fs, ids: Ids, which: process_info::Text, text: &mut Text) -> Result<()> {
    let mut list = Text::default();
    fetch(fs, ids, which, &mut list)?;
    list.0.as_chunks().0.iter().try_for_each(|&id| write!(text, "{} ", u32::from_ne_bytes(id)))
}

/// The file that is mapped where the program was loaded.
fn program_of(fs: &Fs, ids: Ids) -> Option<Place> {
    let (Summary { space, program, .. }, mut found) =
        (summary_of(fs, ids).ok()?, [Mapping::default()]);
    fs.memory.mappings(space, program, &mut found).ok()?;
    fs.attachments.place(found[0].key).filter(|_| (found[0].start..found[0].end).contains(&program))
}

pub fn exe(fs: &Fs, ids: Ids) -> Result<Link<'static>> {
    // A file with several names does not know which of them was executed.
    if let Some(place) = program_of(fs, ids).filter(|place| place.inode.links.load(Relaxed) <= 1) {
        return Ok(Link::Place(place));
    }
    let mut path = Text::default();
    fetch(fs, ids, process_info::Text::Executable, &mut path)?;
    if path.0.is_empty() { Err(Errno::ENOENT) } else { Ok(Link::Path(path.0.into())) }
}

pub fn auxv(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    fetch(fs, ids, process_info::Text::AuxiliaryVector, text)
}

pub fn children(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    fetch_ids(fs, ids, process_info::Text::Children, text)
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

pub fn set_comm(fs: &Fs, ids: Ids, name: &[u8]) -> Result<()> {
    fs.processes.rename(Name::Thread, subject(ids), name)
}

pub fn oom_score_adj(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", status_of(fs, ids)?.oom_adjustment)
}

pub fn set_oom_score_adj(fs: &Fs, ids: Ids, written: &[u8]) -> Result<()> {
    fs.processes.adjust_badness(subject(ids), number(written)?)
}
