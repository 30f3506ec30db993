//! Replacing a task's program. proc loads it; the shim gathers the strings and moves the thread.

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Release;

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW};
use tessera_core::app::{self, FpState};
use tessera_interfaces::debugging::Reason;
use tessera_interfaces::files::{At, FileId};
use tessera_interfaces::processes::{ExecRequest, MAX_EXEC_STRINGS, Program};
use tessera_runtime::{Errno, Lease};

use super::identity;
use crate::descriptors::Fd;
use crate::location::{Path, follows};
use crate::signal::{SignalState, force_segmentation_fault};
use crate::task::{Space, Task};
use crate::user::{UserPtr, only};
use crate::{PROCESSES, Pid, Result, arch, room};

/// The longest argument, with its NUL: Linux's `MAX_ARG_STRLEN`.
const MAX_STRING: usize = 128 << 10;
const PIECE: usize = 1024;

/// A null-terminated array of strings' addresses.
type Strings = UserPtr<u64>;

pub fn append(strings: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    if strings.len() + bytes.len() > MAX_EXEC_STRINGS {
        return Err(Errno::E2BIG);
    }
    room::reserve(strings, bytes.len().max(PIECE))?;
    strings.extend_from_slice(bytes);
    Ok(())
}

fn append_terminated(strings: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    append(strings, bytes).and_then(|()| append(strings, b"\0"))
}

#[inline(never)]
fn append_string(strings: &mut Vec<u8>, string: UserPtr<u8>) -> Result<()> {
    let mut buffer = [const { MaybeUninit::uninit() }; PIECE];
    for start in (0..MAX_STRING).step_by(PIECE) {
        match string.at(start).read_string(&mut buffer) {
            Ok(last) => return append_terminated(strings, last),
            Err(Errno::ENAMETOOLONG) => {
                let mut piece = [0; PIECE];
                string.at(start).read_slice(&mut piece)?;
                // Another thread has shortened it meanwhile, and the count of strings must hold.
                if let Some(end) = piece.iter().position(|&byte| byte == 0) {
                    return append_terminated(strings, &piece[..end]);
                }
                append(strings, &piece)?;
            }
            Err(errno) => return Err(errno),
        }
    }
    Err(Errno::E2BIG)
}

/// Returns how many there were.
fn append_all(strings: &mut Vec<u8>, array: Strings) -> Result<u32> {
    let mut count = 0;
    while let Some(address @ 1..) = array.at(count).read_optional()? {
        append_string(strings, UserPtr::new(address))?;
        count += 1;
        app::preemption_point();
    }
    Ok(count as u32)
}

pub fn execve(task: &mut Task, path: Path, arguments: Strings, environment: Strings) -> Result<()> {
    execveat(task, Fd::WORKING_DIRECTORY, path, arguments, environment, 0)
}

pub fn execveat(
    task: &mut Task,
    directory: Fd,
    path: Path,
    arguments: Strings,
    environment: Strings,
    flags: u32,
) -> Result<()> {
    only(flags, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)?;
    let (old_tid, number) = (task.tid(), arch::call_number(&task.regs));
    let program = task.locate(directory, path, flags, |at, path| {
        let mut strings = Vec::new();
        append_terminated(&mut strings, path)?;
        let count = append_all(&mut strings, arguments)?;
        // Linux gives a program with no arguments an empty one.
        if count == 0 {
            append(&mut strings, b"\0")?;
        }
        append_all(&mut strings, environment)?;
        let directory =
            if at.directory == FileId::NONE { Fd::WORKING_DIRECTORY } else { directory };
        let closes = task.descriptors.with(directory, |descriptor| descriptor.close_on_exec);
        let request = ExecRequest {
            arguments: count.max(1),
            descriptor: directory.0 as i32,
            descriptor_closes: closes.unwrap_or(false).into(),
            no_follow: (!follows(flags)).into(),
            ..ExecRequest::default()
        };
        load(at, &strings, request)
    })?;
    // The old program is gone, so there is nobody to return an error to.
    begin(task, &program, old_tid).map_err(|_| force_segmentation_fault(true))?;
    if task.is_traced() {
        task.report(Reason::Exec, old_tid.0.into(), number);
        return Err(task.finish_reported(0));
    }
    Ok(())
}

pub fn load(at: At, strings: &[u8], request: ExecRequest) -> Result<Program> {
    let request = ExecRequest { hwcap: app::hardware_capabilities(), ..request };
    let mut program = Program::default();
    PROCESSES.exec(at, Lease::new(strings), &request, &mut program)?;
    Ok(program)
}

/// Moves the task into a loaded program. The old one knew it as `old_tid`.
pub fn begin(task: &mut Task, program: &Program, old_tid: Pid) -> Result<()> {
    let space = Space::new(program.space, program.restorer);
    task.leave_program(old_tid);
    app::enter_space(Some(space.id))?;
    task.space = space;
    task.signals = SignalState::default();
    task.tracee.suspended = None;
    task.regs = arch::initial_registers(program.entry, program.stack);
    app::set_tls(0);
    app::load_fp(&FpState::default());

    task.unshare_descriptors()?;
    task.descriptors.close_if(0..=u32::MAX, |descriptor| descriptor.close_on_exec);
    task.persona.has_secrets.store(0, Release);
    if program.ids_changed != 0 {
        task.unshare_context()?;
        identity::tell_files(task)?;
    }
    Ok(())
}
