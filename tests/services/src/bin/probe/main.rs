//! Does what the isolation tests tell it to, however wrong. It only acts: the tests judge.
#![no_std]
#![no_main]

extern crate alloc;

mod access;
mod calls;
mod devices;
mod jumps;
mod leases;
mod replies;
mod threads;

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_runtime::abi::call::Rights;
use tessera_runtime::native::capability;
use tessera_runtime::{Errno, Service, info, thread};
use tessera_test_services::control::{Commands, Controlled, Words, number};
use tessera_test_services::sabotage::{Fuse, Sabotage};

use self::calls::{Probe, slot};

/// It starts as 0, so it tells one service from another, and a restarted one from a survivor.
static MARK: AtomicU64 = AtomicU64::new(0);

struct Prober;

impl Service for Prober {
    const NAME: &'static str = "probe";

    fn new() -> Self {
        Self
    }
}

impl Commands for Prober {
    fn node(&self) -> (&'static str, u32) {
        if info().gate == 0 { ("probe-ic2", 12) } else { ("probe-ic1", 11) }
    }

    fn run(&self, words: &mut Words) -> Result<u64> {
        match words.next().unwrap_or_default() {
            "mark" => Ok(MARK.swap(number(words)?, Relaxed)),
            "marked" => Ok(MARK.load(Relaxed)),
            "thread" => Ok(thread::current().0.into()),
            "stack" => Ok(access::stack_address()),
            "hide" => Ok(access::hide(number(words)?)),
            "load" => Ok(access::load(number(words)?)),
            "store" => Ok(access::store(number(words)?, number(words)?)),
            "scratch" => Ok(access::scratch()),
            "text" => Ok(access::load as *const () as u64),
            "call" => Ok(access::call(number(words)?)),
            "invoke" => calls::invoke(words),
            "lend" => leases::lend(slot(words)?, number(words)?),
            "outlive" => leases::outlive(slot(words)?, words.next() == Some("apart")),
            "lie" => replies::prepare(words),
            "publish" => Ok(replies::publish(ListId(number(words)?)).bits().into()),
            "list" => Ok(replies::list()),
            "fetch" => access::fetch(words),
            "deposit" => access::deposit(words),
            "overflow" => Ok(access::overflow(u64::MAX)),
            "jump" => jumps::jump(words),
            "smash" => Ok(jumps::smash(number(words)?)),
            "constants" => Ok(jumps::constants(number(words)?)),
            "strike" => Fuse.strike(words.collect::<Vec<_>>().join(" ").as_bytes()).map(|()| 0),
            "landing" => Ok(jumps::landing_address()),
            "trapped" => jumps::unscanned_privileged(words.next().unwrap_or_default()),
            "via" => calls::forward(slot(words)?, words),
            "bounce" => self.bounce(slot(words)?.0, number(words)?, number(words)?),
            "slot" => Ok(slot(words)?.0.into()),
            "rights" => Ok(capability::inspect(slot(words)?)?.bits().into()),
            "grant" => {
                let (parent, rights) = (slot(words)?, Rights::from_bits_retain(number(words)?));
                Ok(capability::grant(parent, rights, slot(words)?)?.0.into())
            }
            "revoke" => capability::revoke(slot(words)?).map(|()| 0),
            "device" => devices::run(words),
            "spin" => threads::stay(&MARK, false),
            "hang" => threads::stay(&MARK, true),
            "sleepers" => threads::leave_sleepers(),
            "await" => threads::leave_waiter(),
            "breed" => Ok(threads::breed(number(words)?)),
            "invert" => threads::invert_priorities(words.next().unwrap_or_default()),
            _ => Err(Errno::EINVAL),
        }
    }

    fn report(&self, outcome: Result<usize>) -> Result<usize> {
        replies::take().unwrap_or(outcome)
    }

    fn watch(&self, list: ListId) -> Result<PollEvents> {
        Ok(replies::publish(list))
    }
}

tessera_runtime::image! {
    PROBER: Prober => [Probe];
    NODE: Controlled<Prober> => [Device];
}
