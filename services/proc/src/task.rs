//! What proc keeps for a thread and for a process.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use linux_raw_sys::general::CAP_SYS_RESOURCE;

use tessera_interfaces::Pid;
use tessera_interfaces::debugging::Registers;
use tessera_interfaces::process_info::Landmarks;
use tessera_interfaces::processes::{Persona, Usage};
use tessera_interfaces::signals::SignalInfo;
use tessera_runtime::account::Account;
use tessera_runtime::account::Charge;
use tessera_runtime::native::threads;
use tessera_runtime::sync::Condvar;
use tessera_runtime::{Instant, SpaceId, ThreadId};

use crate::control_groups::Membership;
use crate::credentials::Credentials;
use crate::dump::Dump;
use crate::limits::Limits;
use crate::memory::Adjustment;
use crate::signal::{Dispositions, Pending, Signal};
use crate::timers::Timers;
use crate::wait::Change;

/// What a new thread takes from its creator.
#[derive(Clone, Default)]
pub struct Traits {
    pub credentials: Arc<Credentials>,
    /// Padded with NUL bytes.
    pub name: [u8; 16],
    pub policy: tessera_interfaces::processes::Policy,
    /// The cores that it has been confined to.
    pub affinity: Option<u32>,
    pub no_new_privileges: bool,
    pub personality: u32,
    pub io_priority: u16,
    /// `PR_SET_TIMERSLACK`'s nanoseconds, or 0 for the default. No timer is ever put off.
    pub timer_slack: u64,
    /// `set_mempolicy`'s mode and flags.
    pub memory_policy: u32,
}

pub struct Thread {
    pub id: ThreadId,
    pub tid: Pid,
    pub serial: u64,
    pub process: Pid,
    /// Its index among that process's threads.
    pub place: usize,
    pub persona: &'static Persona,
    pub traits: Traits,
    pub pending: Pending,
    /// The set that it waits for in `sigtimedwait`.
    pub awaited: u64,
    /// It has joined its process's stop.
    pub stopped: bool,
    /// It must exit: its process is ending, or another of its threads is in `exec`.
    pub killed: bool,
    /// It has taken a real user id that had too many threads already.
    pub over_limit: bool,
    pub traced: bool,
    /// While it is stopped for its tracer.
    pub registers: Option<Box<Registers>>,
    /// A signal that its tracer has seen, and lets it have.
    pub injected: Option<SignalInfo>,
    /// For its stack and records.
    pub charge: Charge,
}

impl Thread {
    /// `SeqCst` pairs with the shim: either it sees a new signal, or proc sees its new mask.
    pub fn blocked(&self) -> u64 {
        self.persona.blocked.load(SeqCst) & !crate::signal::UNCATCHABLE
    }

    pub fn publish_pending(&self, shared: &Pending) {
        self.persona.pending.store(self.pending.set() | shared.set(), SeqCst);
    }

    pub fn publish_credentials(&self) {
        let Credentials { user, group, capabilities, .. } = &*self.traits.credentials;
        self.persona.capabilities.store(capabilities.effective.0, Relaxed);
        if let Some(account) = Account::at(self.id.0) {
            account.set_privileged(self.traits.credentials.has(CAP_SYS_RESOURCE));
        }
        for (fields, ids) in [(&self.persona.uids, user), (&self.persona.gids, group)] {
            fields.iter().zip(ids.to_array()).for_each(|(field, id)| field.store(id, Relaxed));
        }
    }

    /// Sends the thread through the shim to `Signals::next`.
    pub fn interrupt(&self) {
        // This fails only for a thread that has ended, and a thread leaves the table before that.
        let _ = threads::interrupt(self.id, self.killed);
    }

    pub fn kill(&mut self) {
        self.killed = true;
        self.stopped = false;
        self.interrupt();
    }
}

/// The program that a process runs.
#[derive(Default)]
pub struct Image {
    pub path: Vec<u8>,
    pub landmarks: Landmarks,
    /// The auxiliary vector that it started with.
    pub vector: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Job {
    #[default]
    Running,
    /// Some of its threads are yet to stop.
    Stopping(Signal),
    Stopped,
}

#[derive(Default)]
pub struct Process {
    pub pid: Pid,
    /// That of its first thread.
    pub serial: u64,
    /// Always a live process, except for process 1, which has none.
    pub parent: Pid,
    /// The thread of the parent's that made or inherited it.
    pub parent_thread: ThreadId,
    pub group: Pid,
    pub session: Pid,
    /// Oldest first, so the leader is first while it lives. A zombie has none.
    pub threads: Vec<ThreadId>,
    /// Those of the leader when it exited.
    pub last_traits: Option<Traits>,
    pub children: BTreeSet<Pid>,
    /// The children that have a `change`.
    pub changed_children: BTreeSet<Pid>,
    /// The threads that it traces, and how many of its own are traced, dead ones included.
    pub tracees: BTreeSet<Pid>,
    pub traced_threads: u32,
    /// What `wait` has yet to report of this process.
    pub change: Option<Change>,
    /// Its threads sleep here: for a child, for `SIGCONT`, or for each other's exit.
    pub events: Arc<Condvar>,

    /// 0 before its first program, and for a zombie.
    pub space: SpaceId,
    pub image: Arc<Image>,
    pub has_executed: bool,
    pub started: Instant,
    pub job: Job,
    /// The signal that last stopped it.
    pub stopped_by: Option<Signal>,
    /// How it ends, once that is decided.
    pub ending: Option<Change>,
    /// While it dumps core.
    pub dump: Option<Box<Dump>>,

    pub dispositions: Dispositions,
    /// Processes with the same number here keep the same dispositions.
    pub shared_handlers: Option<u64>,
    pub pending: Pending,
    pub exit_signal: Option<Signal>,
    pub parent_death_signal: Option<Signal>,
    pub subreaper: bool,
    pub dumpable: bool,
    /// `PR_SET_THP_DISABLE`. There are no huge pages either way.
    pub refuses_huge_pages: bool,
    pub oom_adjustment: Adjustment,

    pub membership: Membership,
    pub limits: Limits,
    pub timers: Timers,
    /// Of its threads that have exited, and of the children that it has reaped.
    pub past_usage: Usage,
    pub children_usage: Usage,
}

impl Process {
    pub fn is_zombie(&self) -> bool {
        self.threads.is_empty()
    }
}
