//! Replacing a task's program. proc loads it; the shim gathers the strings and moves the thread.

use core::sync::atomic::Ordering::Release;

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW};
use tessera_core::app::{self, FpState};
use tessera_interfaces::debugging::Reason;
use tessera_interfaces::files::{At, FileId};
use tessera_interfaces::processes::{ExecRequest, Program};
use tessera_runtime::Lease;

use super::identity;
use super::strings::{self, Strings};
use crate::descriptors::Fd;
use crate::location::{Path, follows};
use crate::signal::{SignalState, force_segmentation_fault};
use crate::space::Space;
use crate::task::Task;
use crate::user::only;
use crate::{PROCESSES, Pid, Result, arch};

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
        let (strings, arguments) = strings::gather(path, arguments, environment)?;
        let directory =
            if at.directory == FileId::NONE { Fd::WORKING_DIRECTORY } else { directory };
        let closes = task.descriptors.with(directory, |descriptor| descriptor.close_on_exec);
        let request = ExecRequest {
            arguments,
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
