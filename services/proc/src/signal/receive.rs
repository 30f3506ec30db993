//! A thread takes its signals.

use linux_raw_sys::general::SA_RESETHAND;
use tessera_interfaces::Result;
use tessera_interfaces::signals::{Delivery, Next, SignalInfo};
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Instant, ThreadId, Wait, thread, time};

use super::{Effect, Signal, UNCATCHABLE};
use crate::Proc;
use crate::table::Table;
use crate::task::Job;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Go(Next),
    /// Sleep until the process changes, and ask again.
    Stay,
}

impl Table {
    /// The thread's own signals come before its process's.
    fn dequeue(&mut self, id: ThreadId, wanted: u64) -> Option<(Signal, SignalInfo)> {
        let thread = &mut self.threads[id];
        let process = &mut self.processes[thread.process];
        let (signal, mut info) = if let Some(taken) = thread.pending.take(wanted) {
            thread.publish_pending(&process.pending);
            taken
        } else {
            let taken = process.pending.take(wanted)?;
            process
                .threads
                .iter()
                .for_each(|&id| self.threads[id].publish_pending(&process.pending));
            taken
        };
        self.signal_taken(self.threads[id].process, signal, &mut info);
        Some((signal, info))
    }

    pub fn step(&mut self, caller: ThreadId, delivery: &mut Delivery) -> Result<Step> {
        loop {
            let thread = self.threads.get_mut(caller)?;
            let pid = thread.process;
            if thread.killed {
                let dumps = self.processes[pid].dump.is_some();
                return Ok(Step::Go(if dumps { Next::Dump } else { Next::Exit }));
            }
            let (traced, unblocked) = (thread.traced, !thread.blocked() | UNCATCHABLE);
            let (signal, info) = if let Some(info) = thread.injected.take() {
                let signal = Signal::new(info.signal)?;
                if !signal.is_in(unblocked) {
                    // Nobody could be told of a full queue.
                    let _ = self.send(pid, Some(caller), signal, &info);
                    continue;
                }
                (signal, info)
            } else {
                // A traced thread joins a stop once, and after that its tracer says when it runs.
                let joins = self.processes[pid].job != Job::Running && !(traced && thread.stopped);
                if joins {
                    thread.stopped = true;
                    self.complete_stop(pid);
                }
                if traced && self.trap_for_job(caller, joins) {
                    return Ok(Step::Go(Next::Trap));
                } else if joins {
                    return Ok(Step::Stay);
                }
                let Some((signal, info)) = self.dequeue(caller, unblocked) else {
                    // A false bit in its persona would have it ask for ever.
                    self.threads[caller].publish_pending(&self.processes[pid].pending);
                    self.hand_on_signals(pid);
                    return Ok(Step::Go(Next::Nothing));
                };
                if traced && signal != Signal::KILL {
                    self.trap_for_signal(caller, info);
                    return Ok(Step::Go(Next::Trap));
                }
                (signal, info)
            };
            let process = &mut self.processes[pid];
            match process.effect(signal) {
                Effect::Ignore => {}
                Effect::Stop => self.begin_stop(pid, caller, signal),
                Effect::Terminate => self.terminate(caller, signal, &info),
                Effect::Handle => {
                    *delivery = Delivery { info, action: process.dispositions.get(signal) };
                    if delivery.action.flags & u64::from(SA_RESETHAND) != 0 {
                        process.dispositions.reset(signal);
                        self.spread_dispositions(pid);
                    }
                    return Ok(Step::Go(Next::Handle));
                }
            }
        }
    }
}

impl Proc {
    pub(crate) fn next_signal(&self, caller: ThreadId, delivery: &mut Delivery) -> Result<Next> {
        let mut table = self.table.lock();
        loop {
            if table.hierarchy.has_quotas() {
                self.await_quota(&mut table, caller);
            }
            let step = table.step(caller, delivery)?;
            self.review_timers(&table);
            if let Step::Go(next) = step {
                return Ok(next);
            }
            let events = table.process_of(caller)?.events.clone();
            // A kill that ends this wait shows in the next step.
            let _ = events.wait(&mut table, Wait::Killable, Instant::NEVER);
        }
    }

    pub(crate) fn await_signal(
        &self,
        caller: ThreadId,
        set: u64,
        deadline: Instant,
    ) -> Result<SignalInfo> {
        let set = set & !UNCATCHABLE;
        let mut table = self.table.lock();
        table.threads.get(caller)?;
        let mut failure = Errno::EAGAIN;
        let mut taken = table.dequeue(caller, set);
        if taken.is_none() && deadline > time::now() {
            // A sender interrupts a thread that awaits its signal, blocked or not.
            table.threads[caller].awaited = set;
            let sleep = || thread::sleep_until(Wait::Interruptible, deadline);
            failure = MutexGuard::unlocked(&mut table, sleep).err().unwrap_or(failure);
            table.threads[caller].awaited = 0;
            taken = table.dequeue(caller, set);
        }
        self.review_timers(&table);
        taken.map(|(_, info)| info).ok_or(failure)
    }
}
