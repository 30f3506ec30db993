//! Core dumps. Every thread leaves its registers here and waits, so that memory holds still while
//! the thread that took the signal writes the file.

mod file;
mod notes;

use alloc::boxed::Box;
use alloc::vec::Vec;

use linux_raw_sys::general::{RLIMIT_CORE, RLIMIT_FSIZE};
use tessera_interfaces::debugging::Registers;
use tessera_interfaces::files::At;
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Instant, ThreadId, Wait};

use crate::Proc;
use crate::signal::Signal;
use crate::table::Table;
use crate::task::Process;
use crate::wait::Change;

pub struct Dump {
    pub writer: ThreadId,
    signal: Signal,
    info: SignalInfo,
    /// How many threads have left their registers.
    arrived: usize,
    /// By `SIGKILL`.
    abandoned: bool,
}

impl Process {
    pub fn would_dump(&self, signal: Signal) -> bool {
        signal.dumps_core() && self.dumpable && self.limits[RLIMIT_CORE].soft >= PAGE_SIZE as u64
    }
}

impl Table {
    /// The calling thread takes a fatal signal.
    pub fn terminate(&mut self, caller: ThreadId, signal: Signal, info: &SignalInfo) {
        let pid = self.threads[caller].process;
        let process = &mut self.processes[pid];
        if process.ending.is_none() && process.would_dump(signal) {
            let dump = Dump { writer: caller, signal, info: *info, arrived: 0, abandoned: false };
            process.dump = Some(Box::new(dump));
        }
        self.end_process(pid, Change::Killed(signal), Some(caller));
    }

    pub fn abandon_dump(&mut self, pid: Pid) {
        let process = &mut self.processes[pid];
        process.dump.iter_mut().for_each(|dump| dump.abandoned = true);
        process.events.notify_all();
    }

    fn dump_of(&self, pid: Pid) -> Option<&Dump> {
        self.processes[pid].dump.as_deref().filter(|dump| !dump.abandoned)
    }
}

impl Proc {
    pub(crate) fn join_dump(&self, caller: ThreadId, at: At, registers: &Registers) -> Result<()> {
        let mut table = self.table.lock();
        let pid = table.threads.get(caller)?.process;
        let process = &mut table.processes[pid];
        let (events, dump) = (process.events.clone(), process.dump.as_mut().ok_or(Errno::EINVAL)?);
        dump.arrived += 1;
        let (writes, signal) = (dump.writer == caller, dump.signal);
        table.threads[caller].registers = Some(Box::new(registers.clone()));
        events.notify_all();
        // A thread that was already on its way out leaves, and so stops counting.
        while let Some(dump) = table.dump_of(pid)
            && !(writes && dump.arrived == table.processes[pid].threads.len())
        {
            events.wait(&mut table, Wait::Uninterruptible, Instant::NEVER)?;
        }
        if writes {
            if self.write_dump(&mut table, pid, at).is_ok() {
                table.processes[pid].ending = Some(Change::Dumped(signal));
            }
            table.processes[pid].dump = None;
            events.notify_all();
        }
        table.threads[caller].registers = None;
        Ok(())
    }

    fn write_dump(&self, table: &mut MutexGuard<'_, Table>, pid: Pid, at: At) -> Result<()> {
        let process = &table.processes[pid];
        let (space, [start, end]) = (process.space, process.image.landmarks.arguments);
        let limits = [RLIMIT_CORE, RLIMIT_FSIZE].map(|resource| process.limits[resource].soft);
        let (survey, command) = MutexGuard::unlocked(table, || {
            Ok::<_, Errno>((self.survey(space, at)?, self.command_line(space, start, end)))
        })?;
        let dump = table.dump_of(pid).ok_or(Errno::EINTR)?;
        let notes: Vec<u8> = table.notes(dump, &command, &survey.files)?;
        MutexGuard::unlocked(table, || {
            let wanted = || self.table.lock().dump_of(pid).is_some();
            self.write_core(at, space, &survey.parts, &notes, limits, &wanted)
        })
    }
}
