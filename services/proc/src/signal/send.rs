//! Making a signal pending, and choosing the thread that is to act on it.

use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{RLIMIT_SIGPENDING, SI_TIMER};
use tessera_interfaces::signals::{Action, SignalInfo};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, ThreadId};

use super::{Effect, STOPPING, Signal, UNCATCHABLE};
use crate::table::{INIT, Table};
use crate::task::{Process, Thread, Traits};
use crate::wait::Change;

impl Process {
    /// Process 1 gets only the signals that it handles.
    pub(super) fn effect(&self, signal: Signal) -> Effect {
        match self.dispositions.effect(signal) {
            Effect::Stop | Effect::Terminate if self.pid == INIT => Effect::Ignore,
            effect => effect,
        }
    }
}

impl Thread {
    /// The signals that it would act on now.
    fn receptive_to(&self) -> u64 {
        let stopped = if self.traced { self.registers.is_some() } else { self.stopped };
        if self.killed || stopped { 0 } else { !self.blocked() | self.awaited }
    }
}

impl Table {
    pub fn signal_from_kernel(&mut self, pid: Pid, signal: Signal) {
        // Only a real-time signal can be refused, and there is no sender to tell.
        let _ = self.send_to_process(pid, signal, &signal.sent_by_kernel());
    }

    pub fn send_to_process(&mut self, pid: Pid, signal: Signal, info: &SignalInfo) -> Result<()> {
        self.send(pid, None, signal, info)
    }

    /// Sends to the thread `only`, or else to the whole process. `info.signal` is `signal`.
    pub fn send(
        &mut self,
        pid: Pid,
        only: Option<ThreadId>,
        signal: Signal,
        info: &SignalInfo,
    ) -> Result<()> {
        let process = self.processes.get(pid)?;
        if process.ending.is_some() {
            if signal == Signal::KILL {
                self.abandon_dump(pid);
            }
            return Ok(());
        }
        let (effect, first) = (process.effect(signal), only.unwrap_or(process.threads[0]));
        match signal {
            Signal::KILL if effect == Effect::Terminate => {
                self.end_process(pid, Change::Killed(signal), None);
                return Ok(());
            }
            Signal::CONTINUE => {
                self.discard(pid, STOPPING);
                self.resume(pid);
            }
            _ if signal.is_in(STOPPING) => self.discard(pid, Signal::CONTINUE.bit()),
            _ => {}
        }
        // A blocked signal is kept, because its action may change before it is unblocked.
        let first = &self.threads[first];
        let watched = first.traced && signal != Signal::KILL;
        if effect == Effect::Ignore && !watched && !signal.is_in(first.blocked()) {
            return Ok(());
        }

        let (user, limit) = (
            first.traits.credentials.user.real,
            self.processes[pid].limits[RLIMIT_SIGPENDING].soft,
        );
        // A timer was counted when it was made.
        let counted = signal.is_real_time() && info.code != SI_TIMER;
        let limit = if counted && self.has_queued(user, limit) { 0 } else { u64::MAX };
        self.queued_at_most += 1;
        let process = &mut self.processes[pid];
        let pending = only.map_or(&mut process.pending, |id| &mut self.threads[id].pending);
        if !pending.add(signal, info, limit)? {
            return Ok(());
        }
        let candidates = if only.is_some() { only.as_slice() } else { &process.threads };
        // Published before any mask is read: see `Thread::blocked`.
        candidates.iter().for_each(|&id| self.threads[id].publish_pending(&process.pending));
        let mut candidates = candidates.iter().map(|&id| &self.threads[id]);
        match candidates.find(|thread| signal.is_in(thread.receptive_to())) {
            // Ending it from here also ends waits that only a kill can.
            Some(thread)
                if effect == Effect::Terminate
                    && !thread.traced
                    && !process.would_dump(signal)
                    && !signal.is_in(thread.blocked()) =>
            {
                self.end_process(pid, Change::Killed(signal), None);
            }
            Some(thread) => thread.interrupt(),
            None => {}
        }
        self.review_signal_watches(pid, signal.bit());
        Ok(())
    }

    /// How many signals wait for the threads and processes of a real user, or of all.
    pub fn count_queued(&self, user: Option<u32>) -> u64 {
        let of_threads = self.threads.iter().map(|thread| (&thread.traits, &thread.pending));
        let of_processes = self.processes.iter().map(|p| (self.traits_of(p), &p.pending));
        let owned = |traits: &Traits| user.is_none_or(|user| user == traits.credentials.user.real);
        of_threads
            .chain(of_processes)
            .filter(|(traits, _)| owned(traits))
            .map(|(_, p)| p.count())
            .sum()
    }

    /// Whether `user` has `limit` signals waiting. It seldom takes a count to tell.
    fn has_queued(&mut self, user: u32, limit: u64) -> bool {
        if self.queued_at_most >= limit {
            self.queued_at_most = self.count_queued(None);
        }
        self.queued_at_most >= limit && self.count_queued(Some(user)) >= limit
    }

    /// Finds threads for the process's pending signals, after one has blocked them or exited.
    pub fn hand_on_signals(&self, pid: Pid) {
        let process = &self.processes[pid];
        let mut homeless = process.pending.set();
        for thread in self.threads_of(process) {
            if homeless == 0 {
                break;
            }
            let taken = homeless & thread.receptive_to();
            if taken != 0 {
                thread.interrupt();
                homeless &= !taken;
            }
        }
    }

    fn discard(&mut self, pid: Pid, set: u64) {
        let process = &mut self.processes[pid];
        process.pending.discard(set);
        for &id in &process.threads {
            let thread = &mut self.threads[id];
            thread.pending.discard(set);
            thread.publish_pending(&process.pending);
        }
        self.review_signal_watches(pid, 0);
    }

    /// Returns the old action.
    pub fn set_action(&mut self, caller: ThreadId, signal: Signal, new: Action) -> Result<Action> {
        if signal.is_in(UNCATCHABLE) {
            return Err(Errno::EINVAL);
        }
        let pid = self.threads.get(caller)?.process;
        let dispositions = &mut self.processes[pid].dispositions;
        let old = dispositions.get(signal);
        dispositions.set(signal, new);
        if dispositions.effect(signal) == Effect::Ignore {
            self.discard(pid, signal.bit());
        }
        self.spread_dispositions(pid);
        Ok(old)
    }

    /// Passes a change on to the processes that share this one's handlers.
    pub(super) fn spread_dispositions(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        let Some(family) = process.shared_handlers else { return };
        let dispositions = process.dispositions.clone();
        for other in self.processes.iter_mut().filter(|p| p.shared_handlers == Some(family)) {
            other.dispositions = dispositions.clone();
        }
    }

    /// Sends the signal for a fault, which cannot be put off: the instruction would fault again.
    pub fn force(&mut self, caller: ThreadId, info: &SignalInfo, fatal: bool) -> Result<()> {
        let signal = Signal::new(info.signal)?;
        let thread = self.threads.get(caller)?;
        if thread.killed {
            return Ok(());
        }
        let pid = thread.process;
        let dispositions = &mut self.processes[pid].dispositions;
        if fatal || signal.is_in(thread.blocked() | dispositions.ignored()) {
            dispositions.reset(signal);
            thread.persona.blocked.fetch_and(!signal.bit(), SeqCst);
        }
        // Not even process 1 is immune to this.
        let tracer_decides = thread.traced && !fatal && pid != INIT;
        if dispositions.effect(signal) == Effect::Terminate && !tracer_decides {
            self.terminate(caller, signal, info);
            return Ok(());
        }
        self.send(pid, Some(caller), signal, info)
    }
}
