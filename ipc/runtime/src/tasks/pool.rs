//! A domain's user threads. Each is in one place: the free list, the ring of ready ones, the set of parked
//! ones, or with the one vTask that has taken it from there.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use tessera_abi::layout::MAX_CPUS;
use tessera_abi::{Errno, Instant, ThreadId};
use tessera_ring::{Consumer, Ring};

use super::user::{Body, UserThread};
use crate::channel::Client;
use crate::park::Until;
use crate::sync::Mutex;
use crate::{arch, thread, time};

pub const MAX_USER_THREADS: usize = 1024;
const SLOTS: usize = 2 * MAX_USER_THREADS;
const QUEUES: usize = tessera_ring::ends_for(MAX_CPUS);

pub type Ready = Consumer<'static, SLOTS, QUEUES>;

pub static POOL: Pool = Pool {
    stacks: [const { AtomicU64::new(0) }; _],
    free: Mutex::new((Vec::new(), 0)),
    ready: Ring::new(),
    parked: [const { AtomicU64::new(0) }; _],
    cores: AtomicU32::new(0),
    vtasks: [const { AtomicU32::new(0) }; _],
    asleep: AtomicU32::new(0),
    pokes: AtomicU32::new(0),
};

pub struct Pool {
    stacks: [AtomicU64; MAX_USER_THREADS],
    /// The indices whose stacks have no thread, and how many have stacks.
    free: Mutex<(Vec<u16>, usize)>,
    ready: Ring<SLOTS, QUEUES>,
    parked: [AtomicU64; MAX_USER_THREADS / 64],
    /// A mask of the cores that have vTasks, each one's thread, and a mask of those that may be asleep.
    cores: AtomicU32,
    vtasks: [AtomicU32; MAX_CPUS],
    pub asleep: AtomicU32,
    pub pokes: AtomicU32,
}

/// What a look at the parked threads has found.
pub struct Survey {
    pub is_any_ready: bool,
    pub deadline: Instant,
    /// The channel with the most requests that its server has yet to take, and how many those are.
    pub backlog: Option<(&'static Client, u32)>,
}

impl Pool {
    pub fn cores(&self) -> u32 {
        self.cores.load(Relaxed)
    }

    /// Has `start` make a vTask for a core, unless it has one.
    pub fn add_core(
        &self,
        core: usize,
        start: impl FnOnce() -> Result<ThreadId, Errno>,
    ) -> Result<(), Errno> {
        if self.cores.fetch_or(1 << core, Relaxed) & 1 << core == 0 {
            start().inspect_err(|_| _ = self.cores.fetch_and(!(1 << core), Relaxed))?;
        }
        let ends = tessera_ring::ends_for(self.cores().count_ones() as usize);
        self.ready.set_tails(ends);
        self.ready.set_heads(ends);
        Ok(())
    }

    /// The first thing that a vTask does.
    pub fn enrol(&'static self, core: usize) -> Ready {
        self.vtasks[core % MAX_CPUS].store(thread::current().0, Release);
        self.ready.consumer(core)
    }

    pub fn spawn(&self, body: Body) -> Result<(), Errno> {
        let mut free = self.free.lock();
        let (indices, count) = &mut *free;
        if indices.is_empty() {
            let place = self.stacks.get(*count).ok_or(Errno::EAGAIN)?;
            // So that freeing one never allocates.
            indices.try_reserve(*count + 1).map_err(|_| Errno::ENOMEM)?;
            place.store(UserThread::allocate()?.0, Relaxed);
            indices.push(*count as u16);
            *count += 1;
        }
        let index = indices.pop().ok_or(Errno::EAGAIN)?.into();
        drop(free);
        // SAFETY: it was in the free list.
        unsafe { self.thread(index).prepare(body) };
        self.make_ready(index);
        self.poke();
        Ok(())
    }

    fn thread(&self, index: usize) -> UserThread {
        UserThread(self.stacks[index % MAX_USER_THREADS].load(Relaxed))
    }

    fn make_ready(&self, index: usize) {
        self.ready.push(arch::stack_number(), index).expect("the ring is the pool's own");
    }

    /// Wakes a vTask, if any sleeps.
    pub fn poke(&self) {
        self.pokes.fetch_add(1, SeqCst);
        fence(SeqCst);
        let first = self.asleep.fetch_update(SeqCst, SeqCst, |all| Some(all & all.checked_sub(1)?));
        if let Ok(all) = first {
            let vtask = &self.vtasks[all.trailing_zeros() as usize % MAX_CPUS];
            thread::notify(ThreadId(vtask.load(Acquire)));
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Gives the next ready thread a turn. Returns whether there was one.
    pub fn run_one(&self, ready: &mut Ready) -> bool {
        let Some(index) = ready.pop().expect("the ring is the pool's own") else { return false };
        if self.asleep.load(Relaxed) != 0 && self.has_ready() {
            self.poke();
        }
        let thread = self.thread(index);
        // SAFETY: it was in the ring, and is in no other place until the end of this.
        let wait = unsafe {
            thread.run();
            thread.wait()
        };
        match wait {
            None => self.free.lock().0.push(index as u16),
            Some((Until::Turn, _)) => self.make_ready(index),
            Some(_) => _ = self.parked[index / 64].fetch_or(1 << (index % 64), SeqCst),
        }
        true
    }

    /// Makes ready the parked threads whose waits have ended. A `watcher` is notified of any later reply.
    pub fn survey(&self, watcher: Option<ThreadId>) -> Survey {
        let mut found = Survey { is_any_ready: false, deadline: Instant::NEVER, backlog: None };
        let (mut backlogs, mut now) = ([0; tessera_abi::layout::MAX_CHANNELS], None);
        for (word, first) in self.parked.iter().zip((0..).step_by(64)) {
            // They are taken out meanwhile, or one could run and free what it waits for.
            let mut kept = if word.load(SeqCst) == 0 { 0 } else { word.swap(0, SeqCst) };
            let mut left = kept;
            while left != 0 {
                let bit = left.trailing_zeros() as usize;
                left &= left - 1;
                // SAFETY: it is in no other place until it is made ready or put back.
                let Some((until, deadline)) = (unsafe { self.thread(first + bit).wait() }) else {
                    continue;
                };
                let has_come = match *until {
                    Until::Turn => true,
                    Until::Deadline => false,
                    Until::Change(word, value) => word.load(SeqCst) != value,
                    Until::Reply(pending) => {
                        watcher.into_iter().for_each(|watcher| pending.watch(watcher));
                        backlogs[pending.client.index()] += u32::from(pending.is_queued());
                        pending.is_over()
                    }
                };
                if has_come || deadline <= *now.get_or_insert_with(time::now) {
                    (kept, found.is_any_ready) = (kept & !(1 << bit), true);
                    self.make_ready(first + bit);
                } else {
                    found.deadline = found.deadline.min(deadline);
                }
            }
            if kept != 0 {
                word.fetch_or(kept, SeqCst);
            }
        }
        let counted = Client::all().map(|client| (client, backlogs[client.index()]));
        found.backlog = counted.filter(|it| it.1 != 0).max_by_key(|it| it.1);
        found
    }
}
