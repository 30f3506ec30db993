//! Native calls that wait, wake, and make or change threads.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_abi::call::{MAX_WEIGHT, PRIORITIES, Reply};
use tessera_abi::token::{Table, ThreadUpdate};
use tessera_abi::{Error, Instant, ThreadId, Wait};
use tessera_guards::Guard;
use tessera_hal::{self as hal, Cpu};

use super::{DONE, Request, narrow, value};
use crate::domain::Domain;
use crate::thread::{self, Body, Thread, Unstarted, current};
use crate::wait::{self, Key};
use crate::{Result, ceilings, channels, copy, lifecycle, sched, token, watchdog};

fn thread(word: u64) -> Result<&'static Thread> {
    thread::get(ThreadId(narrow(word)?))
}

fn mode(word: u64) -> Result<Wait> {
    [Wait::Uninterruptible, Wait::Killable, Wait::Interruptible]
        .get(word as usize)
        .copied()
        .ok_or(Error::Invalid)
}

/// The key of a word of the domain's, and the check that it is still worth waiting on.
#[inline]
fn word(domain: &Domain, address: u64, expected: u64) -> Result<(Key, impl Fn() -> Result<()>)> {
    if !domain.contains(address, 4) || !address.is_multiple_of(4) {
        return Err(Error::BadAddress);
    }
    Ok((Key::in_domain(domain, address), move || {
        let found = hal::load_checked(address).ok_or(Error::BadAddress)?;
        // Nobody would wake a thread that fell asleep in a dead domain.
        let unchanged = u64::from(found) == expected && lifecycle::is_running(domain);
        if unchanged { Ok(()) } else { Err(Error::Busy) }
    }))
}

pub fn wait(request: Request) -> Result<Reply> {
    let &[address, expected, deadline, kind, ..] = request.words();
    let (mode, (key, check)) = (mode(kind)?, word(request.caller, address, expected)?);
    let channel = channels::containing(request.caller, address);
    let key = channel.map_or(key, |(_, key)| key);
    let check = || channel.map_or(Ok(()), |(index, _)| channels::check_open(index)).and(check());
    let wait = || wait::wait(key, wait::ANY, mode, Instant(deadline), check);
    wait::unless_changed(watchdog::patiently(watchdog::is_near(Instant(deadline)), wait))
        .map(|()| DONE)
}

pub fn wake(request: Request) -> Result<Reply> {
    let &[address, count, ..] = request.words();
    let shared = channels::containing(request.caller, address).map(|(_, key)| key);
    let key = shared.unwrap_or_else(|| Key::in_domain(request.caller, address));
    Ok(value(wait::wake(key, count as usize, wait::ANY) as u64))
}

/// Tags that tell a waiter for a worker from one for a lock.
const FOR_WORK: u32 = 1;
const FOR_LOCK: u32 = 2;

pub fn lock_wait(request: Request) -> Result<Reply> {
    let &[address, expected, holder, deadline, kind, ..] = request.words();
    // One of its own threads may be yet to run for the first time.
    let domain = request.caller;
    let is_its = |it: &&Thread| it.is_inside(domain) || it.belongs_to(domain) || domain.is_core();
    let (holder, mode, deadline) = (thread(holder)?, mode(kind)?, Instant(deadline));
    let (key, check) = word(request.caller, address, expected)?;
    let wait =
        |tag, until| wait::lock::wait(key, Some(holder).filter(is_its), tag, mode, until, &check);
    let outcome = match expected {
        0 => watchdog::patiently(true, || wait(FOR_WORK, deadline)),
        _ => watchdog::await_lock(domain, address, holder, deadline, |until| wait(FOR_LOCK, until)),
    };
    wait::unless_changed(outcome).map(|()| DONE)
}

pub fn lock_wake(request: Request) -> Result<Reply> {
    wait::lock::wake(Key::in_domain(request.caller, request.words()[0]), |tag| {
        if tag == Some(FOR_WORK) {
            watchdog::note_progress();
        }
        Ok(false)
    })?;
    Ok(DONE)
}

pub fn notify(request: Request) -> Result<Reply> {
    let thread = thread(request.words()[0])?;
    thread.notified.store(true, SeqCst);
    sched::wake(thread);
    Ok(DONE)
}

pub fn await_notification(request: Request) -> Result<Reply> {
    let (&[deadline, kind, ..], notified) = (request.words(), &current().notified);
    let (mode, deadline) = (mode(kind)?, Instant(deadline));
    let sleep = || sched::sleep(mode, deadline, || notified.load(SeqCst));
    watchdog::patiently(watchdog::is_near(deadline), sleep)?;
    notified.store(false, SeqCst);
    Ok(DONE)
}

pub fn yield_now(_: Request) -> Result<Reply> {
    // Whatever the caller waits for may be on another core.
    hal::relax();
    sched::yield_now();
    Ok(DONE)
}

pub fn cpu(_: Request) -> Result<Reply> {
    Ok(value(Cpu::current().index() as u64))
}

pub fn spawn(request: Request) -> Result<Reply> {
    let &[argument, priority, ..] = request.words();
    let priority = narrow(priority).ok().filter(|&it| Guard::Priorities.allows(it < PRIORITIES));
    let settings = sched::Settings::at(priority.ok_or(Error::Invalid)?);
    if !ceilings::admits_thread(request.caller) {
        return Err(Error::NoMemory);
    }
    let thread = Unstarted::new(settings)?;
    let id = thread.id();
    thread.launch(Body::Service(request.caller, lifecycle::life(request.caller), argument));
    Ok(value(id.0))
}

pub fn bind_core(request: Request) -> Result<Reply> {
    let (me, domain, core) = (current(), request.caller, request.words()[0]);
    let mask = (core < hal::cpu_count() as u64).then(|| 1 << core).ok_or(Error::Invalid)?;
    if !me.belongs_to(domain) {
        return Err(Error::Denied);
    }
    if me.vtask.load(Relaxed) != 0 || domain.vtasks.fetch_or(mask, SeqCst) & mask != 0 {
        return Err(Error::Busy);
    }
    me.vtask.store(mask, Relaxed);
    me.record.affinity.store(mask, Relaxed);
    sched::reconsider(me);
    Ok(DONE)
}

pub fn await_work(_: Request) -> Result<Reply> {
    watchdog::patiently(true, sched::energy::await_work).map(|()| DONE)
}

pub fn interrupt(request: Request) -> Result<Reply> {
    let &[target, kill, ..] = request.words();
    thread(target)?.interrupt(if kill != 0 { Wait::Killable } else { Wait::Interruptible });
    Ok(DONE)
}

pub fn recall(request: Request) -> Result<Reply> {
    thread(request.words()[0])?.recall();
    Ok(DONE)
}

pub fn extend_budgets(request: Request) -> Result<Reply> {
    token::extend(Table::Budgets, narrow(request.words()[0])?).map(|_| DONE).ok_or(Error::NoMemory)
}

pub fn update(request: Request) -> Result<Reply> {
    let (&[address, count, ..], mut room) =
        (request.words(), [MaybeUninit::uninit(); ThreadUpdate::BATCH]);
    let updates: &[ThreadUpdate] = copy::from_domain(request.caller, address, count, &mut room)?;
    let check = |update: &ThreadUpdate| {
        let thread = thread::get(update.thread)?;
        match (update.field, update.value & sched::all_cores()) {
            (ThreadUpdate::PRIORITY, _) if update.value < PRIORITIES.into() => {
                Ok((thread, &thread.record.priority, update.value))
            }
            (ThreadUpdate::AFFINITY, cores @ 1..) => Ok((thread, &thread.record.affinity, cores)),
            (ThreadUpdate::WEIGHT, _) if (1..=MAX_WEIGHT).contains(&update.value) => {
                Ok((thread, &thread.record.weight, update.value))
            }
            (ThreadUpdate::TURN, _) => Ok((thread, &thread.record.turn, update.value)),
            _ => Err(Error::Invalid),
        }
    };
    updates.iter().try_for_each(|update| check(update).map(drop))?;
    for (thread, field, new) in updates.iter().flat_map(check) {
        if field.swap(new, Relaxed) != new {
            sched::reconsider(thread);
        }
    }
    Ok(DONE)
}
