//! `ptrace`: who traces whom here, and the stops, requests and reports in the modules below.

mod report;
mod request;
mod stop;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{CAP_SYS_PTRACE, CLONE_PTRACE, CLONE_UNTRACED, CLONE_VFORK, SI_USER};
use linux_raw_sys::ptrace::{
    PTRACE_EVENT_CLONE, PTRACE_EVENT_FORK, PTRACE_EVENT_VFORK, PTRACE_O_EXITKILL,
};
pub use stop::Stop;
use tessera_interfaces::debugging::Pace;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::Condvar;
use tessera_runtime::{Errno, ThreadId};

use crate::credentials::Acting;
use crate::signal::Signal;
use crate::table::Table;
use crate::task::Job;
use crate::wait::Change;

/// What a traced thread passes on to the children that are traced with it.
#[derive(Clone, Copy)]
pub struct Link {
    pub tracer: Pid,
    /// The one thread that may make requests.
    pub thread: ThreadId,
    pub seized: bool,
    /// Whoever began the tracing had `CAP_SYS_PTRACE`.
    pub privileged: bool,
    pub options: u32,
}

/// A traced thread. Once that has exited, this stays until the tracer has waited for it.
pub struct Tracee {
    pub link: Link,
    process: Pid,
    pace: Pace,
    /// `PTRACE_INTERRUPT` wants a stop of any kind.
    interrupted: bool,
    /// Its process has been stopped or continued since its last `PTRACE_EVENT_STOP`.
    job_changed: bool,
    /// The stop that it has been told to make, and the one that it is in.
    due: Option<Stop>,
    stop: Option<Stop>,
    message: u64,
    /// How it ended, unless it is a leader: that ends with its process.
    end: Option<Change>,
    resumed: Arc<Condvar>,
}

/// By tid.
pub type Tracees = BTreeMap<Pid, Tracee>;

impl Link {
    /// Whether the option for a `PTRACE_EVENT_*` is set.
    fn wants(&self, event: u32) -> bool {
        self.options >> event & 1 != 0
    }
}

impl Table {
    /// Indexing is for a thread that is known to be traced.
    fn tracee(&mut self, tid: Pid) -> &mut Tracee {
        self.tracees.get_mut(&tid).expect("the thread is traced")
    }

    fn link(&mut self, id: ThreadId, link: Link) {
        let thread = &self.threads[id];
        thread.persona.tracer.store(link.tracer.0, Relaxed);
        self.processes[link.tracer].tracees.insert(thread.tid);
        self.processes[thread.process].traced_threads += 1;
        let tracee = Tracee {
            link,
            process: thread.process,
            pace: Pace::empty(),
            interrupted: false,
            job_changed: false,
            due: None,
            stop: None,
            message: 0,
            end: None,
            resumed: Arc::default(),
        };
        self.tracees.insert(thread.tid, tracee);
        self.threads[id].traced = true;
        self.rejoin_stop(id);
    }

    fn unlink(&mut self, tid: Pid) -> Option<Tracee> {
        let tracee = self.tracees.remove(&tid)?;
        let tracer = &mut self.processes[tracee.link.tracer];
        tracer.tracees.remove(&tid);
        // It may have nothing left to wait for.
        tracer.events.notify_all();
        self.processes[tracee.process].traced_threads -= 1;
        Some(tracee)
    }

    /// A thread of a stopped process waits in one way if it is traced, and in another if not.
    fn rejoin_stop(&mut self, id: ThreadId) {
        let thread = &mut self.threads[id];
        let process = &self.processes[thread.process];
        if process.job != Job::Running {
            thread.stopped = false;
            thread.interrupt();
            process.events.notify_all();
        }
    }

    /// `PTRACE_TRACEME`.
    fn invite_parent(&mut self, caller: ThreadId) -> Result<()> {
        let thread = self.threads.get(caller)?;
        let process = &self.processes[thread.process];
        let parent = self.threads.get(process.parent_thread).or(Err(Errno::EPERM))?;
        let (own, parents) = (&thread.traits.credentials, &parent.traits.credentials);
        if thread.traced || parent.process != process.parent {
            return Err(Errno::EPERM);
        }
        if !parents.capabilities.permitted.contains(own.capabilities.permitted) {
            parents.require(CAP_SYS_PTRACE)?;
        }
        let (tracer, privileged) = (parent.process, own.has(CAP_SYS_PTRACE));
        self.link(
            caller,
            Link { tracer, thread: parent.id, seized: false, privileged, options: 0 },
        );
        Ok(())
    }

    /// `PTRACE_ATTACH`, or with `seized` `PTRACE_SEIZE`.
    fn attach(&mut self, caller: ThreadId, tid: Pid, seized: bool, options: u32) -> Result<()> {
        self.handle_of(tid)?;
        let (own, target) =
            (self.threads.get(caller)?, self.threads.find(tid).or(Err(Errno::EPERM))?);
        let process = &self.processes[target.process];
        let allowed = self.may_inspect(own, Acting::AsItself, process, &target.traits.credentials);
        if !allowed || target.traced || target.process == own.process {
            return Err(Errno::EPERM);
        }
        let (id, pid) = (target.id, target.process);
        let privileged = own.traits.credentials.has(CAP_SYS_PTRACE);
        self.link(id, Link { tracer: own.process, thread: caller, seized, privileged, options });
        if !seized {
            self.send(pid, Some(id), Signal::STOP, &Signal::STOP.sent_by_kernel())?;
        }
        Ok(())
    }

    /// Traces the result of a `clone` by a traced thread, if its flags and the options say so.
    pub fn trace_child(&mut self, creator: ThreadId, child: ThreadId, flags: u64) {
        let link = self.tracee(self.threads[creator].tid).link;
        let has = |flag: u32| flags & u64::from(flag) != 0;
        let event = match flags as u32 & 0xff {
            _ if has(CLONE_VFORK) => PTRACE_EVENT_VFORK,
            signal if signal == Signal::CHILD.number() => PTRACE_EVENT_FORK,
            _ => PTRACE_EVENT_CLONE,
        };
        if !has(CLONE_PTRACE) && (has(CLONE_UNTRACED) || !link.wants(event)) {
            return;
        }
        self.link(child, link);
        let thread = &mut self.threads[child];
        thread.interrupt();
        if link.seized {
            let tid = thread.tid;
            self.tracee(tid).interrupted = true;
        } else {
            // Not sent, which would discard a `SIGCONT` that its process has pending.
            let info = Signal::STOP.sent_by(SI_USER as i32, Pid(0), 0);
            let _ = thread.pending.add(Signal::STOP, &info, u64::MAX);
            thread.publish_pending(&self.processes[thread.process].pending);
        }
    }

    /// Ends the tracing of a thread, live or dead.
    fn detach(&mut self, tid: Pid) {
        let Some(tracee) = self.unlink(tid) else { return };
        let Ok(id) = self.threads.find(tid).map(|thread| thread.id) else {
            return self.settle_death(tracee.process);
        };
        let thread = &mut self.threads[id];
        thread.traced = false;
        thread.persona.tracer.store(0, Relaxed);
        // A signal that the tracer never heard of is not lost with it.
        if let Some(signal) = tracee.stop.or(tracee.due).and_then(Stop::unreported_signal) {
            thread.injected = Some(signal);
        }
        tracee.resumed.notify_all();
        self.rejoin_stop(id);
    }

    /// Lets go of those whom an exiting thread traces.
    pub fn drop_tracees(&mut self, pid: Pid, tracer: ThreadId) {
        let all = self.processes[pid].tracees.iter().copied();
        for tid in all.filter(|tid| self.tracees[tid].link.thread == tracer).collect::<Vec<_>>() {
            let tracee = &self.tracees[&tid];
            if tracee.link.options & PTRACE_O_EXITKILL != 0 {
                self.signal_from_kernel(tracee.process, Signal::KILL);
            }
            self.detach(tid);
        }
    }

    /// `exec` has given the thread `old` its leader's id. The leader's end is never reported.
    pub fn renumber_tracee(&mut self, old: Pid, new: Pid) {
        self.unlink(new);
        if let Some(tracee) = self.tracees.remove(&old) {
            let tracer = &mut self.processes[tracee.link.tracer];
            tracer.tracees.remove(&old);
            tracer.tracees.insert(new);
            tracer.events.notify_all();
            self.tracees.insert(new, tracee);
        }
    }
}
