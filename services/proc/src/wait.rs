//! Children's changes of state, and waiting for them.

use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, CLD_CONTINUED, CLD_DUMPED, CLD_EXITED, CLD_KILLED, CLD_STOPPED,
    CLD_TRAPPED, P_ALL, P_PGID, P_PID, P_PIDFD, WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WSTOPPED,
};
use tessera_interfaces::process_handles::Handle;
use tessera_interfaces::processes::{Usage, Waited};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, ThreadId, Wait};

use crate::signal::Signal;
use crate::table::Table;
use crate::task::Process;
use crate::{Proc, usage};

const EVENTS: u32 = WEXITED | WSTOPPED | WCONTINUED;
const OPTIONS: u32 = EVENTS | WNOHANG | WNOWAIT | __WALL | __WCLONE | __WNOTHREAD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Exited(u8),
    Killed(Signal),
    /// Killed, and a core file was written.
    Dumped(Signal),
    Stopped(Signal),
    Continued,
    /// For its tracer, by a signal with any event in the byte above.
    Trapped(u32),
}

impl Change {
    /// As `wait4` gives it.
    pub fn status(self) -> u32 {
        match self {
            Self::Exited(code) => u32::from(code) << 8,
            Self::Killed(signal) => signal.number(),
            Self::Dumped(signal) => signal.number() | 0x80,
            Self::Stopped(signal) => signal.number() << 8 | 0x7f,
            Self::Continued => 0xffff,
            Self::Trapped(status) => status << 8 | 0x7f,
        }
    }

    /// `si_code` and `si_status`.
    fn cause(self) -> (u32, u32) {
        match self {
            Self::Exited(code) => (CLD_EXITED, code.into()),
            Self::Killed(signal) => (CLD_KILLED, signal.number()),
            Self::Dumped(signal) => (CLD_DUMPED, signal.number()),
            Self::Stopped(signal) => (CLD_STOPPED, signal.number()),
            Self::Continued => (CLD_CONTINUED, Signal::CONTINUE.number()),
            Self::Trapped(status) => (CLD_TRAPPED, status),
        }
    }

    /// The option that asks for it.
    fn option(self) -> u32 {
        match self {
            Self::Exited(_) | Self::Killed(_) | Self::Dumped(_) => WEXITED,
            Self::Stopped(_) | Self::Trapped(_) => WSTOPPED,
            Self::Continued => WCONTINUED,
        }
    }

    pub fn is_end(self) -> bool {
        self.option() == WEXITED
    }
}

#[derive(Clone, Copy)]
enum Selector {
    Any,
    Process(Pid),
    Group(Pid),
}

/// What one call waits for.
pub struct Query {
    caller: ThreadId,
    selector: Selector,
    options: u32,
}

impl Query {
    pub fn has(&self, option: u32) -> bool {
        self.options & option != 0
    }

    /// Whether it is for `id` in `group`, a child or tracee of the thread `owner`.
    pub fn selects(&self, id: Pid, group: Pid, owner: ThreadId) -> bool {
        let selected = match self.selector {
            Selector::Any => true,
            Selector::Process(wanted) => id == wanted,
            Selector::Group(wanted) => group == wanted,
        };
        selected && (!self.has(__WNOTHREAD) || owner == self.caller)
    }

    fn covers(&self, child: &Process) -> bool {
        self.selects(child.pid, child.group, child.parent_thread)
            && (self.has(__WALL)
                || self.has(__WCLONE) == (child.exit_signal != Some(Signal::CHILD)))
            && (self.has(WEXITED) || !child.is_zombie())
    }

    fn wants(&self, child: &Process) -> Option<Change> {
        child.change.filter(|change| self.options & change.option() != 0 && self.covers(child))
    }
}

impl Table {
    /// Sets what `wait` will report of a process, and wakes those who wait.
    pub fn set_change(&mut self, pid: Pid, change: Option<Change>) {
        let process = &mut self.processes[pid];
        if process.change.is_none() && change.is_none() {
            return;
        }
        process.change = change;
        let parent = process.parent;
        let Ok(parent) = self.processes.get_mut(parent) else { return };
        if change.is_some() {
            parent.changed_children.insert(pid);
            parent.events.notify_all();
        } else {
            parent.changed_children.remove(&pid);
        }
    }

    fn describe(&self, child: &Process, id: Pid, signal: Signal, change: Change) -> SignalInfo {
        let (code, status) = change.cause();
        let uid = self.traits_of(child).credentials.user.real;
        let mut info = signal.sent_by(code as i32, id, uid);
        info.fields[1] = status.into();
        info
    }

    pub fn signal_parent(&mut self, pid: Pid, signal: Signal, change: Change) {
        self.signal_change(self.processes[pid].parent, pid, pid, signal, change);
    }

    /// Tells the process `to` of a change in the thread `id` of the process `pid`.
    pub fn signal_change(&mut self, to: Pid, pid: Pid, id: Pid, signal: Signal, change: Change) {
        let child = &self.processes[pid];
        let mut info = self.describe(child, id, signal, change);
        let used = self.usage_of(child);
        info.fields[2] = (used.cpu_time - used.system_time) / usage::TICK_NANOS;
        info.fields[3] = used.system_time / usage::TICK_NANOS;
        // Only a real-time signal can be refused, and a dying child has nobody to tell.
        let _ = self.send_to_process(to, signal, &info);
    }

    pub fn query(&self, caller: ThreadId, kind: u32, id: i64, options: u32) -> Result<Query> {
        if options & !OPTIONS != 0 || options & EVENTS == 0 {
            return Err(Errno::EINVAL);
        }
        let selector = match (kind, id) {
            (P_ALL, _) => Selector::Any,
            (P_PID, 1..) => Selector::Process(Pid(id as u32)),
            (P_PIDFD, _) => {
                Selector::Process(self.resolve(Handle(id as u64)).or(Err(Errno::ECHILD))?)
            }
            (P_PGID, 0) => Selector::Group(self.process_of(caller)?.group),
            (P_PGID, 1..) => Selector::Group(Pid(id as u32)),
            _ => return Err(Errno::EINVAL),
        };
        Ok(Query { caller, selector, options })
    }

    /// Takes one change, if there is one. `ECHILD` if none can come.
    pub fn collect(&mut self, query: &Query) -> Result<Option<Waited>> {
        let waiter = self.threads.get(query.caller)?.process;
        if let Some(waited) = self.collect_tracee(waiter, query) {
            return Ok(Some(waited));
        }
        let parent = &self.processes[waiter];
        let range = match query.selector {
            Selector::Process(pid) => pid..=pid,
            _ => Pid(0)..=Pid(u32::MAX),
        };
        let process = |&pid| &self.processes[pid];
        // A tracer has heard of its own child's stop already.
        let is_repeat = |child: &&Process| {
            matches!(child.change, Some(Change::Stopped(_))) && parent.tracees.contains(&child.pid)
        };
        let changed = parent.changed_children.range(range.clone()).map(process);
        let found = changed.filter(|c| !is_repeat(c)).find_map(|c| Some((c, query.wants(c)?)));
        let Some((child, change)) = found else {
            let any = parent.children.range(range).map(process).any(|child| query.covers(child))
                || self.awaited_tracees(waiter, query).next().is_some();
            return if any { Ok(None) } else { Err(Errno::ECHILD) };
        };

        let waited = self.waited(child, child.pid, change);
        match child.is_zombie() {
            _ if query.has(WNOWAIT) => {}
            true => self.reap(waited.pid, waited.usage),
            false => self.set_change(waited.pid, None),
        }
        Ok(Some(waited))
    }

    /// The report of a change in the thread `id` of `process`.
    pub fn waited(&self, process: &Process, id: Pid, change: Change) -> Waited {
        let mut usage = self.usage_of(process);
        usage::add(&mut usage, process.children_usage);
        let info = self.describe(process, id, Signal::CHILD, change);
        Waited { info, usage, status: change.status(), pid: id }
    }

    /// Forgets a zombie, and charges what it used to its parent.
    pub fn reap(&mut self, pid: Pid, used: Usage) {
        let parent = self.processes[pid].parent;
        usage::add(&mut self.processes[parent].children_usage, used);
        self.release(pid);
    }
}

impl Proc {
    pub(crate) fn wait_for_child(
        &self,
        caller: ThreadId,
        kind: u32,
        id: i64,
        options: u32,
    ) -> Result<Waited> {
        let mut table = self.table.lock();
        let query = table.query(caller, kind, id, options)?;
        let mut woken = Ok(());
        loop {
            if let Some(waited) = table.collect(&query)? {
                return Ok(waited);
            }
            if options & WNOHANG != 0 {
                return Ok(Waited::default());
            }
            // Only now: a child's own `SIGCHLD` must not hide it.
            woken?;
            let events = table.process_of(caller)?.events.clone();
            woken = events.wait(&mut table, Wait::Interruptible, Instant::NEVER);
        }
    }
}
