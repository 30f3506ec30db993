//! Thread-migrating RPC. The kernel stack is the invocation stack: a call into a service is a call
//! to a function that switches protection, runs the handler and switches back.

use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_abi::Error;
use tessera_abi::call::{Header, Message, Reply, Slot, WORDS};
use tessera_abi::layout::MAX_DOMAINS;
use tessera_guards::Guard;
use tessera_hal::{self as hal, Call, CallLayout, Cpu};

use crate::domain::{self, Class, Domain};
use crate::thread::{Thread, current};
use crate::{Result, native, stacks};

/// A call in progress.
#[repr(C)]
pub struct Invocation<'a> {
    /// The domain that the thread came from, and the call that had taken it there.
    pub caller: &'static Domain,
    pub outer: Option<&'a Invocation<'a>>,
    pub call: Marked<'a>,
}

/// A `&Call` with a mark in its lowest bit. Each call writes it anew and nothing reads it on the way back, so
/// the watchdog can tell one long call from many short ones, at no cost to either.
#[repr(transparent)]
pub struct Marked<'a>(core::cell::Cell<*const Call>, core::marker::PhantomData<&'a Call>);

impl<'a> Marked<'a> {
    #[inline(always)]
    fn new(call: &'a Call) -> Self {
        Self(ptr::from_ref(call).into(), core::marker::PhantomData)
    }

    pub fn is_marked(&self) -> bool {
        self.0.get().addr() & 1 != 0
    }

    /// Returns whether it was marked already.
    pub fn mark(&self) -> bool {
        self.0.replace(self.0.get().map_addr(|address| address | 1)).addr() & 1 != 0
    }
}

impl core::ops::Deref for Marked<'_> {
    type Target = Call;

    #[inline(always)]
    fn deref(&self) -> &Call {
        // SAFETY: without the mark, it is the reference that `new` or a gate stored.
        unsafe { &*self.0.get().map_addr(|address| address & !1) }
    }
}

/// Lets the gates do what [`migrate`] does for a server at IC1.
pub struct Layout;

// SAFETY: all of the types are `repr(C)`, and the assertions check the rest.
unsafe impl CallLayout for Layout {
    const THREAD_DOMAIN: usize = offset_of!(Thread, domain);
    const THREAD_ROOT: usize = offset_of!(Thread, root);
    const DOMAIN_ENTRY: usize = offset_of!(Domain, entry);
    const DOMAIN_CAPABILITIES: usize = offset_of!(Domain, capabilities);
}

const _: () = {
    assert!(offset_of!(Thread, stacks) == 0 && offset_of!(Domain, class) == 0);
    assert!(offset_of!(Thread, invocation) == Layout::THREAD_DOMAIN + 8);
    assert!(offset_of!(Domain, root) == Layout::DOMAIN_ENTRY + 8);
};

/// Lends `with` the call that the running thread's domain is serving.
#[inline(always)]
pub fn with_invocation<R>(with: impl FnOnce(Option<&Invocation>) -> R) -> R {
    // SAFETY: `migrate` keeps this pointing to a live frame further up this thread's own stack.
    with(unsafe { current().invocation.load(Relaxed).cast::<Invocation>().as_ref() })
}

/// The running domain invokes a capability.
#[inline(always)]
pub fn invoke(call: &Call) -> Reply {
    let thread = current();
    let capability = thread.domain().capabilities.get(call.message.header.slot());
    match domain::server(capability) {
        Some(server) if !Guard::InterfaceStamp.is_on() && call.message.header.interface() != 0 => {
            migrate(thread, server, call.message.header, call)
        }
        Some(server) => migrate(
            thread,
            server,
            call.message.header.with_interface(capability.interface()),
            call,
        ),
        None => native::perform(thread.domain(), capability, call),
    }
}

/// The core itself calls a domain. `stack` is the stack pointer of the domain that the thread is in.
#[inline]
pub fn upcall(
    server: &'static Domain,
    interface: u32,
    method: u8,
    arguments: [u64; 4],
    stack: u64,
) -> Reply {
    let header = Header::new(Slot::SELF, method, 0).with_interface(interface);
    let words: [u64; WORDS] = core::array::from_fn(|i| arguments.get(i).copied().unwrap_or(0));
    migrate(current(), server, header, &Call { message: Message { words, header }, stack })
}

/// Out of line, so that native calls do not pay for the registers that it saves.
#[inline(never)]
fn migrate(thread: &'static Thread, server: &'static Domain, header: Header, call: &Call) -> Reply {
    let stack = &thread.stacks[server.id % MAX_DOMAINS];
    let top = stack.load(Relaxed);
    if top == 0 {
        return migrate_slowly(thread, server, header, call);
    }
    stack.store(0, Relaxed);
    let reply = run(thread, server, header, call, top);
    stack.store(top, Relaxed);
    reply
}

/// The thread has no stack in this server, or comes back into it.
#[cold]
#[inline(never)]
fn migrate_slowly(
    thread: &'static Thread,
    server: &'static Domain,
    header: Header,
    call: &Call,
) -> Reply {
    if thread.is_inside(server) {
        return reentry_point(thread, server, call)
            .map_or_else(Reply::from, |stack| run(thread, server, header, call, stack));
    }
    let top = stacks::bind(thread, server);
    let reply = run(thread, server, header, call, top);
    thread.stacks[server.id].store(top, Relaxed);
    reply
}

/// The names of the domains that the calling thread, which is at IC0, has entered since it last asked.
///
/// It sets the thread's stacks aside, so that its next call to each domain counts as its first. The
/// gates and [`migrate`] therefore record nothing.
pub fn take_visits() -> impl Iterator<Item = &'static str> + Clone {
    let thread = current();
    let visited = (1..MAX_DOMAINS).filter(|&id| thread.stacks[id].load(Relaxed) != 0);
    let mask = visited.fold(0, |mask, id| mask | 1 << id);
    thread.bound.fetch_and(!mask, SeqCst);
    let visited = (1..MAX_DOMAINS).filter(move |id| mask & 1 << id != 0);
    visited.clone().for_each(|id| thread.stacks[id].store(0, SeqCst));
    visited.filter_map(|id| domain::get(id as u64).ok()).map(Domain::name)
}

/// A chain A→B→A continues below where A left its stack.
fn reentry_point(thread: &Thread, server: &Domain, call: &Call) -> Result<u64> {
    /// Of the kernel stack, which a longer chain would overflow.
    const KERNEL_STACK_NEEDED: u64 = 8 << 10;
    let floor = stacks::of(thread, domain::core()).start + KERNEL_STACK_NEEDED;
    if !Guard::ChainDepth.allows(hal::frame_pointer() >= floor) {
        return Err(Error::NoMemory);
    }
    if server.is_core() {
        return Ok(0);
    }
    let left_at = with_invocation(|innermost| {
        let outer = core::iter::successors(innermost, |invocation| invocation.outer)
            .map(|invocation| (invocation.caller, &*invocation.call));
        [(thread.domain(), call)]
            .into_iter()
            .chain(outer)
            .find(|&(caller, _)| ptr::eq(caller, server))
            .map(|(_, call)| call.stack)
    });
    // The service chose that value. x86_64 enters with a push, so stay clear of what is there.
    left_at
        .filter(|stack| stacks::of(thread, server).contains(stack))
        .map(|stack| (stack - 16) & !15)
        .ok_or(Error::BadAddress)
}

#[inline(always)]
fn run(thread: &Thread, server: &'static Domain, header: Header, call: &Call, stack: u64) -> Reply {
    // SAFETY: as in `with_invocation`.
    let outer = unsafe { thread.invocation.load(Relaxed).cast::<Invocation>().as_ref() };
    let invocation = Invocation { caller: thread.domain(), outer, call: Marked::new(call) };
    thread.invocation.store(ptr::from_ref(&invocation).cast_mut().cast(), Relaxed);
    thread.set_domain(server);
    server.load_root(thread, Cpu::current());
    let reply = match &server.class {
        Class::Ic1(shield) => {
            shield.load(Cpu::current());
            // SAFETY: the server's root and shield are loaded.
            unsafe { hal::enter_ic1(server.entry, stack, header, &call.message) }
        }
        Class::Ic2 => hal::enter_ic2(server.entry, stack, header, &call.message),
        Class::Ic0(dispatch) => enter_ic0(*dispatch, header, &call.message),
    };
    thread
        .invocation
        .store(invocation.outer.map_or(ptr::null(), ptr::from_ref).cast_mut().cast(), Relaxed);
    thread.set_domain(invocation.caller);
    invocation.caller.activate(thread, Cpu::current());
    reply
}

#[inline(never)]
fn enter_ic0(
    dispatch: extern "C" fn(&Message) -> Reply,
    header: Header,
    message: &Message,
) -> Reply {
    dispatch(&Message { words: message.words, header })
}
