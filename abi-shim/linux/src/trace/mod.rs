//! `--trace`: a line in the kernel's log for each call, when it ends. A thread chooses its loop as it
//! starts, so this costs a call nothing when it is off. xtask reads the lines in `run/trace.rs`.

mod arguments;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tessera_core::app;
use tessera_runtime::abi::bundle::{FLAG_CENSUS, FLAG_TRACE};
use tessera_runtime::{Errno, info, log};

use crate::dispatch::{self, NUMBERS};
use crate::signal::restart;
use crate::task::Task;
use crate::{Pid, Result, arch};

/// xtask's launcher, whose calls only carry the command's streams.
const LAUNCHER: Pid = Pid(1);
/// The log cuts a line at 256 bytes, and the result must fit.
const MOST_ARGUMENT_BYTES: usize = 170;
const RETURN_ADDRESSES: [&str; 4] = ["brk", "mmap", "mremap", "shmat"];

/// In a census: the calls that have been logged.
static COUNTED: [AtomicBool; NUMBERS] = [const { AtomicBool::new(false) }; _];

pub fn is_on() -> bool {
    info().flags & (FLAG_TRACE | FLAG_CENSUS) != 0
}

/// As [`dispatch::serve`], whether or not the trace is on.
#[inline(never)]
pub fn serve(task: &mut Task) -> Result<()> {
    let number = arch::call_number(&task.regs);
    let counted = COUNTED.get(number as usize).filter(|_| info().flags & FLAG_CENSUS != 0);
    if !is_on() || task.pid() == LAUNCHER || counted.is_some_and(|counted| counted.load(Relaxed)) {
        return dispatch::serve(task);
    }
    // The call may change or unmap what its arguments point to.
    let call = describe(task, number);
    let _ = app::take_visits();
    let outcome = dispatch::serve(task);
    if counted.is_none_or(|counted| !is_failure(outcome) && !counted.swap(true, Relaxed)) {
        report(&call, number, outcome.map(|()| *arch::result(&mut task.regs)), task);
    }
    outcome
}

/// A call that was interrupted had got as far as waiting.
fn is_failure(outcome: Result<()>) -> bool {
    outcome.is_err_and(|errno| errno != Errno::EINTR && errno.0 < restart::ALWAYS.0)
}

#[inline(never)]
fn describe(task: &Task, number: u32) -> String {
    let (pid, tid, name) = (task.pid().0, task.tid().0, dispatch::name_of(number));
    let kinds = name.and_then(arguments::special_kinds);
    let kinds = kinds.or(dispatch::row(number).map(|row| row.kinds)).unwrap_or(b"xxxxxx");
    let mut shown = arguments::show(kinds, arch::arguments(&task.regs));
    shown.truncate(MOST_ARGUMENT_BYTES);
    let who = if pid == tid { format!("{pid}") } else { format!("{pid}/{tid}") };
    match name {
        Some(name) => format!("{who} {name}({shown})"),
        None => format!("{who} syscall_{number}({shown})"),
    }
}

#[inline(never)]
fn report(call: &str, number: u32, outcome: Result<u64>, task: &mut Task) {
    let services = app::take_visits().collect::<Vec<_>>().join(", ");
    let outcome = match outcome {
        Err(restart::SIGNALS_DUE) => Ok(*arch::result(&mut task.regs)),
        other => other,
    };
    let is_address = dispatch::name_of(number).is_some_and(|n| RETURN_ADDRESSES.contains(&n));
    let result = match outcome {
        Ok(value) if is_address => format!("{value:#x}"),
        Ok(value) => format!("{}", value as i64),
        Err(restart::EXIT) => "?".into(),
        Err(restart::NEVER) => "EINTR".into(),
        Err(Errno::EINTR | restart::ALWAYS | restart::UNLESS_HANDLED) => "interrupted".into(),
        Err(errno) => format!("{errno:?}"),
    };
    log!("{call} = {result} [{services}]");
}
