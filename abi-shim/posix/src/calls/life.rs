//! Making threads and processes, and replacing a program.

use alloc::boxed::Box;

use linux_raw_sys::general::SIGCHLD;
use tessera_interfaces::programs::Request;
use tessera_runtime::{Errno, Lease};

use super::process;
use super::strings::{self, Strings};
use crate::arch::ask;
use crate::location::Path;
use crate::signal::restart;
use crate::task::Task;
use crate::user::require;
use crate::{Pid, Result, STEWARD, find_peers, holding};

// Numbers that Linux does not use, for `libc/glue.c`.
pub const SPAWN_THREAD: u32 = 500;
pub const BEGIN_THREAD: u32 = 501;
pub const EXIT_UNMAPPING: u32 = 502;
pub const SET_THREAD_POINTER: u32 = 503;

/// In place of an error: this is the child of a fork, and its state is the parent's.
pub const IN_CHILD: Errno = Errno(restart::EXIT.0 + 1);

fn restartable(errno: Errno) -> Errno {
    if errno == Errno::EINTR { restart::ALWAYS } else { errno }
}

/// The thread calls `function` with `argument` and with a word for its [`begin_thread`].
pub fn spawn_thread(
    task: &mut Task,
    function: u64,
    stack: u64,
    argument: u64,
    pointer: u64,
    id_word: u64,
    tid_word: u64,
) -> Result<u64> {
    find_peers();
    let mut child = Box::new(Task::with(task.descriptors)?);
    child.tid_word = tid_word;
    let words = [function, stack, argument, &raw mut *child as u64, pointer, id_word];
    // It is the new thread's from then on.
    ask(Request::Spawn, words).inspect(|_| core::mem::forget(child)).map_err(restartable)
}

pub fn begin_thread(task: &mut Task) -> Result<()> {
    task.refresh()
}

/// For a thread whose stack is in that range.
pub fn exit_unmapping(task: &mut Task, address: u64, len: u64) -> Result<()> {
    task.last_mapping = [address, len];
    process::exit(task, 0)
}

pub fn set_thread_pointer(_: &mut Task, pointer: u64) -> Result<()> {
    ask(Request::SetThreadPointer, [pointer]).map(drop)
}

pub fn set_tid_address(task: &mut Task, word: u64) -> Result<Pid> {
    task.tid_word = word;
    Ok(task.tid())
}

/// Only as `fork`.
pub fn clone(task: &mut Task, flags: u64, stack: u64) -> Result<u64> {
    require(flags == SIGCHLD.into() && stack == 0)?;
    holding::bequeath(task.descriptors, true)?;
    match ask(Request::Fork, []) {
        Ok(0) => Err(IN_CHILD),
        outcome => outcome.map_err(restartable),
    }
}

pub fn execve(task: &mut Task, path: Path, arguments: Strings, environment: Strings) -> Result<()> {
    task.locate_path(path, |at, path| {
        let (strings, count) = strings::gather(path, arguments, environment)?;
        holding::bequeath(task.descriptors, false)?;
        STEWARD.exec(at, Lease::new(&strings), count)
    })?;
    task.tid_word = 0;
    Err(restart::EXIT)
}
