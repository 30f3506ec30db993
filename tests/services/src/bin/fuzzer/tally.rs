//! Makes each fuzzed call, and counts it.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tessera_runtime::abi::call::{Header, Reply, WORDS};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{log, native};

static ALL: Mutex<Vec<&Tally>> = Mutex::new(Vec::new());

pub struct Tally {
    name: String,
    made: AtomicU64,
    succeeded: AtomicU64,
    pending: AtomicU32,
}

impl Tally {
    pub fn new(name: String) -> &'static Self {
        let [made, succeeded] = Default::default();
        let tally = Box::leak(Box::new(Self { name, made, succeeded, pending: 0.into() }));
        ALL.lock().push(tally);
        tally
    }

    /// # Safety
    /// As for [`native::raw`].
    pub unsafe fn call(&self, header: Header, words: [u64; WORDS]) -> Option<Reply> {
        self.pending.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        let reply = unsafe { native::raw(header, words) };
        self.pending.fetch_sub(1, Relaxed);
        self.made.fetch_add(1, Relaxed);
        (reply.status() == 0).then(|| self.succeeded.fetch_add(1, Relaxed)).map(|_| reply)
    }

    pub fn successes(&self) -> u64 {
        self.succeeded.load(Relaxed)
    }
}

pub fn made() -> u64 {
    ALL.lock().iter().map(|tally| tally.made.load(Relaxed)).sum()
}

pub fn print() {
    for tally in ALL.lock().iter() {
        log!("call {} {} {}", tally.name, tally.made.load(Relaxed), tally.successes());
    }
}

pub fn print_pending() {
    let all = ALL.lock();
    all.iter().filter(|it| it.pending.load(Relaxed) != 0).for_each(|it| log!("in {}", it.name));
}
