//! What a tracer asks of the threads that it traces.

use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::SI_USER;
use linux_raw_sys::ptrace::{
    PTRACE_ATTACH, PTRACE_CONT, PTRACE_DETACH, PTRACE_EVENT_EXIT, PTRACE_INTERRUPT, PTRACE_KILL,
    PTRACE_LISTEN, PTRACE_O_MASK, PTRACE_O_SUSPEND_SECCOMP, PTRACE_SEIZE, PTRACE_SETOPTIONS,
    PTRACE_SETSIGMASK, PTRACE_SINGLESTEP, PTRACE_SYSCALL, PTRACE_SYSEMU, PTRACE_SYSEMU_SINGLESTEP,
    PTRACE_TRACEME,
};
use tessera_interfaces::debugging::{Pace, Registers, Stopped};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, SpaceId, ThreadId};

use super::stop::{Kind, Stop};
use crate::signal::{Signal, UNCATCHABLE};
use crate::table::Table;

fn options(data: u64) -> Option<u32> {
    (data & !u64::from(PTRACE_O_MASK & !PTRACE_O_SUSPEND_SECCOMP) == 0).then_some(data as u32)
}

impl Table {
    /// The stop that a thread is in. A kill ends any stop but the one that it leads to.
    pub(super) fn stop_of(&self, tid: Pid) -> Option<Stop> {
        let killed = self.threads.find(tid).ok()?.killed;
        let stop = self.tracees.get(&tid)?.stop?;
        (!stop.listening && (!killed || stop.status >> 8 == PTRACE_EVENT_EXIT)).then_some(stop)
    }

    fn check_tracer(&self, caller: ThreadId, tid: Pid) -> Result<()> {
        let traces = self.tracees.get(&tid).is_some_and(|tracee| tracee.link.thread == caller);
        if traces { Ok(()) } else { Err(Errno::ESRCH) }
    }

    /// A thread that has stopped for the caller.
    fn held(&self, caller: ThreadId, tid: Pid) -> Result<(ThreadId, Stop)> {
        self.check_tracer(caller, tid)?;
        Ok((self.threads.find(tid)?.id, self.stop_of(tid).ok_or(Errno::ESRCH)?))
    }

    pub fn request(
        &mut self,
        caller: ThreadId,
        request: u32,
        tid: Pid,
        address: u64,
        data: u64,
    ) -> Result<()> {
        match request {
            PTRACE_TRACEME => return self.invite_parent(caller),
            PTRACE_ATTACH => return self.attach(caller, tid, false, 0),
            PTRACE_SEIZE => {
                self.handle_of(tid)?;
                let options = options(data).filter(|_| address == 0).ok_or(Errno::EIO)?;
                return self.attach(caller, tid, true, options);
            }
            PTRACE_KILL => {
                self.check_tracer(caller, tid)?;
                self.signal_from_kernel(self.tracees[&tid].process, Signal::KILL);
                return Ok(());
            }
            PTRACE_INTERRUPT => return self.interrupt_tracee(caller, tid),
            _ => {}
        }
        let (id, stop) = self.held(caller, tid)?;
        let tracee = self.tracee(tid);
        match request {
            PTRACE_SETOPTIONS => tracee.link.options = options(data).ok_or(Errno::EINVAL)?,
            PTRACE_SETSIGMASK => {
                self.threads[id].persona.blocked.store(data & !UNCATCHABLE, SeqCst)
            }
            PTRACE_LISTEN if tracee.link.seized && stop.kind == Kind::Job => {
                tracee.stop = Some(Stop { listening: true, ..stop });
                if tracee.job_changed {
                    tracee.stop_listening();
                }
            }
            PTRACE_CONT => self.resume_tracee(id, stop, Pace::empty(), data)?,
            PTRACE_SYSCALL => self.resume_tracee(id, stop, Pace::CALLS, data)?,
            PTRACE_SINGLESTEP => self.resume_tracee(id, stop, Pace::STEPS, data)?,
            PTRACE_SYSEMU => self.resume_tracee(id, stop, Pace::EMULATE, data)?,
            PTRACE_SYSEMU_SINGLESTEP => {
                self.resume_tracee(id, stop, Pace::EMULATE | Pace::STEPS, data)?
            }
            PTRACE_DETACH => {
                self.resume_tracee(id, stop, Pace::empty(), data)?;
                self.detach(tid);
            }
            _ => return Err(Errno::EIO),
        }
        Ok(())
    }

    fn interrupt_tracee(&mut self, caller: ThreadId, tid: Pid) -> Result<()> {
        self.check_tracer(caller, tid)?;
        let tracee = self.tracee(tid);
        if !tracee.link.seized {
            return Err(Errno::EIO);
        }
        tracee.interrupted = true;
        tracee.stop_listening();
        self.threads.find(tid).iter().for_each(|thread| thread.interrupt());
        Ok(())
    }

    fn resume_tracee(&mut self, id: ThreadId, stop: Stop, pace: Pace, signal: u64) -> Result<()> {
        let signal = u32::try_from(signal).or(Err(Errno::EIO))?;
        let signal = (signal != 0).then(|| Signal::new(signal).or(Err(Errno::EIO))).transpose()?;
        let (tid, pid) = (self.threads[id].tid, self.threads[id].process);
        let tracee = self.tracee(tid);
        (tracee.stop, tracee.pace) = (None, pace);
        tracee.resumed.notify_all();
        let tracer = tracee.link.thread;
        match (signal, stop.kind) {
            (Some(signal), Kind::Signal) => {
                let tracer = &self.threads[tracer];
                let uid = tracer.traits.credentials.user.real;
                let same = stop.info.filter(|info| info.signal == signal.number());
                let info = same.unwrap_or(signal.sent_by(SI_USER as i32, tracer.tid, uid));
                self.threads[id].injected = Some(info);
            }
            // Nobody could be told of a full queue.
            (Some(signal), Kind::Call) => {
                _ = self.send(pid, Some(id), signal, &signal.sent_by_kernel())
            }
            _ => {}
        }
        Ok(())
    }

    pub fn examine(&self, caller: ThreadId, tid: Pid, stopped: &mut Stopped) -> Result<()> {
        let (id, stop) = self.held(caller, tid)?;
        let (thread, tracee) = (&self.threads[id], &self.tracees[&tid]);
        let process = &self.processes[thread.process];
        stopped.registers.clone_from(thread.registers.as_deref().ok_or(Errno::ESRCH)?);
        stopped.info = stop.info.unwrap_or_default();
        (stopped.message, stopped.blocked) = (tracee.message, thread.blocked());
        let visible = process.dumpable || tracee.link.privileged;
        stopped.space = if visible { process.space } else { SpaceId(0) };
        Ok(())
    }

    pub fn set_registers(&mut self, caller: ThreadId, tid: Pid, new: &Registers) -> Result<()> {
        let (id, _) = self.held(caller, tid)?;
        self.threads[id].registers.as_deref_mut().ok_or(Errno::ESRCH)?.clone_from(new);
        Ok(())
    }

    pub fn set_stop_info(&mut self, caller: ThreadId, tid: Pid, info: SignalInfo) -> Result<()> {
        let (_, stop) = self.held(caller, tid)?;
        stop.info.ok_or(Errno::EINVAL)?;
        self.tracee(tid).stop = Some(Stop { info: Some(info), ..stop });
        Ok(())
    }

    pub fn queued(
        &self,
        caller: ThreadId,
        tid: Pid,
        shared: bool,
        index: u64,
    ) -> Result<Option<SignalInfo>> {
        let thread = &self.threads[self.held(caller, tid)?.0];
        let pending =
            if shared { &self.processes[thread.process].pending } else { &thread.pending };
        Ok(pending.iter().nth(index as usize).copied())
    }
}
