//! Each service's pool of stacks for the threads that call it.
//!
//! A stack stays with its thread after the call, so that the gates find it there next time. It can be
//! taken from a thread that is on no core and not in that service: by a caller who has none, or to be freed.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

use tessera_abi::layout::{
    MAX_DOMAINS, MAX_STACKS, PAGE_SIZE, STACK_HEADER, STACK_SPAN, STACKS_OFFSET,
};
use tessera_abi::{Frame, Instant};
use tessera_guards::Guard;
use tessera_hal::pool::{self, Need};
use tessera_hal::{SpinLock, physical};

use crate::domain::{self, Domain};
use crate::thread::{self, Thread};
use crate::{frames, reclaim, sched};

const PAGE: u64 = PAGE_SIZE as u64;
const STACK_PAGES: usize = (STACK_SPAN / PAGE) as usize - 1;

/// An idle core tops a pool up to this many free stacks, so that a first call seldom has to make one.
const LOW_WATER: u16 = 2;
/// A service that does not bind its stacks makes more than this many only when they are all in use.
const POOLED: u16 = 16;
/// How many of them a caller looks at to find one that is not.
const GLANCE: usize = 8;
/// A pool that nobody has taken from for this many nanoseconds shrinks.
const IDLE_TIME: u64 = 1_000_000_000;

const NONE: u16 = u16::MAX;

/// A place for a stack in a domain's area. A thread holds it, or it is in one of the pool's lists.
#[derive(Clone, Copy)]
struct Place {
    holder: Option<&'static Thread>,
    next: u16,
    /// The page with its header.
    top: Frame,
}

struct Pool {
    places: Vec<Place>,
    /// The first of the places that have a stack and no holder, and of those that have no stack.
    free: u16,
    vacant: u16,
    /// How many stacks there are, and how many of them are free.
    made: u16,
    spare: u16,
    /// How many of them lie beyond the heap.
    further: u16,
    /// Where the search for an idle stack goes on.
    hand: usize,
    is_in_demand: bool,
}

static POOLS: [SpinLock<Pool>; MAX_DOMAINS] = [const {
    let (free, vacant) = (NONE, NONE);
    SpinLock::new(Pool {
        places: Vec::new(),
        free,
        vacant,
        made: 0,
        spare: 0,
        further: 0,
        hand: 0,
        is_in_demand: false,
    })
}; _];

/// A bit for each pool that is below its low water, and for each that has not been in demand.
static LOW: AtomicU32 = AtomicU32::new(0);
static SHRINKING: AtomicU32 = AtomicU32::new(0);
static NEXT_REVIEW: AtomicU64 = AtomicU64::new(0);
/// In all domains, the core included.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// The place of a thread's stack in each domain. A pool's lock guards its entry.
pub struct Held([AtomicU16; MAX_DOMAINS]);

impl Held {
    /// A kernel stack's place is its thread's id.
    pub fn new(thread: u32) -> Self {
        Self(core::array::from_fn(|id| AtomicU16::new(if id == 0 { thread as u16 } else { NONE })))
    }
}

/// The addresses of a stack, without its guard page and header.
fn addresses(domain: &Domain, place: u16) -> Range<u64> {
    let span = match usize::from(place).checked_sub(MAX_STACKS).filter(|_| !domain.is_core()) {
        None => domain.base + STACKS_OFFSET + u64::from(place) * STACK_SPAN,
        Some(further) => domain.base + domain.dma.floor() - (further as u64 + 1) * STACK_SPAN,
    };
    span + PAGE..span + STACK_HEADER
}

fn pages(domain: &Domain, place: u16) -> Range<u64> {
    let stack = addresses(domain, place);
    let guard_page = if Guard::StackGaps.is_on() { 0 } else { PAGE };
    stack.start - guard_page..stack.end.next_multiple_of(PAGE)
}

/// The stack of a thread that is inside `domain`.
pub fn of(thread: &Thread, domain: &Domain) -> Range<u64> {
    addresses(domain, thread.held.0[domain.id].load(Relaxed))
}

pub fn pages_in_use() -> usize {
    COUNT.load(Relaxed) * STACK_PAGES
}

/// Returns its top page.
fn make(domain: &Domain, place: u16, need: Need) -> Option<Frame> {
    let top = domain.commit_stack(pages(domain, place), need)?;
    COUNT.fetch_add(1, Relaxed);
    Some(top)
}

fn unmake(domain: &Domain, place: u16) {
    domain.table().free_pages(pages(domain, place));
    COUNT.fetch_sub(1, Relaxed);
}

/// Puts a thread's id in a stack's header, and no pulse.
#[expect(unsafe_code)]
fn sign(top: Frame, thread: u32) {
    // SAFETY: the page is the pool's, and no thread is on that stack.
    unsafe { *((physical::pool_address(top) + STACK_HEADER % PAGE) as *mut [u32; 2]) = [thread, 0] }
}

/// Makes a thread's kernel stack, and returns its top.
pub fn make_kernel_stack(thread: u32, need: Need) -> Option<u64> {
    sign(make(domain::core(), thread as u16, need)?, thread);
    Some(addresses(domain::core(), thread as u16).end)
}

/// Takes every stack from a thread that has ended, and will not run until it has a new kernel stack.
pub fn strip(thread: &'static Thread) {
    for domain in domain::all().skip(1) {
        // Only the holder of a pool's lock holds a context, and only for a moment.
        while !POOLS[domain.id].lock().take_back_from(thread, domain) {
            tessera_hal::relax();
        }
    }
    while thread.context.hold(|| ()).is_none() {
        tessera_hal::relax();
    }
    unmake(domain::core(), thread.id.0 as u16);
}

impl Pool {
    fn push_free(&mut self, place: u16) {
        self.places[usize::from(place)].next = core::mem::replace(&mut self.free, place);
        self.spare += 1;
    }

    fn pop_free(&mut self) -> Option<u16> {
        let next = self.places.get(usize::from(self.free))?.next;
        self.spare -= 1;
        Some(core::mem::replace(&mut self.free, next))
    }

    /// Adds a free stack.
    fn grow(&mut self, domain: &Domain, need: Need) -> Option<()> {
        if self.vacant == NONE {
            self.places.try_reserve(1).ok()?;
            if self.places.len() >= MAX_STACKS {
                domain.borrow_stack_span()?;
            }
            self.vacant = self.places.len() as u16;
            self.places.push(Place { holder: None, next: NONE, top: Frame::NONE });
        }
        let (place, top) = (self.vacant, make(domain, self.vacant, need)?);
        self.vacant = self.places[usize::from(place)].next;
        self.places[usize::from(place)].top = top;
        self.made += 1;
        self.further += u16::from(usize::from(place) >= MAX_STACKS);
        self.push_free(place);
        Some(())
    }

    /// Frees a free stack's memory.
    fn shrink(&mut self, domain: &Domain) -> Option<()> {
        let place = self.pop_free()?;
        unmake(domain, place);
        self.places[usize::from(place)].next = core::mem::replace(&mut self.vacant, place);
        self.places[usize::from(place)].top = Frame::NONE;
        self.made -= 1;
        self.further -= u16::from(usize::from(place) >= MAX_STACKS);
        if self.further == 0 && self.places.len() > MAX_STACKS {
            self.give_back_addresses(domain);
        }
        Some(())
    }

    /// No place in the heap's addresses has a stack any more.
    #[cold]
    fn give_back_addresses(&mut self, domain: &Domain) {
        domain.return_stack_spans(self.places.len() - MAX_STACKS);
        self.places.truncate(MAX_STACKS);
        self.vacant = NONE;
        for (index, place) in (0..).zip(&mut self.places).filter(|(_, it)| it.top == Frame::NONE) {
            place.next = core::mem::replace(&mut self.vacant, index);
        }
    }

    /// Frees a thread's stack here, unless it is or may be about to be in use. Returns whether it has none now.
    fn take_back_from(&mut self, thread: &Thread, domain: &Domain) -> bool {
        let held = &thread.held.0[domain.id];
        let place = held.load(Relaxed);
        let take = || {
            (!thread.is_inside(domain)).then(|| {
                thread.bound.fetch_and(!(1 << domain.id), SeqCst);
                thread.stacks[domain.id].store(0, SeqCst);
                held.store(NONE, Relaxed);
            })
        };
        if place != NONE && !thread.is_inside(domain) && thread.context.hold(take) == Some(Some(()))
        {
            self.places[usize::from(place)].holder = None;
            self.push_free(place);
        }
        held.load(Relaxed) == NONE
    }

    /// Frees the first idle stack among the next `most` places.
    fn take_back(&mut self, domain: &Domain, most: usize) -> Option<()> {
        (0..most.min(self.places.len())).find_map(|_| {
            self.hand = (self.hand + 1) % self.places.len();
            let holder = self.places[self.hand].holder.filter(|it| !reclaim::is_keeper(it))?;
            self.take_back_from(holder, domain).then_some(())
        })
    }

    fn find(&mut self, domain: &Domain, need: Need) -> Option<u16> {
        // A stack that was made of the reserved pages must not pass to a call that may never end.
        if need != Need::Urgent && !pool::has_reserve() && !pool::has_ram(need) {
            return None;
        }
        let plenty =
            if domain.spec.binds_stacks == 0 { POOLED } else { MAX_STACKS as u16 - LOW_WATER };
        let shares = self.made >= plenty;
        if self.spare == 0 {
            (shares.then(|| self.take_back(domain, GLANCE)).flatten())
                .or_else(|| self.grow(domain, Need::Spare))
                .or_else(|| self.take_back(domain, usize::MAX))
                .or_else(|| self.grow(domain, need))?;
        }
        if self.spare <= LOW_WATER && !shares {
            LOW.fetch_or(1 << domain.id, Relaxed);
        }
        self.is_in_demand = true;
        self.pop_free()
    }
}

/// Gives the running thread a stack in a service that it is about to enter, and returns its top. If
/// there is no memory, it waits for some.
pub fn bind(thread: &'static Thread, domain: &Domain) -> u64 {
    let held = &thread.held.0[domain.id];
    let attempt = |need| {
        let mut pool = POOLS[domain.id].lock();
        let place = pool.find(domain, need)?;
        let record = &mut pool.places[usize::from(place)];
        record.holder = Some(thread);
        sign(record.top, thread.id.0);
        held.store(place, Relaxed);
        Some(())
    };
    // It has one already if `rpc::take_visits` has set that aside.
    if held.load(Relaxed) == NONE {
        reclaim::insist(attempt);
    }
    thread.bound.fetch_or(1 << domain.id, SeqCst);
    of(thread, domain).end
}

/// Frees a stack that is not in use, from each pool in turn. Returns whether there was one.
pub fn free_one() -> bool {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let (services, turn) = (|| domain::all().skip(1), TURN.fetch_add(1, Relaxed));
    let from_pool = |domain: &Domain| {
        let mut pool = POOLS[domain.id].lock();
        (pool.spare != 0 || pool.take_back(domain, usize::MAX).is_some())
            && pool.shrink(domain).is_some()
    };
    let first = turn % services().count();
    thread::strip_one(0) || services().skip(first).chain(services().take(first)).any(from_pool)
}

/// Frees every stack that is not in use. Returns whether that gave any RAM back.
pub fn trim() -> bool {
    while thread::strip_one(0) {
        sched::preemption_point();
    }
    for domain in domain::all().skip(1) {
        let pool = || POOLS[domain.id].lock();
        let (places, mut next) = (pool().places.len(), 0);
        while next < places || pool().spare != 0 {
            let mut pool = pool();
            // One stack at a time, because freeing it flushes every TLB.
            while pool.shrink(domain).is_none() && next < places {
                pool.take_back(domain, 1);
                next += 1;
            }
            drop(pool);
            sched::preemption_point();
        }
    }
    let chunks = core::iter::from_fn(|| pool::shrink().then_some(())).count();
    frames::publish_free();
    chunks != 0
}

/// For a core that has nothing else to do: one step of growing or shrinking the pools. Returns whether
/// there may be more.
#[inline]
pub fn tend(now: Instant) -> bool {
    let is_due = LOW.load(Relaxed) | SHRINKING.load(Relaxed) != 0;
    (is_due || now.0 >= NEXT_REVIEW.load(Relaxed)) && tend_one(now)
}

#[cold]
fn tend_one(now: Instant) -> bool {
    /// Ended threads that keep their stacks, for the next ones to start quickly.
    const KEPT_THREADS: usize = 16;
    let first = |bits: &AtomicU32| domain::get(bits.load(Relaxed).trailing_zeros().into()).ok();
    if let Some(domain) = first(&LOW) {
        let mut pool = POOLS[domain.id].lock();
        if pool.spare >= LOW_WATER || pool.grow(domain, Need::Spare).is_none() {
            LOW.fetch_and(!(1 << domain.id), Relaxed);
        }
    } else if let Some(domain) = first(&SHRINKING) {
        let shrank = if domain.is_core() {
            !thread::is_in_demand() && thread::strip_one(KEPT_THREADS) || pool::shrink()
        } else {
            let mut pool = POOLS[domain.id].lock();
            if pool.spare == 0 && pool.made > POOLED && domain.spec.binds_stacks == 0 {
                pool.take_back(domain, usize::MAX);
            }
            !pool.is_in_demand && pool.shrink(domain).is_some()
        };
        if !shrank {
            SHRINKING.fetch_and(!(1 << domain.id), Relaxed);
            frames::publish_free();
        }
    } else if NEXT_REVIEW.swap(now.after(IDLE_TIME).0, Relaxed) <= now.0 {
        let was_in_demand = |domain: &&Domain| match domain.is_core() {
            true => thread::take_demand(),
            false => core::mem::take(&mut POOLS[domain.id].lock().is_in_demand),
        };
        let idle = domain::all().filter(|domain| !was_in_demand(domain));
        SHRINKING.store(idle.fold(0, |bits, domain| bits | 1 << domain.id), Relaxed);
    }
    true
}
