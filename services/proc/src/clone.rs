//! New threads and processes.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::general::{
    CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN, CAP_SYS_RESOURCE, CLONE_CLEAR_SIGHAND,
    CLONE_INTO_CGROUP, CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID,
    CLONE_NEWUSER, CLONE_NEWUTS, CLONE_PARENT, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM, RLIMIT_NPROC,
};
use tessera_interfaces::processes::{Persona, max_processes, max_threads};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, SpaceId, ThreadId, time};

use crate::scheduling;
use crate::signal::{Pending, Signal};
use crate::table::{INIT, Table};
use crate::task::{Job, Process, Thread, Traits};

/// There are no namespaces, and a child always starts in its parent's control group.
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
    let valid = flags & UNSUPPORTED == 0
        && (!has(CLONE_THREAD) || has(CLONE_SIGHAND))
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
        chosen: Pid,
    ) -> Result<Pid> {
        let tid = self.copy_thread(caller, flags, recruit, space, chosen)?;
        if self.threads[caller].traced {
            self.trace_child(caller, recruit.id, flags);
            if self.process_of(recruit.id)?.job != Job::Running {
                self.threads[recruit.id].interrupt();
            }
        }
        Ok(tid)
    }

    fn copy_thread(
        &mut self,
        caller: ThreadId,
        flags: u64,
        recruit: Recruit,
        space: SpaceId,
        chosen: Pid,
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
        // A tracer can let a thread run on while its process is stopped.
        if creator.killed || process.job != Job::Running && !creator.stopped {
            return Err(Errno::EINTR);
        }
        self.check_limits(creator, same_process)?;
        if chosen != Pid(0) {
            let credentials = &creator.traits.credentials;
            credentials.require(CAP_CHECKPOINT_RESTORE).or(credentials.require(CAP_SYS_ADMIN))?;
            if !self.is_free(chosen) {
                return Err(Errno::EEXIST);
            }
        }
        let mut traits = creator.traits.clone();
        scheduling::bequeath(&mut traits, recruit.id)?;

        let (pid, blocked) = (process.pid, creator.blocked());
        self.hierarchy.admit_task(process.membership.group)?;
        let tid = if chosen == Pid(0) { self.allocate_pid()? } else { chosen };
        if same_process {
            self.add_thread(recruit, tid, pid, traits, blocked);
            return Ok(tid);
        }
        let shared_handlers = (flags & u64::from(CLONE_SIGHAND) != 0).then(|| {
            self.last_serial += 1;
            *self.processes[pid].shared_handlers.get_or_insert(self.last_serial)
        });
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
            shared_handlers,
            dumpable: original.dumpable,
            refuses_huge_pages: original.refuses_huge_pages,
            oom_adjustment: original.oom_adjustment,
            membership: original.membership.offspring(),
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

    pub fn admit_clone(&mut self, caller: ThreadId, same_process: bool) -> Result<()> {
        let creator = self.threads.get(caller)?;
        self.check_limits(creator, same_process)?;
        self.hierarchy.admit_task(self.processes[creator.process].membership.group)
    }

    #[inline]
    fn check_limits(&self, creator: &Thread, same_process: bool) -> Result<()> {
        let credentials = &creator.traits.credentials;
        let exempt = credentials.has(CAP_SYS_RESOURCE) || credentials.has(CAP_SYS_ADMIN);
        let is_allowed = self.has_room(same_process, exempt)
            && (exempt || !self.exceeds_thread_limit(creator, 1));
        if is_allowed { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    /// Whether the system's limits allow another thread, or another process. The last eighth of each
    /// is for the `privileged`.
    fn has_room(&self, same_process: bool, privileged: bool) -> bool {
        let allows = |count, most| count < if privileged { most } else { most - most / 8 };
        allows(self.threads.iter().len(), max_threads())
            && (same_process || allows(self.processes.iter().len(), max_processes()))
    }

    fn check_unknown(&self, recruit: Recruit) -> Result<()> {
        if self.threads.get(recruit.id).is_ok() { Err(Errno::EINVAL) } else { Ok(()) }
    }

    /// Whether the thread's real user is over `RLIMIT_NPROC`, given `more` threads. Zombies count.
    pub fn exceeds_thread_limit(&self, thread: &Thread, more: usize) -> bool {
        let user = thread.traits.credentials.user.real;
        let limit = self.processes[thread.process].limits[RLIMIT_NPROC].soft;
        // A user cannot have more than the system has, so the count is seldom needed.
        let most = self.threads.iter().len() + self.processes.iter().len();
        if user == 0 || (most + more) as u64 <= limit {
            return false;
        }
        let dead = self.processes.iter().filter_map(|process| process.last_traits.as_ref());
        let all = self.threads.iter().map(|thread| &thread.traits).chain(dead);
        (all.filter(|traits| traits.credentials.user.real == user).count() + more) as u64 > limit
    }

    fn add_process(&mut self, mut process: Box<Process>) {
        process.started = time::now();
        self.hierarchy.enrol(&mut process);
        self.groups.join(process.pid, process.group, process.session);
        if let Ok(parent) = self.processes.get_mut(process.parent) {
            parent.children.insert(process.pid);
        }
        self.processes.insert(process);
    }

    fn add_thread(&mut self, recruit: Recruit, tid: Pid, pid: Pid, traits: Traits, blocked: u64) {
        let Recruit { id, persona } = recruit;
        let process = &mut self.processes[pid];
        self.last_serial += 1;
        if tid == pid {
            process.serial = self.last_serial;
        }
        persona.pid.store(pid.0, Relaxed);
        persona.tid.store(tid.0, Relaxed);
        persona.peak_resident.store(0, Relaxed);
        persona.tracer.store(0, Relaxed);
        persona.has_secrets.store(0, Relaxed);
        persona.parent.store(process.parent.0, Relaxed);
        process.limits.publish(persona);
        persona.blocked.store(blocked, SeqCst);
        let thread = Thread {
            id,
            tid,
            serial: self.last_serial,
            process: pid,
            place: process.threads.len(),
            persona,
            traits,
            pending: Pending::default(),
            awaited: 0,
            stopped: false,
            killed: false,
            over_limit: false,
            traced: false,
            registers: None,
            injected: None,
            charge: process.take_on(id),
        };
        thread.publish_credentials();
        thread.publish_pending(&process.pending);
        process.threads.push(id);
        self.hierarchy.count_tasks(process);
        self.hierarchy.submit(process.membership.group, id);
        self.threads.insert(thread);
        self.threads_started += 1;
    }
}
