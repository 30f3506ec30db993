//! New threads and processes.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::general::{
    CAP_SYS_ADMIN, CAP_SYS_RESOURCE, CLONE_CLEAR_SIGHAND, CLONE_INTO_CGROUP, CLONE_NEWCGROUP,
    CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS,
    CLONE_PARENT, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM, RLIMIT_NPROC,
};
use tessera_interfaces::processes::Persona;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, SpaceId, ThreadId, time};

use crate::scheduling;
use crate::signal::{Pending, Signal};
use crate::table::{INIT, Table};
use crate::task::{Job, Process, Thread, Traits};

/// Refused, as by a Linux that is built without namespaces and control groups.
const UNSUPPORTED: u64 = CLONE_INTO_CGROUP
    | (CLONE_NEWNS
        | CLONE_NEWCGROUP
        | CLONE_NEWUTS
        | CLONE_NEWIPC
        | CLONE_NEWUSER
        | CLONE_NEWPID
        | CLONE_NEWNET) as u64;

/// A thread of the core's that is to become one of a process's.
#[derive(Clone, Copy)]
pub struct Recruit {
    pub id: ThreadId,
    pub persona: &'static Persona,
}

fn check_flags(flags: u64) -> Result<()> {
    let has = |flag: u32| flags & u64::from(flag) != 0;
    // Only the threads of one process share handlers.
    let valid = flags & UNSUPPORTED == 0
        && has(CLONE_THREAD) == has(CLONE_SIGHAND)
        && (!has(CLONE_SIGHAND) || has(CLONE_VM) && flags & CLONE_CLEAR_SIGHAND == 0);
    if valid { Ok(()) } else { Err(Errno::EINVAL) }
}

impl Table {
    pub fn adopt(&mut self, recruit: Recruit) -> Result<Pid> {
        self.check_unknown(recruit)?;
        let mut process =
            Box::new(Process { pid: INIT, exit_signal: Some(Signal::CHILD), ..Process::default() });
        // Process 1 starts in group 0 and session 0, as on Linux, so it can call `setsid`.
        if let Ok(init) = self.processes.get(INIT) {
            if init.space == SpaceId(0) {
                return Err(Errno::EAGAIN);
            }
            (process.parent, process.parent_thread) = (INIT, init.threads[0]);
            process.pid = self.allocate_pid()?;
            (process.group, process.session) = (process.pid, process.pid);
        }
        let pid = process.pid;
        self.add_process(process);
        self.add_thread(recruit, pid, pid, Traits::default(), 0);
        Ok(pid)
    }

    pub fn clone_thread(
        &mut self,
        caller: ThreadId,
        flags: u64,
        recruit: Recruit,
        space: SpaceId,
    ) -> Result<Pid> {
        check_flags(flags)?;
        self.check_unknown(recruit)?;
        let creator = self.threads.get(caller)?;
        let process = &self.processes[creator.process];
        let same_process = flags & u64::from(CLONE_THREAD) != 0;
        let sibling = flags & u64::from(CLONE_PARENT) != 0;
        if sibling && process.pid == INIT || process.space == SpaceId(0) || space == SpaceId(0) {
            return Err(Errno::EINVAL);
        }
        if creator.killed || process.job != Job::Running {
            return Err(Errno::EINTR);
        }
        self.check_thread_limit(creator, process.limits[RLIMIT_NPROC].soft)?;
        let mut traits = creator.traits.clone();
        scheduling::bequeath(&mut traits, recruit.id)?;

        let (pid, blocked) = (process.pid, creator.blocked());
        let tid = self.allocate_pid()?;
        if same_process {
            self.add_thread(recruit, tid, pid, traits, blocked);
            return Ok(tid);
        }
        let original = &self.processes[pid];
        let (parent, parent_thread, exit_signal) = if sibling {
            (original.parent, original.parent_thread, original.exit_signal)
        } else {
            (pid, caller, Signal::new(flags as u32 & 0xff).ok())
        };
        let mut child = Box::new(Process {
            pid: tid,
            parent,
            parent_thread,
            exit_signal,
            space,
            group: original.group,
            session: original.session,
            image: original.image.clone(),
            dispositions: original.dispositions.clone(),
            dumpable: original.dumpable,
            limits: original.limits.clone(),
            ..Process::default()
        });
        if flags & CLONE_CLEAR_SIGHAND != 0 {
            child.dispositions.forget_handlers();
        }
        self.add_process(child);
        self.add_thread(recruit, tid, tid, traits, blocked);
        self.watch_cpu_limit(tid);
        Ok(tid)
    }

    fn check_unknown(&self, recruit: Recruit) -> Result<()> {
        if self.threads.get(recruit.id).is_ok() { Err(Errno::EINVAL) } else { Ok(()) }
    }

    fn check_thread_limit(&self, creator: &Thread, limit: u64) -> Result<()> {
        let credentials = &creator.traits.credentials;
        let user = credentials.user;
        // A user cannot have more threads than the system has, so the count is seldom needed.
        let exempt =
            user.real == 0 || credentials.has(CAP_SYS_RESOURCE) || credentials.has(CAP_SYS_ADMIN);
        if exempt || (self.threads.iter().len() as u64) < limit {
            return Ok(());
        }
        let owned = self.threads.iter().filter(|t| t.traits.credentials.user.real == user.real);
        if (owned.count() as u64) < limit { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn add_process(&mut self, mut process: Box<Process>) {
        process.started = time::now();
        self.groups.join(process.pid, process.group, process.session);
        if let Ok(parent) = self.processes.get_mut(process.parent) {
            parent.children.insert(process.pid);
        }
        self.processes.insert(process);
    }

    fn add_thread(&mut self, recruit: Recruit, tid: Pid, pid: Pid, traits: Traits, blocked: u64) {
        let Recruit { id, persona } = recruit;
        let process = &mut self.processes[pid];
        persona.pid.store(pid.0, Relaxed);
        persona.tid.store(tid.0, Relaxed);
        persona.parent.store(process.parent.0, Relaxed);
        process.limits.publish(persona);
        persona.blocked.store(blocked, SeqCst);
        let thread = Thread {
            id,
            tid,
            process: pid,
            persona,
            traits,
            pending: Pending::default(),
            awaited: 0,
            stopped: false,
            killed: false,
        };
        thread.publish_credentials();
        thread.publish_pending(&process.pending);
        process.threads.push(id);
        self.threads.insert(thread);
    }
}
