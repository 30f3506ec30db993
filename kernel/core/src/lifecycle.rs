//! Starting a domain, and what follows when it faults or is killed. Whether it starts again is init's decision.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

use tessera_abi::call::{LIFECYCLE, Reply, SERVICE_PRIORITY, START, THREAD};
use tessera_abi::layout::MAX_DOMAINS;
use tessera_abi::{Error, Instant, Wait};
use tessera_guards::Guard;
use tessera_hal::{self as hal, ServiceFault, StaticRef};

use crate::backtrace::{self, Place};
use crate::domain::{self, Domain};
use crate::thread::Thread;
use crate::wait::{self, Key};
use crate::{Result, channels, console, panic, rpc, sched, thread, time};

#[derive(Clone, Copy)]
enum State {
    Loaded,
    Running,
    /// Its code is being taken away or put back.
    Changing,
    Dead,
    /// A call that came before its code was back may be yet to fault, and must not end it again.
    Reloaded,
}

/// A bit for each domain whose fault init has not heard of.
static FAULTED: AtomicU32 = AtomicU32::new(0);
/// For each domain, when it last ended, and the thread that caused that unless it was killed.
static ENDS: [(AtomicU64, StaticRef<Thread>); MAX_DOMAINS] =
    [const { (AtomicU64::new(0), StaticRef::none()) }; _];

fn advance(domain: &Domain, from: State, to: State) -> bool {
    domain.state.compare_exchange(from as u8, to as u8, SeqCst, SeqCst).is_ok()
}

#[inline]
pub fn is_running(domain: &Domain) -> bool {
    domain.state.load(SeqCst) == State::Running as u8
}

/// Tells a domain from what it was before a restart.
pub fn life(domain: &Domain) -> u32 {
    domain.info.loads.load(SeqCst)
}

/// `stack` is the calling domain's stack pointer.
pub fn start(domain: &'static Domain, stack: u64) -> Reply {
    let is_empty = || !thread::all().any(|thread| thread.is_inside(domain));
    if is_empty() && advance(domain, State::Dead, State::Changing) {
        if domain.load().is_none() {
            advance(domain, State::Changing, State::Dead);
            return Error::NoMemory.into();
        }
        advance(domain, State::Changing, State::Reloaded);
    }
    if is_empty() {
        advance(domain, State::Reloaded, State::Loaded);
    }
    let started = advance(domain, State::Loaded, State::Running);
    if life(domain) > 1 || !started {
        hurry_out(domain);
    }
    if !started {
        return Error::Busy.into();
    }
    rpc::upcall(domain, LIFECYCLE, START, [0; 4], stack)
}

/// A restart waits for the threads in a dead domain, so no application may keep them from a core. Each
/// gives the priority back as it leaves, in [`fail`], or here if it left just as it was lent it.
fn hurry_out(domain: &Domain) {
    for thread in thread::all() {
        if !is_running(domain) && thread.is_inside(domain) {
            sched::lend_priority(thread, SERVICE_PRIORITY);
            // If it waits for a lock, it passes that on.
            sched::wake(thread);
        } else if sched::priority(thread) == SERVICE_PRIORITY {
            wait::lock::reassess(thread);
        }
    }
}

/// The body of a thread that a service has spawned.
pub fn run_thread(domain: &'static Domain, life_that_asked: u32, argument: u64) {
    if life(domain) == life_that_asked {
        rpc::upcall(domain, LIFECYCLE, THREAD, [argument, 0, 0, 0], 0);
    }
    let me = thread::current();
    channels::leave(me);
    domain.vtasks.fetch_and(!me.vtask.swap(0, SeqCst), SeqCst);
    me.owner.set(None);
    wait::lock::reassess(me);
}

/// Ends a domain. Calls that it has made finish, and every chain unwinds as it returns there.
pub fn fail(domain: &'static Domain, fault: &ServiceFault) {
    let ServiceFault { cause, address, pc, .. } = *fault;
    // Once its code is gone, each thread in it comes here too.
    if !advance(domain, State::Running, State::Changing) {
        return wait::lock::reassess(thread::current());
    }
    let report = format_args!(
        "service {} faulted: {cause} at {address:#x}, in {}",
        domain.name(),
        Place { address: pc, domain }
    );
    if domain.is_vital() {
        panic::stop_system(report, Some(pc), fault.frame_pointer);
    }
    end(domain, Some(thread::current()), report);
}

/// As [`fail`], at the place from which the domain made the present native call.
pub fn fail_in_call(domain: &'static Domain, cause: &'static str, address: Option<u64>) {
    let frame_pointer = hal::frame_pointer();
    let pc = backtrace::callers(frame_pointer).find(|&pc| domain.contains(pc, 1)).unwrap_or(0);
    fail(domain, &ServiceFault { cause, address: address.unwrap_or(pc), pc, frame_pointer });
}

/// When it last ended, or 0; and whether the running thread caused that.
pub fn last_end(domain: &Domain) -> (u64, bool) {
    let (when, culprit) = &ENDS[domain.id];
    (when.load(SeqCst), culprit.get().is_some_and(|it| it.id == thread::current().id))
}

/// Ends a domain as [`fail`] does, wherever its threads are.
pub fn kill(domain: &'static Domain, killer: &Domain) -> Result<()> {
    if !Guard::VitalServices.allows(!domain.is_vital()) {
        return Err(Error::Denied);
    }
    if !advance(domain, State::Running, State::Changing) {
        return Err(Error::Busy);
    }
    end(domain, None, format_args!("service {} was killed by {}", domain.name(), killer.name()));
    Ok(())
}

fn end(domain: &Domain, culprit: Option<&'static Thread>, report: core::fmt::Arguments) {
    ENDS[domain.id].0.store(time::now().0, SeqCst);
    ENDS[domain.id].1.set(culprit);
    console::log("tessera", report);
    domain.remove_code();
    channels::close_all(domain);
    end_waits(domain);
    advance(domain, State::Changing, State::Dead);
    FAULTED.fetch_or(1 << domain.id, SeqCst);
    wait::wake(Key::FAULTS, usize::MAX, wait::ANY);
}

/// A thread that slept on in a dead domain would keep it from restarting. Its own threads are killed,
/// which ends their waits in other services too.
fn end_waits(domain: &Domain) {
    wait::wake_object(Key::in_domain(domain, 0).object);
    wait::wake(Key::CONSOLE, usize::MAX, wait::ANY);
    for thread in thread::all().filter(|thread| thread.is_inside(domain)) {
        if thread.belongs_to(domain) {
            thread.interrupt(Wait::Killable);
        }
        thread.notified.store(true, SeqCst);
        sched::wake(thread);
    }
}

/// For waits that the core repeats on the calling domain's behalf.
pub fn check_caller_lives() -> Result<()> {
    if is_running(thread::current().domain()) { Ok(()) } else { Err(Error::ServerDied) }
}

pub fn await_fault() -> Result<&'static Domain> {
    loop {
        check_caller_lives()?;
        let lowest = FAULTED.fetch_update(SeqCst, SeqCst, |all| Some(all & all.checked_sub(1)?));
        if let Ok(all) = lowest {
            return domain::get(all.trailing_zeros().into());
        }
        wait::wait_while(Key::FAULTS, Wait::Killable, Instant::NEVER, || {
            FAULTED.load(SeqCst) == 0 && check_caller_lives().is_ok()
        })?;
    }
}
