//! Devices' interrupts. Each sets a bit in a word of its driver's domain, and wakes whoever waits for it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use heapless::Vec;
use tessera_abi::{Error, Instant, Wait};
use tessera_hal::SpinLock;
use tessera_hal::device::{self, Messages, Source};

use crate::domain::Domain;
use crate::wait::{self, Key};
use crate::{Result, lifecycle, thread, watchdog};

const MAX_BINDINGS: usize = 128;

#[derive(Default)]
pub struct Word {
    raised: AtomicU64,
    /// The bits whose lines stay masked until the driver waits again. It changes under [`BINDINGS`].
    held: AtomicU64,
}

#[derive(Clone, Copy)]
struct Binding {
    source: Source,
    domain: &'static Domain,
    bit: u64,
    wired: bool,
}

/// A wired line may have several. The lock comes before a wait bucket's.
static BINDINGS: SpinLock<Vec<Binding, MAX_BINDINGS>> = SpinLock::new(Vec::new());

/// No word of the domain's memory has this address.
fn key(domain: &Domain) -> Key {
    Key::in_domain(domain, 1)
}

/// Waiters' masks have 32 bits.
fn fold(mask: u64) -> u32 {
    (mask | mask >> 32) as u32
}

/// Connects `count` sources to the domain's bits from `first` on.
fn bind<T>(
    domain: &'static Domain,
    first: u64,
    count: u64,
    wired: bool,
    connect: impl FnOnce() -> Option<(Source, T)>,
) -> Result<T> {
    let mut bindings = BINDINGS.lock();
    if count == 0 || first.saturating_add(count) > u64::BITS.into() {
        return Err(Error::Invalid);
    }
    if count as usize > MAX_BINDINGS - bindings.len() {
        return Err(Error::NoMemory);
    }
    let (Source(source), found) = connect().ok_or(Error::Invalid)?;
    bindings.extend((0..count).map(|n| Binding {
        source: Source(source + n as u16),
        domain,
        bit: 1 << (first + n),
        wired,
    }));
    Ok(found)
}

pub fn bind_line(domain: &'static Domain, bit: u64, line: u32, edge: bool) -> Result<()> {
    bind(domain, bit, 1, true, || Some((device::connect_line(line, edge)?, ())))
}

/// A line that the domain kept masked is unmasked for those who share it.
pub fn unbind_lines(domain: &Domain, mask: u64) {
    let mut bindings = BINDINGS.lock();
    domain.interrupts.raised.fetch_and(!mask, SeqCst);
    let_go(&bindings, domain, mask);
    bindings.retain(|it| !(it.wired && it.domain.id == domain.id && it.bit & mask != 0));
}

pub fn bind_messages(
    domain: &'static Domain,
    first: u64,
    count: u64,
    requester: u32,
) -> Result<Messages> {
    bind(domain, first, count, false, || {
        device::connect_messages(requester, count as u32).map(|messages| (messages.first, messages))
    })
}

/// `masked` says that the hardware layer has masked the source.
pub fn arrived(source: Source, masked: bool) {
    for binding in BINDINGS.lock().iter().filter(|binding| binding.source == source) {
        if masked {
            binding.domain.interrupts.held.fetch_or(binding.bit, Relaxed);
        }
        raise(binding.domain, binding.bit);
    }
}

pub fn raise(domain: &Domain, mask: u64) {
    domain.interrupts.raised.fetch_or(mask, SeqCst);
    wait::wake(key(domain), usize::MAX, fold(mask));
}

/// The domain has served these bits, but for any that are raised again.
#[cold]
fn release(domain: &Domain, mask: u64) {
    let bindings = BINDINGS.lock();
    let_go(&bindings, domain, mask & !domain.interrupts.raised.load(SeqCst));
}

/// A line is unmasked once all who share it have let go.
fn let_go(bindings: &[Binding], domain: &Domain, mask: u64) {
    let served = domain.interrupts.held.fetch_and(!mask, Relaxed) & mask;
    let holds = |binding: &Binding| binding.domain.interrupts.held.load(Relaxed) & binding.bit != 0;
    for own in bindings.iter().filter(|own| own.domain.id == domain.id && own.bit & served != 0) {
        if !bindings.iter().any(|other| other.source == own.source && holds(other)) {
            device::unmask_line(own.source);
        }
    }
}

pub fn wait(domain: &Domain, mask: u64, deadline: Instant) -> Result<u64> {
    let word = &domain.interrupts;
    loop {
        if word.held.load(Relaxed) & mask != 0 {
            release(domain, mask);
        }
        if word.raised.load(SeqCst) & mask == 0 {
            let idle = || {
                lifecycle::check_caller_lives()?;
                if word.raised.load(SeqCst) & mask == 0 { Ok(()) } else { Err(Error::Busy) }
            };
            // An application's request must be seen through, even if it is killed.
            let mode =
                thread::current().owner.get().map_or(Wait::Uninterruptible, |_| Wait::Killable);
            let wait = || wait::wait(key(domain), fold(mask), mode, deadline, idle);
            wait::unless_changed(watchdog::patiently(true, wait))?;
        }
        match word.raised.fetch_and(!mask, SeqCst) & mask {
            0 => {}
            // A loop that only polls may be going nowhere.
            raised if deadline.0 == 0 => return Ok(raised),
            raised => {
                watchdog::note_progress();
                return Ok(raised);
            }
        }
    }
}
