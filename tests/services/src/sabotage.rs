//! Making a service crash or hang from inside. A [`Fuse`] shares the image of the service, and so its fate.

use core::hint::black_box;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, Service, Wait, interface, native, thread, time};

use crate::control::{number, words};

#[interface("sabotage")]
pub trait Sabotage {
    /// A way, and the microseconds that it takes or waits. See [`Fuse::strike`].
    fn strike(&self, command: &[u8]) -> Result<()>;
}

pub struct Fuse;

static FIRST: Mutex<()> = Mutex::new(());
static SECOND: Mutex<()> = Mutex::new(());

impl Service for Fuse {
    const NAME: &'static str = "fuse";

    fn new() -> Self {
        Self
    }
}

fn sleep_until(end: Instant) {
    let _ = thread::sleep_until(Wait::Uninterruptible, end);
}

fn spin_until(end: Instant, step: fn()) {
    while time::now() < end {
        // Reading the clock is slow under emulation.
        (0..10_000).for_each(|n| _ = black_box(n));
        step();
    }
}

#[inline(never)]
fn descend(depth: u64) -> u64 {
    let frame = black_box([depth; 32]);
    if frame[0] == u64::MAX { 0 } else { descend(depth + 1) + black_box(frame)[1] }
}

/// On a thread of the service's own, which interrupts whatever the others are doing.
fn at(when: Instant, deed: fn()) -> Result<()> {
    let body = move || {
        sleep_until(when);
        deed();
    };
    thread::spawn(SERVICE_PRIORITY, body).map(drop)
}

/// Waits for a lock that another thread holds throughout `deed`.
fn wait_behind(priority: u8, deed: impl FnOnce() + Send + 'static) -> Result<()> {
    let second = SECOND.lock();
    thread::spawn(priority, || {
        let _first = FIRST.lock();
        deed();
    })?;
    while FIRST.try_lock().is_some() {
        sleep_until(time::now().after(100_000));
    }
    drop((FIRST.lock(), second));
    Ok(())
}

impl Sabotage for Fuse {
    fn strike(&self, command: &[u8]) -> Result<()> {
        let words = &mut words(command)?;
        let way = words.next().ok_or(Errno::EINVAL)?;
        let then = time::now().after(u64::from(number::<u32>(words)?) * 1000);
        match way {
            "abort" => at(then, || native::abort())?,
            "overflow" => _ = black_box(descend(0)),
            "spin" => spin_until(Instant::NEVER, || ()),
            "spin-alone" => at(then, || spin_until(Instant::NEVER, || ()))?,
            "sleep" => wait_behind(SERVICE_PRIORITY, || sleep_until(Instant::NEVER))?,
            "cycle" => wait_behind(SERVICE_PRIORITY, || drop(SECOND.lock()))?,
            // The rest are slow, but sound.
            "nap" => wait_behind(SERVICE_PRIORITY, move || sleep_until(then))?,
            "toil" => wait_behind(1, move || spin_until(then, thread::progress))?,
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}
