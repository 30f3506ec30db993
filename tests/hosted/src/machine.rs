//! Booting the core with a made-up system, and running a test's code in any of its domains.

use core::model::{self, Site};
use std::cell::Cell;
use std::sync::{Mutex, mpsc};

use tessera_core::{Core, Ic0, app};
use tessera_hal::{self as hal, Kernel, Machine};
use tessera_runtime::abi::bundle::{self, Grants, Name, Route, Segment, Span};
use tessera_runtime::abi::call::{FAULTS, Header, LIFECYCLE, Message, Op, Reply, Slot};
use tessera_runtime::abi::layout::{IC2_BASE, IMAGE_OFFSET, slot_base};
use tessera_runtime::abi::token::ThreadUpdate;
use tessera_runtime::abi::{Access, Errno, Error, Frame};
use tessera_runtime::{ThreadId, native, thread};
use zerocopy::{Immutable, IntoBytes};

use crate::PAGE;

/// IC0, with every grant.
pub const CORE: usize = 0;
/// At IC1, with every grant. It is the pager too, and refuses every fault.
pub const TRUSTED: usize = 1;
/// At IC1 and at IC2, with no grant but to delegate.
pub const PLAIN_IC1: usize = 2;
pub const PLAIN_IC2: usize = 3;
/// At IC2, and may be lent frames. It cannot delegate.
pub const BORROWER: usize = 4;
pub const DOMAINS: usize = 5;

const CLASSES: [u8; DOMAINS] = [0, 1, 1, 2, 2];
pub const GRANTS: [Grants; DOMAINS] =
    [Grants::all(), Grants::all(), Grants::DELEGATE, Grants::DELEGATE, Grants::PAGE_CACHE];
/// That of every domain's route to every other.
pub const INTERFACE: u32 = 7;
pub const DATA_LEN: u64 = 2 * PAGE;

pub fn base(domain: usize) -> u64 {
    if CLASSES[domain] == 2 { IC2_BASE } else { slot_base(domain as u8) }
}

/// A service's image is this many writable bytes from here, and no code.
pub fn data(domain: usize) -> u64 {
    base(domain) + IMAGE_OFFSET
}

pub fn route(to: usize) -> Slot {
    Slot(Slot::FIRST_ROUTE.0 + to as u8)
}

fn append<T: IntoBytes + Immutable>(bundle: &mut Vec<u64>, values: &[T]) -> Span {
    let (offset, len) = (8 * bundle.len(), size_of_val(values));
    bundle.resize((offset + len).div_ceil(8), 0);
    bundle.as_mut_bytes()[offset..][..len].copy_from_slice(values.as_bytes());
    Span { offset: offset as u64, len: len as u64 }
}

fn make_bundle() -> &'static [u8] {
    let mut bundle = vec![0; size_of::<bundle::Header>() / 8];
    let targets = (0..DOMAINS).map(|domain| (domain, INTERFACE)).chain([(TRUSTED, FAULTS)]);
    let route = |(to, interface)| Route { interface, domain: to as u32, ..Route::default() };
    let routes = append(&mut bundle, &Vec::from_iter(targets.map(route)));
    let domains: [_; DOMAINS] = core::array::from_fn(|id| {
        let image =
            [Segment { address: data(id), size: DATA_LEN, writable: 1, ..Segment::default() }];
        bundle::Domain {
            name: Name::new(&format!("domain{id}")).unwrap(),
            class: CLASSES[id],
            slot: if CLASSES[id] == 1 { id as u8 } else { 0 },
            on_fault: if id == CORE { bundle::ON_FAULT_PANIC } else { bundle::ON_FAULT_STOP },
            grants: GRANTS[id].bits(),
            segments: append(&mut bundle, if id == CORE { &[] } else { &image[..] }),
            routes,
            ..bundle::Domain::default()
        }
    });
    let domains = append(&mut bundle, &domains);
    let header = bundle::Header { magic: bundle::MAGIC, domains, ..Default::default() };
    header.write_to_prefix(bundle.as_mut_bytes()).unwrap();
    bundle.leak().as_bytes()
}

pub struct Tests;

impl Ic0 for Tests {
    const DISPATCH: extern "C" fn(&Message) -> Reply = serve;
}

hal::bind_kernel!(Core<Tests>);

type Handler<'a> = &'a mut dyn FnMut(&Message) -> Reply;

static TEST: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
thread_local!(static HANDLER: Cell<Option<Handler<'static>>> = const { Cell::new(None) });

extern "C" fn serve(message: &Message) -> Reply {
    match message.header.interface() {
        LIFECYCLE => {
            let test = TEST.lock().unwrap().take();
            test.into_iter().for_each(|test| test());
            Reply::ok(0, 0)
        }
        FAULTS => Reply::failed(Errno::EFAULT.0),
        _ => HANDLER.take().expect("the test expects a call")(message),
    }
}

/// Runs `test` at IC0 on the first of this many cores. Each other core has one thread, which a model's
/// actor can play. See [`model::needing`] for `sites`.
pub fn run(cores: usize, sites: &[Site], test: impl FnOnce() + Send + 'static) {
    model::needing(sites, || {
        let (finish, finished) = mpsc::channel();
        *TEST.lock().unwrap() = Some(Box::new(move || {
            (TRUSTED..DOMAINS).for_each(|domain| native::services::start(domain as u32).unwrap());
            take_cores(cores);
            test();
            finish.send(()).unwrap();
            hal::halt()
        }));
        hal::set_cpu_count(cores);
        hal::SERVICE.get_or_init(|| serve);
        let (bundle, root) = (make_bundle(), Frame::NONE..Frame::NONE);
        let machine = Machine { bundle, root, tick_scale: 1 << 32, seed: [0; 32], processor: 0 };
        std::thread::spawn(|| Core::<Tests>::boot(machine));
        finished.recv().unwrap();
    });
}

fn take_cores(cores: usize) {
    let bind = |thread: ThreadId, core: usize| {
        let update = ThreadUpdate { thread, field: ThreadUpdate::AFFINITY, value: 1 << core };
        native::threads::update(&[update]).unwrap();
    };
    bind(thread::current(), 0);
    thread::yield_now();
    // The idle threads finish their chores, which a model could not undo.
    hal::give_turn(1 % cores);
    for core in 1..cores {
        let thread = app::create_thread().unwrap();
        bind(thread.id(), core);
        thread.start(Box::new(|| hal::give_turn(0)));
        hal::give_turn(core);
    }
}

/// Has `handler` serve the first call along a route that `calls` makes.
pub fn serving<R>(mut handler: impl FnMut(&Message) -> Reply, calls: impl FnOnce() -> R) -> R {
    // SAFETY: it is taken out again before this returns.
    HANDLER.set(Some(unsafe { core::mem::transmute::<Handler, Handler<'static>>(&mut handler) }));
    let outcome = calls();
    HANDLER.set(None);
    outcome
}

pub fn invoke(header: Header, words: &[u64]) -> Result<Reply, Error> {
    let words = core::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    let reply = hal::call(Message { words, header });
    if reply.status() == 0 { Ok(reply) } else { Err(Error::from_status(reply.status())) }
}

pub fn perform(op: Op, words: &[u64]) -> Result<u64, Error> {
    invoke(Header::new(op.slot(), op as u8, 0), words).map(|reply| reply.value)
}

/// Runs `act` in `domain`, in a call with these words, of which the first `leases` pairs are leases.
pub fn lending<R>(domain: usize, leases: u8, words: &[u64], act: impl FnOnce() -> R) -> R {
    let (mut act, mut outcome) = (Some(act), None);
    let handler = |_: &Message| {
        outcome = act.take().map(|act| act());
        Reply::ok(0, 0)
    };
    serving(handler, || invoke(Header::new(route(domain), 0, leases), words)).unwrap();
    outcome.unwrap()
}

pub fn inside<R>(domain: usize, act: impl FnOnce() -> R) -> R {
    lending(domain, 0, &[], act)
}

/// Memory that the running domain can read.
pub fn peek<const N: usize>(address: u64) -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: the target is that long.
    assert!(unsafe { hal::copy_checked(bytes.as_mut_ptr() as u64, address, N) }.is_ok());
    bytes
}

pub fn poke(address: u64, bytes: &[u8]) {
    assert!(hal::translate(address, Access::WRITE).is_some_and(|place| place != address));
    // SAFETY: the target is the machine's RAM, and not the host's own memory.
    assert!(unsafe { hal::copy_checked(address, bytes.as_ptr() as u64, bytes.len()) }.is_ok());
}
