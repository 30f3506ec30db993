//! A vTask: it runs user threads, and when there are none polls, lends itself to a server, or sleeps.

use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_abi::call::Op;
use tessera_abi::{Errno, Instant, Wait};

use super::pool::POOL;
use crate::channel::{Client, Lender};
use crate::native::simple;
use crate::park::{self, Scheduler};
use crate::thread::{self, Pulse};
use crate::{arch, info, time};

/// Ready threads have so many turns before the parked ones are looked at.
const TURNS: u32 = 8;
/// The nanoseconds for which an idle one polls.
const POLL_TIME: u64 = 50_000;

static SCHEDULER: Scheduler = Scheduler { park: super::user::park, poke: || POOL.poke() };
/// How many are not residents of a server. The last of them never leaves to be one.
static AT_HOME: AtomicU32 = AtomicU32::new(0);

pub fn start(priority: u8, cores: u32) -> Result<(), Errno> {
    let mut chosen = (0..info().cpus as usize).filter(|core| cores & 1 << core != 0).peekable();
    chosen.peek().ok_or(Errno::EINVAL)?;
    park::install(&SCHEDULER);
    chosen.try_for_each(|core| POOL.add_core(core, || thread::spawn(priority, move || run(core))))
}

fn run(core: usize) {
    // It fails only if the domain has given that core to a thread of its own making.
    let _ = simple(Op::BindCore, [core as u64]);
    AT_HOME.fetch_add(1, Relaxed);
    let (mut ready, mut pulse) = (POOL.enrol(core), Pulse::new());
    // Since when it has had nothing to do, and how much of that its channel has been told of.
    let mut idle: Option<(Instant, Instant)> = None;
    loop {
        pulse.beat();
        let has_run = (0..TURNS).take_while(|_| POOL.run_one(&mut ready)).count() != 0;
        let survey = POOL.survey(None);
        if has_run || survey.is_any_ready {
            idle = None;
            continue;
        }
        let now = time::now();
        let (since, told) = idle.unwrap_or((now, now));
        // Another vTask's survey may be hiding the backlog, so this time is not yet written off.
        idle = Some((since, told));
        match survey.backlog {
            Some((client, backlog)) if lend(client, told, backlog) => idle = None,
            Some(_) => idle = Some((now, now)),
            None if now >= since.after(POLL_TIME) => {
                sleep(core);
                idle = None;
            }
            None => {}
        }
        arch::relax();
    }
}

/// Returns whether the vTask has been away.
fn lend(client: &Client, idle_from: Instant, backlog: u32) -> bool {
    let has_moved = Cell::new(false);
    let has_been_away = Lender::offer(client, idle_from, backlog, |stays| {
        let leave = |count: u32| (count > 1).then(|| count - 1);
        has_moved.set(stays && AT_HOME.fetch_update(Relaxed, Relaxed, leave).is_ok());
        // Another must watch the parked threads meanwhile.
        POOL.poke();
        has_moved.get()
    });
    AT_HOME.fetch_add(has_moved.get().into(), Relaxed);
    has_been_away
}

fn sleep(core: usize) {
    POOL.asleep.fetch_or(1 << core, SeqCst);
    // A poke during the survey may have woken another, from which that hid the parked threads.
    let pokes = POOL.pokes.load(SeqCst);
    let survey = POOL.survey(Some(thread::current()));
    if !POOL.has_ready() && survey.backlog.is_none() && POOL.pokes.load(SeqCst) == pokes {
        let _ = thread::await_notification(Wait::Killable, survey.deadline);
    }
    POOL.asleep.fetch_and(!(1 << core), SeqCst);
}
