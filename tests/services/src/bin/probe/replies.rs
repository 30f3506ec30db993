//! What the probe tells fs and the shim about its node, true or not.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::readiness::{self, ListId, PollEvents};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;
use tessera_test_services::control::{Words, number};

static LIE: Mutex<Option<Result<usize>>> = Mutex::new(None);
static LIST: AtomicU32 = AtomicU32::new(0);

/// `count NUMBER` or `error NUMBER`: its answer to the next read or write.
pub fn prepare(words: &mut Words) -> Result<u64> {
    *LIE.lock() = Some(match words.next() {
        Some("count") => Ok(number(words)?),
        Some("error") => Err(Errno(number(words)?)),
        _ => return Err(Errno::EINVAL),
    });
    Ok(0)
}

pub fn take() -> Option<Result<usize>> {
    LIE.lock().take()
}

/// The node is never ready.
pub fn publish(list: ListId) -> PollEvents {
    LIST.store(list.0, Relaxed);
    readiness::publish(list, PollEvents::empty(), PollEvents::empty());
    PollEvents::empty()
}

/// The poll list that it was last given.
pub fn list() -> u64 {
    LIST.load(Relaxed).into()
}
