//! How much of the core's memory and threads one service may take, so that others still get theirs.

use tessera_abi::layout::{MAX_OWN_THREADS, heap_ceiling};
use tessera_guards::Guard;

use crate::domain::Domain;
use crate::thread;

/// Whether its heap may grow to `len` bytes.
pub fn admits_heap(domain: &Domain, len: u64) -> bool {
    domain.spec.static_heap == 0
        && (domain.is_vital() || Guard::HeapCeiling.allows(len <= heap_ceiling(domain.info.ram)))
}

/// Whether it may spawn a thread. Each core that asks at the same moment may add one more.
pub fn admits_thread(domain: &Domain) -> bool {
    let own = || thread::all().filter(|thread| thread.belongs_to(domain)).count();
    let most = if domain.spec.static_heap == 0 { MAX_OWN_THREADS } else { 1 };
    domain.is_vital() || Guard::ThreadCeiling.allows(own() < most)
}
