//! A traced thread's stops: which ones it makes, and its sleep in them.

use alloc::boxed::Box;

use linux_raw_sys::general::SIGTRAP;
use linux_raw_sys::ptrace::{
    PTRACE_EVENT_CLONE, PTRACE_EVENT_EXEC, PTRACE_EVENT_EXIT, PTRACE_EVENT_FORK, PTRACE_EVENT_STOP,
    PTRACE_EVENT_VFORK, PTRACE_EVENT_VFORK_DONE, PTRACE_EVENTMSG_SYSCALL_ENTRY,
    PTRACE_EVENTMSG_SYSCALL_EXIT, PTRACE_O_TRACESYSGOOD,
};
use tessera_interfaces::debugging::{Pace, Reason, Registers};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, ThreadId, Wait};

use crate::Proc;
use crate::signal::Signal;
use crate::table::Table;
use crate::task::Job;
use crate::wait::Change;

/// In a status: the `SIGTRAP` is for a system call.
const FOR_CALL: u32 = 0x80;

/// The kinds differ in what a signal means that the tracer resumes the thread with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It is delivered, in place of the one that the thread stopped for.
    Signal,
    /// It is sent.
    Call,
    /// It is ignored, as for an event. This is a group stop, or a seized thread's report of none.
    Job,
    Event,
}

#[derive(Clone, Copy)]
pub struct Stop {
    pub kind: Kind,
    /// A signal, with any `PTRACE_EVENT_*` in the byte above.
    pub status: u32,
    pub info: Option<SignalInfo>,
    /// `wait` has given it to the tracer.
    pub reported: bool,
    /// After `PTRACE_LISTEN`.
    pub listening: bool,
}

impl Stop {
    fn new(kind: Kind, status: u32, info: Option<SignalInfo>) -> Self {
        Self { kind, status, info, reported: false, listening: false }
    }

    pub(super) fn unreported_signal(self) -> Option<SignalInfo> {
        self.info.filter(|_| self.kind == Kind::Signal && !self.reported)
    }
}

impl Table {
    /// A stop that describes itself, as if the thread had sent it.
    fn notice(&self, id: ThreadId, kind: Kind, status: u32) -> Stop {
        let thread = &self.threads[id];
        let info =
            Signal::TRAP.sent_by(status as i32, thread.tid, thread.traits.credentials.user.real);
        Stop::new(kind, status, Some(SignalInfo { signal: status & 0x7f, ..info }))
    }

    /// The traced thread is to stop before it acts on a signal.
    pub fn trap_for_signal(&mut self, id: ThreadId, info: SignalInfo) {
        self.tracee(self.threads[id].tid).due =
            Some(Stop::new(Kind::Signal, info.signal, Some(info)));
    }

    /// Whether the traced thread is to stop: as it has `joined` a group stop, or for its tracer's sake.
    pub fn trap_for_job(&mut self, id: ThreadId, joined: bool) -> bool {
        let thread = &self.threads[id];
        let (process, tracee) = (&self.processes[thread.process], &self.tracees[&thread.tid]);
        if !(joined || tracee.interrupted || tracee.job_changed) {
            return false;
        }
        let stopped_by = process.stopped_by.filter(|_| process.job != Job::Running);
        let signal = stopped_by.map_or(SIGTRAP, Signal::number);
        let stop = match tracee.link.seized {
            true => self.notice(id, Kind::Job, signal | PTRACE_EVENT_STOP << 8),
            false => Stop::new(Kind::Job, signal, None),
        };
        let tracee = self.tracee(thread.tid);
        (tracee.due, tracee.job_changed) = (Some(stop), false);
        true
    }

    /// Makes the process's seized threads report that it has been told to stop or to continue.
    pub fn tell_seized(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        if process.traced_threads == 0 {
            return;
        }
        for thread in process.threads.iter().map(|&id| &self.threads[id]) {
            if let Some(tracee) = self.tracees.get_mut(&thread.tid).filter(|t| t.link.seized) {
                tracee.job_changed = true;
                tracee.stop_listening();
                thread.interrupt();
            }
        }
    }

    /// The stop that the tracer wants for this reason, if any, and its message.
    fn choose_stop(&mut self, id: ThreadId, reason: Reason, message: u64) -> Option<(Stop, u64)> {
        let thread = &self.threads[id];
        let (ending, killed) = (self.processes[thread.process].ending, thread.killed);
        let tracee = self.tracees.get_mut(&thread.tid)?;
        let (link, due) = (tracee.link, tracee.due.take());
        let call = SIGTRAP | if link.options & PTRACE_O_TRACESYSGOOD == 0 { 0 } else { FOR_CALL };
        let for_call = |message: u32| Some((self.notice(id, Kind::Call, call), message.into()));
        let for_event = |event: u32, message| {
            link.wants(event).then(|| (self.notice(id, Kind::Event, SIGTRAP | event << 8), message))
        };
        match reason {
            Reason::Exit => {
                let status = ending.unwrap_or(Change::Exited(message as u8)).status();
                for_event(PTRACE_EVENT_EXIT, status.into())
            }
            _ if killed => None,
            Reason::Due => due.map(|stop| (stop, 0)),
            // The thread may have been traced by another when it learnt its pace.
            Reason::CallEntry | Reason::CallExit | Reason::Handler
                if self.tracees[&thread.tid].pace.is_empty() =>
            {
                None
            }
            Reason::CallEntry => for_call(PTRACE_EVENTMSG_SYSCALL_ENTRY),
            Reason::CallExit => for_call(PTRACE_EVENTMSG_SYSCALL_EXIT),
            Reason::Handler => Some((self.notice(id, Kind::Event, SIGTRAP), 0)),
            Reason::Fork => for_event(PTRACE_EVENT_FORK, message),
            Reason::Vfork => for_event(PTRACE_EVENT_VFORK, message),
            Reason::Clone => for_event(PTRACE_EVENT_CLONE, message),
            Reason::VforkDone => for_event(PTRACE_EVENT_VFORK_DONE, message),
            Reason::Exec if link.seized || link.wants(PTRACE_EVENT_EXEC) => {
                for_event(PTRACE_EVENT_EXEC, message)
            }
            Reason::Exec => self.raise(id, Signal::TRAP).ok().and(None),
        }
    }

    /// Returns whether the thread has stopped.
    pub fn begin_trap(
        &mut self,
        id: ThreadId,
        reason: Reason,
        message: u64,
        registers: &Registers,
    ) -> bool {
        let Some((stop, message)) = self.choose_stop(id, reason, message) else { return false };
        self.threads[id].registers = Some(Box::new(registers.clone()));
        let tid = self.threads[id].tid;
        let tracee = self.tracee(tid);
        (tracee.stop, tracee.message, tracee.interrupted) = (Some(stop), message, false);
        let signal = Signal::new(stop.status & 0x7f).unwrap_or(Signal::TRAP);
        let for_job = stop.kind == Kind::Job;
        self.tell_tracer(
            tid,
            if for_job { Change::Stopped(signal) } else { Change::Trapped(signal.number()) },
        );
        true
    }

    /// Gives the thread its registers back.
    pub fn end_trap(&mut self, id: ThreadId) -> Option<Box<Registers>> {
        let thread = &mut self.threads[id];
        self.tracees.entry(thread.tid).and_modify(|tracee| tracee.stop = None);
        // Senders have passed it by meanwhile.
        let pending = thread.pending.set() | self.processes[thread.process].pending.set();
        if pending & !thread.blocked() != 0 {
            thread.interrupt();
        }
        thread.registers.take()
    }
}

impl super::Tracee {
    /// Sends a listening thread round to its next stop.
    pub(super) fn stop_listening(&mut self) {
        if self.stop.take_if(|stop| stop.listening).is_some() {
            self.resumed.notify_all();
        }
    }
}

impl Proc {
    pub(crate) fn trap(
        &self,
        caller: ThreadId,
        reason: Reason,
        message: u64,
        registers: &Registers,
        resumed: &mut Registers,
    ) -> Result<Pace> {
        let mut table = self.table.lock();
        let tid = table.threads.get(caller)?.tid;
        if table.begin_trap(caller, reason, message, registers) {
            while let Some(tracee) = table.tracees.get(&tid).filter(|tracee| tracee.stop.is_some())
            {
                if tracee.resumed.clone().wait(&mut table, Wait::Killable, Instant::NEVER).is_err()
                {
                    break;
                }
            }
            resumed.clone_from(table.end_trap(caller).as_deref().unwrap_or(registers));
        } else {
            resumed.clone_from(registers);
        }
        if table.threads[caller].killed {
            return Err(Errno::EINTR);
        }
        Ok(table.tracees.get(&tid).map_or(Pace::empty(), |tracee| tracee.pace))
    }
}
