//! Starting a domain, and what follows when it faults. Whether it starts again is init's decision.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use tessera_abi::bundle::ON_FAULT_PANIC;
use tessera_abi::call::{LIFECYCLE, Reply, START, THREAD};
use tessera_abi::{Error, Instant, Wait};
use tessera_hal::ServiceFault;

use crate::backtrace::Place;
use crate::domain::{self, Domain};
use crate::wait::{self, Key};
use crate::{Result, console, panic, rpc, thread};

#[derive(Clone, Copy)]
enum State {
    Loaded,
    Running,
    /// Its code is being taken away or put back.
    Changing,
    Dead,
}

/// A bit for each domain whose fault init has not heard of.
static FAULTED: AtomicU32 = AtomicU32::new(0);

fn advance(domain: &Domain, from: State, to: State) -> bool {
    domain.state.compare_exchange(from as u8, to as u8, SeqCst, SeqCst).is_ok()
}

#[inline]
pub fn is_running(domain: &Domain) -> bool {
    domain.state.load(SeqCst) == State::Running as u8
}

/// `stack` is the calling domain's stack pointer.
pub fn start(domain: &'static Domain, stack: u64) -> Reply {
    if !thread::all().any(|thread| thread.is_inside(domain))
        && advance(domain, State::Dead, State::Changing)
    {
        if domain.load().is_none() {
            advance(domain, State::Changing, State::Dead);
            return Error::NoMemory.into();
        }
        advance(domain, State::Changing, State::Loaded);
    }
    if !advance(domain, State::Loaded, State::Running) {
        return Error::Busy.into();
    }
    rpc::upcall(domain, LIFECYCLE, START, [0; 4], stack)
}

/// The body of a thread that a service has spawned.
pub fn run_thread(domain: &'static Domain, argument: u64) {
    rpc::upcall(domain, LIFECYCLE, THREAD, [argument, 0, 0, 0], 0);
}

/// Ends a domain. Calls that it has made finish, and every chain unwinds as it returns there.
pub fn fail(domain: &'static Domain, fault: &ServiceFault) {
    let ServiceFault { cause, address, pc, .. } = *fault;
    // Once its code is gone, each thread in it comes here too.
    if !advance(domain, State::Running, State::Changing) {
        return;
    }
    let report = format_args!(
        "service {} faulted: {cause} at {address:#x}, in {}",
        domain.name(),
        Place { address: pc, domain }
    );
    if domain.spec.on_fault == ON_FAULT_PANIC {
        panic::stop_system(report, Some(pc), fault.frame_pointer);
    }
    console::log("tessera", report);
    domain.remove_code();
    wait::wake_object(Key::in_domain(domain, 0).object);
    advance(domain, State::Changing, State::Dead);
    FAULTED.fetch_or(1 << domain.id, SeqCst);
    wait::wake(Key::FAULTS, usize::MAX, wait::ANY);
}

pub fn await_fault() -> Result<&'static Domain> {
    loop {
        let lowest = FAULTED.fetch_update(SeqCst, SeqCst, |all| Some(all & all.checked_sub(1)?));
        if let Ok(all) = lowest {
            return domain::get(all.trailing_zeros().into());
        }
        wait::wait_while(Key::FAULTS, Wait::Killable, Instant::NEVER, || {
            FAULTED.load(SeqCst) == 0
        })?;
    }
}
