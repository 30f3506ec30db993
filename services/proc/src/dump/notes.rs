//! The notes of a core file, which describe the process and its threads (Linux's `linux/elfcore.h`).

use alloc::vec::Vec;

use object::elf::{NT_AUXV, NT_FILE, NT_PRFPREG, NT_PRPSINFO, NT_PRSTATUS, NT_SIGINFO};
use tessera_interfaces::processes::Usage;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, LeaseMut, SpaceId};
use zerocopy::{Immutable, IntoBytes};

use super::Dump;
use crate::table::Table;
use crate::task::{Process, Thread};
use crate::usage::{self, SECOND};
use crate::{Proc, arch};

/// The start of the arguments, with spaces between them.
pub type Command = [u8; 80];

/// `struct elf_prstatus`, up to its registers.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct Status {
    signal: u32,
    code_and_errno: [u32; 2],
    current_signal: u32,
    pending: u64,
    blocked: u64,
    ids: [Pid; 4],
    /// Its own and its children's, each a user and a system `timeval`.
    times: [[[u64; 2]; 2]; 2],
}

/// `struct elf_prpsinfo`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct Summary {
    /// As a number and a letter, whether it is a zombie, and the nice value.
    state: [u8; 8],
    flags: u64,
    uid: u32,
    gid: u32,
    ids: [Pid; 4],
    name: [u8; 16],
    command: Command,
}

pub fn extend(bytes: &mut Vec<u8>, more: &[u8]) -> Result<()> {
    bytes.try_reserve(more.len()).map(|()| bytes.extend_from_slice(more)).or(Err(Errno::ENOMEM))
}

fn add(notes: &mut Vec<u8>, owner: &[u8], kind: u32, parts: &[&[u8]]) -> Result<()> {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let padding = |len: usize| &[0; 3][..len.next_multiple_of(4) - len];
    let header = [owner.len() as u32, len as u32, kind];
    let before = [header.as_bytes(), owner, padding(owner.len())];
    before.iter().chain(parts).chain(&[padding(len)]).try_for_each(|part| extend(notes, part))
}

fn ids(id: Pid, process: &Process) -> [Pid; 4] {
    [id, process.parent, process.group, process.session]
}

fn timevals(used: Usage) -> [[u64; 2]; 2] {
    [used.cpu_time.saturating_sub(used.system_time), used.system_time]
        .map(|nanos| [nanos / SECOND, nanos % SECOND / 1000])
}

impl Table {
    /// A debugger takes the first thread for the one that the signal came to.
    pub(super) fn notes(&self, dump: &Dump, command: &Command, files: &[u8]) -> Result<Vec<u8>> {
        let (writer, mut notes) = (&self.threads[dump.writer], Vec::new());
        let process = &self.processes[writer.process];
        let traits = self.traits_of(process);
        let summary = Summary {
            state: [0, b'R', 0, traits.policy.nice as u8, 0, 0, 0, 0],
            flags: 0,
            uid: traits.credentials.user.real,
            gid: traits.credentials.group.real,
            ids: ids(process.pid, process),
            name: traits.name,
            command: *command,
        };
        self.add_thread_notes(&mut notes, dump, writer)?;
        add(&mut notes, b"CORE\0", NT_PRPSINFO, &[summary.as_bytes()])?;
        add(&mut notes, b"CORE\0", NT_SIGINFO, &[dump.info.as_bytes(), &[0; 80]])?;
        add(&mut notes, b"CORE\0", NT_AUXV, &[&process.image.vector])?;
        add(&mut notes, b"CORE\0", NT_FILE, &[files])?;
        for thread in self.threads_of(process).filter(|thread| thread.id != writer.id) {
            self.add_thread_notes(&mut notes, dump, thread)?;
        }
        Ok(notes)
    }

    fn add_thread_notes(&self, notes: &mut Vec<u8>, dump: &Dump, thread: &Thread) -> Result<()> {
        let process = &self.processes[thread.process];
        let leads = thread.tid == process.pid;
        let used = if leads { self.usage_of(process) } else { usage::of_thread(thread.id) };
        let status = Status {
            signal: dump.signal.number(),
            code_and_errno: [0; 2],
            current_signal: dump.signal.number(),
            pending: thread.pending.set(),
            blocked: thread.blocked(),
            ids: ids(thread.tid, process),
            times: [used, process.children_usage].map(timevals),
        };
        let (general, floating, (kind, extra)) =
            arch::register_notes(thread.registers.as_deref().ok_or(Errno::ESRCH)?);
        let has_floating = 1u64;
        add(notes, b"CORE\0", NT_PRSTATUS, &[status.as_bytes(), general, has_floating.as_bytes()])?;
        add(notes, b"CORE\0", NT_PRFPREG, &[floating])?;
        add(notes, b"LINUX\0", kind, &[extra])
    }
}

impl Proc {
    pub(super) fn command_line(&self, space: SpaceId, start: u64, end: u64) -> Command {
        let mut command: Command = [0; _];
        let room = (command.len() - 1).min((end - start) as usize);
        let len = self.memory.read(space, start, LeaseMut::new(&mut command[..room])).unwrap_or(0);
        command[..len].iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
        command
    }
}
