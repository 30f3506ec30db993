//! Threads. One that ends keeps its stacks and waits to be given a new body, so making a thread
//! seldom allocates. It is stripped of them if none has been made for a while, or memory is short.

use alloc::boxed::Box;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use tessera_abi::layout::{CHUNK_SIZE, MAX_DOMAINS, MAX_STACKS, MAX_THREADS};
use tessera_abi::token::{Table, ThreadRecord};
use tessera_abi::{Error, Instant, ThreadId, Wait};
use tessera_hal::paging::Root;
use tessera_hal::pool::Need;
use tessera_hal::{self as hal, Context, Cpu, FpState, SpinLock, StaticRef, pool};
use tessera_structures::list::List;

use crate::domain::{self, Domain};
use crate::space::Space;
use crate::wait::{self, Waiter};
use crate::{Result, lifecycle, reclaim, sched, stacks, token};

pub enum Body {
    /// IC0 code that runs an application.
    Application(Box<dyn FnOnce() + Send>),
    /// A domain, the [life](lifecycle::life) of it that asked for the thread, and an argument.
    Service(&'static Domain, u32, u64),
    Core(fn()),
}

/// What a thread starts with.
#[derive(Default)]
struct Job {
    body: Option<Body>,
    fp: FpState,
    tls: u64,
}

#[repr(C)]
pub struct Thread {
    /// The top of its stack in each domain; 0 if it has none, or is using it.
    pub stacks: [AtomicU64; MAX_DOMAINS],
    /// The domain that it is in now, and the call that took it there.
    pub domain: AtomicPtr<Domain>,
    pub invocation: AtomicPtr<()>,
    /// Its space's, or the empty one.
    pub root: AtomicU64,
    /// A bit for each domain that it has a stack in, ready or in use.
    pub bound: AtomicU32,
    pub held: stacks::Held,
    pub id: ThreadId,
    /// The waits that must end: 0 for none, else the least [`Wait`] that does.
    interruption: AtomicU8,
    pub notified: AtomicBool,
    /// Whether it has FP/SIMD and TLS registers to keep.
    pub runs_application: AtomicBool,
    /// The service that spawned it, with which it dies.
    pub owner: StaticRef<Domain>,
    /// For such a thread: a mask with the core whose vTask it is, and one with the channel that it dies with.
    pub vtask: AtomicU32,
    pub channel: AtomicU32,
    has_job: AtomicBool,
    space: StaticRef<Space>,
    pub record: &'static ThreadRecord,
    pub sched: sched::State,
    pub waiter: Waiter,
    pub watch: crate::watchdog::State,
    pub context: Context,
    job: SpinLock<Job>,
}

/// How many threads there can be. Each core's queues are made that large.
pub fn room() -> usize {
    let by_ram = hal::ram::usage().total * CHUNK_SIZE / (256 << 10);
    by_ram.max(MAX_STACKS).min(pool::kernel_stacks()).min(ROOM)
}

const ROOM: usize = if hal::IS_SECURE { 128 } else { MAX_THREADS };
static THREADS: [StaticRef<Thread>; ROOM] = [const { StaticRef::none() }; _];
/// How many there are. Its lock is held while one is made.
static COUNT: SpinLock<u32> = SpinLock::new(0);
/// Those that wait for a body. They wait in no bucket, so these lists borrow the buckets' links.
static FREE: SpinLock<Ended> = SpinLock::new(Ended {
    ready: List::EMPTY,
    count: 0,
    stripped: List::EMPTY,
    is_in_demand: false,
});

struct Ended {
    ready: List,
    /// How many are ready.
    count: usize,
    stripped: List,
    is_in_demand: bool,
}

pub fn is_in_demand() -> bool {
    FREE.lock().is_in_demand
}

/// Whether a thread has been asked for since the last call.
pub fn take_demand() -> bool {
    core::mem::take(&mut FREE.lock().is_in_demand)
}

/// Frees the stacks of the thread that ended first, if more than `kept` have theirs. Returns whether it did.
pub fn strip_one(kept: usize) -> bool {
    let mut free = FREE.lock();
    let Some(thread) = free.ready.first().filter(|_| free.count > kept).map(listed) else {
        return false;
    };
    if !sched::park(thread) {
        return false;
    }
    free.ready.remove(&wait::LINKS, thread.id);
    free.count -= 1;
    drop(free);
    stacks::strip(thread);
    FREE.lock().stripped.push(&wait::LINKS, thread.id);
    true
}

#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the scheduler sets this before anything else runs on a core, and only to a thread.
    unsafe { &*Cpu::current().thread().cast() }
}

#[inline]
pub fn get(id: ThreadId) -> Result<&'static Thread> {
    THREADS.get(id.0 as usize).and_then(StaticRef::get).ok_or(Error::Invalid)
}

/// A thread that one of the core's own lists names.
#[inline]
pub fn listed(id: ThreadId) -> &'static Thread {
    get(id).expect("a list names only threads that exist")
}

pub fn all() -> impl Iterator<Item = &'static Thread> {
    THREADS.iter().map_while(StaticRef::get)
}

impl Thread {
    /// Makes a core's idle thread, which runs on its boot stack, or one that waits for a body.
    pub fn create(idle: bool) -> Option<&'static Self> {
        let mut count = COUNT.lock();
        let (id, core) = (ThreadId(*count), domain::core());
        let slot = THREADS.get(id.0 as usize)?;
        let record = token::record(id.0)?;
        token::extend(Table::Persona, id.0)?;
        token::extend(Table::Accounts, id.0)?;
        let room = pool::try_box()?;
        let top = if idle { 0 } else { stacks::make_kernel_stack(id.0, Need::Spare)? };
        let thread = Box::leak(Box::write(
            room,
            Self {
                stacks: core::array::from_fn(|domain| {
                    AtomicU64::new(if domain == core.id { top } else { 0 })
                }),
                domain: AtomicPtr::new(ptr::from_ref(core).cast_mut()),
                invocation: AtomicPtr::default(),
                root: AtomicU64::new(hal::empty_root().0),
                bound: AtomicU32::new(1 << core.id),
                held: stacks::Held::new(id.0),
                id,
                interruption: AtomicU8::new(0),
                notified: AtomicBool::new(false),
                runs_application: AtomicBool::new(false),
                owner: StaticRef::none(),
                vtask: AtomicU32::new(0),
                channel: AtomicU32::new(0),
                has_job: AtomicBool::new(false),
                space: StaticRef::none(),
                record,
                sched: sched::State::new(idle),
                waiter: Waiter::default(),
                watch: Default::default(),
                // SAFETY: the stack is new, and this thread's alone.
                context: if idle { Context::running() } else { unsafe { Context::new(top, main) } },
                job: SpinLock::default(),
            },
        ));
        slot.set(Some(thread));
        *count += 1;
        Some(thread)
    }

    #[inline(always)]
    pub fn domain(&self) -> &'static Domain {
        // SAFETY: it is only ever set from a static reference.
        unsafe { &*self.domain.load(Relaxed) }
    }

    #[inline(always)]
    pub fn set_domain(&self, domain: &'static Domain) {
        self.domain.store(ptr::from_ref(domain).cast_mut(), Relaxed);
    }

    pub fn belongs_to(&self, domain: &Domain) -> bool {
        self.owner.get().is_some_and(|owner| owner.id == domain.id)
    }

    pub fn is_inside(&self, domain: &Domain) -> bool {
        // In this order, because a stack that is taken back leaves `bound` first.
        self.stacks[domain.id].load(SeqCst) == 0 && self.bound.load(SeqCst) & 1 << domain.id != 0
    }

    #[inline(always)]
    pub fn root(&self) -> Root {
        Root(self.root.load(Relaxed))
    }

    #[inline]
    pub fn space(&self) -> Option<&'static Space> {
        self.space.get()
    }

    /// Moves the calling thread, which is at IC0, to another space.
    pub fn enter_space(&self, space: Option<&'static Space>) -> Result<()> {
        space.map_or(Ok(()), Space::add_user)?;
        let root = space.map_or_else(hal::empty_root, |space| space.root);
        self.root.store(root.0, Relaxed);
        Cpu::current().load_root(root);
        self.space().inspect(|old| old.remove_user());
        self.space.set(space);
        Ok(())
    }

    /// Ends its waits of kind `least` or more, now and until [`clear_interruption`](Self::clear_interruption).
    pub fn interrupt(&'static self, least: Wait) {
        let _ = self.interruption.fetch_update(SeqCst, SeqCst, |old| {
            (old == 0 || old > least as u8).then_some(least as u8)
        });
        sched::interrupt(self, least);
    }

    /// An interruption that ends no wait, and so only keeps the thread from its application.
    pub fn recall(&self) {
        const NO_WAIT: u8 = Wait::Interruptible as u8 + 1;
        let is_new = self.interruption.compare_exchange(0, NO_WAIT, SeqCst, SeqCst).is_ok();
        let cpu = self.record.cpu.load(SeqCst) as usize;
        if is_new && cpu != Cpu::current().index() {
            hal::kick(cpu);
        }
    }

    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.interruption.load(SeqCst) != 0
    }

    #[inline]
    pub fn interruption_ends(&self, wait: Wait) -> bool {
        (1..=wait as u8).contains(&self.interruption.load(SeqCst))
    }

    #[inline]
    pub fn clear_interruption(&self) {
        self.interruption.store(0, SeqCst);
    }

    pub fn clear_unless_killed(&self) {
        let spare = |old| (old != Wait::Killable as u8).then_some(0);
        let _ = self.interruption.fetch_update(SeqCst, SeqCst, spare);
    }
}

/// A thread that has an id but no body yet. Dropping it frees it.
pub struct Unstarted(&'static Thread);

impl Unstarted {
    pub(crate) fn new(settings: sched::Settings) -> Result<Self> {
        let thread =
            reclaim::request(Need::Spare, |_| Self::find()).flatten().ok_or(Error::NoMemory)?;
        thread.clear_interruption();
        sched::reset(thread, settings);
        Ok(Self(thread))
    }

    /// `None` is a lack of memory, and `Some(None)` of ids.
    #[inline]
    fn find() -> Option<Option<&'static Thread>> {
        let mut free = FREE.lock();
        free.is_in_demand = true;
        if let Some(id) = free.ready.last() {
            free.ready.remove(&wait::LINKS, id);
            free.count -= 1;
            return Some(Some(listed(id)));
        }
        let Some(thread) = free.stripped.last().map(listed) else {
            drop(free);
            let has_ids = (*COUNT.lock() as usize) < room();
            return if has_ids { Thread::create(false).map(Some) } else { Some(None) };
        };
        free.stripped.remove(&wait::LINKS, thread.id);
        drop(free);
        let Some(top) = stacks::make_kernel_stack(thread.id.0, Need::Spare) else {
            FREE.lock().stripped.push(&wait::LINKS, thread.id);
            return None;
        };
        // SAFETY: the stack is new. The thread is parked, and has no stack for which it could be held.
        unsafe { thread.context.restart(top, main) };
        sched::unpark(thread);
        Some(Some(thread))
    }

    /// It will start with the calling thread's FP/SIMD and TLS registers.
    pub(crate) fn inherit_registers(&self) {
        let mut job = self.0.job.lock();
        (job.fp, job.tls) = if current().runs_application.load(Relaxed) {
            (hal::save_fp(), hal::tls())
        } else {
            Default::default()
        };
    }

    pub fn id(&self) -> ThreadId {
        self.0.id
    }

    pub(crate) fn launch(self, body: Body) {
        let thread = core::mem::ManuallyDrop::new(self).0;
        if let Body::Service(domain, ..) = body {
            thread.owner.set(Some(domain));
        }
        thread.job.lock().body = Some(body);
        thread.has_job.store(true, SeqCst);
        sched::wake(thread);
    }
}

impl Drop for Unstarted {
    fn drop(&mut self) {
        let mut free = FREE.lock();
        free.ready.push(&wait::LINKS, self.0.id);
        free.count += 1;
    }
}

extern "C" fn main() -> ! {
    let me = current();
    sched::resume(me);
    loop {
        let _ = sched::sleep(Wait::Uninterruptible, Instant::NEVER, || me.has_job.load(SeqCst));
        me.has_job.store(false, Relaxed);
        let mut job = me.job.lock();
        let body = job.body.take();
        if let Some(Body::Application(_)) = body {
            hal::load_fp(&job.fp);
            hal::set_tls(job.tls);
            me.runs_application.store(true, Relaxed);
        }
        drop(job);
        match body.expect("a job has a body") {
            Body::Application(body) => body(),
            Body::Service(domain, life, argument) => lifecycle::run_thread(domain, life, argument),
            Body::Core(body) => body(),
        }
        me.runs_application.store(false, Relaxed);
        if me.space().is_some() {
            let _ = me.enter_space(None);
        }
        drop(Unstarted(me));
    }
}
