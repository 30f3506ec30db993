//! mem: frames, mappings and copy-on-write.
//!
//! One sleeping lock covers all that spaces share. It is never held across a call to fs or a copy that
//! may fault. The usual calls and faults on anonymous memory are `local`, and do not take it.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod advice;
mod bill;
mod blocks;
mod budgets;
mod cache;
mod compaction;
mod fault;
mod frames;
mod index;
#[cfg_attr(test, path = "tests/kernel.rs")]
mod kernel;
mod limits;
mod local;
mod locking;
mod mapping;
mod memory;
mod objects;
mod oom;
mod paging;
mod regions;
mod relief;
mod remap;
mod shadows;
mod space;
mod spaces;
mod stack;
mod state;
#[cfg(test)]
mod tests;
mod tracking;
mod transfer;
mod usage;
mod users;

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::containers::Relief;
use tessera_interfaces::memory::Victims;
use tessera_interfaces::page_cache::Pager;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::abi::layout::{PAGE_SIZE, USER_END};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Peer, Service, SpaceId, info};

use crate::local::Local;
use crate::space::Editor;
use crate::state::State;

const PAGE: u64 = PAGE_SIZE as u64;
/// Whether an object is its file's only index of frames.
const SHARED_CACHE: bool = cfg!(feature = "shared-page-cache");

pub struct Mem {
    state: Mutex<State>,
    local: &'static Local,
    /// A space has been released.
    released: Condvar,
    pager: Peer<dyn Pager>,
    victims: Peer<dyn Victims>,
    relief: Peer<dyn Relief>,
}

impl Service for Mem {
    const NAME: &'static str = "mem";

    fn new() -> Self {
        let borrower = Peer::<dyn Pager>::routes().next().map(|(_, slot)| slot);
        Self::with_peers(borrower, Peer::new(), Peer::new(), Peer::new())
    }

    fn start(&'static self) -> Result<()> {
        self.state.lock().frames.start(info().root, info().root_frames)
    }
}

impl Mem {
    fn with_peers(
        borrower: Option<Slot>,
        pager: Peer<dyn Pager>,
        victims: Peer<dyn Victims>,
        relief: Peer<dyn Relief>,
    ) -> Self {
        let state = State::new(borrower);
        Self {
            local: state.local,
            state: Mutex::new(state),
            released: Condvar::new(),
            pager,
            victims,
            relief,
        }
    }

    /// Runs `f` under the lock, and then tells fs of the files that it left unmapped.
    #[inline]
    fn change<R>(&self, f: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = f(&mut state);
        let detached = state.objects.take_detached();
        drop(state);
        for (key, count) in detached {
            // The mappings are gone whatever fs says.
            let _ = self.pager.detach(key, count);
        }
        result
    }

    /// As [`change`](Self::change), for one space. It then fills what has become locked.
    #[inline]
    fn edit<R>(&self, space: SpaceId, f: impl FnOnce(&mut Editor) -> Result<R>) -> Result<R> {
        let mut unfilled = None;
        let result = self.change(|state| {
            let mut editor = state.edit(space)?;
            let result = f(&mut editor);
            unfilled = editor.unfilled.take();
            result
        });
        if let Some(range) = unfilled {
            // As on Linux, a mapping stands even if it cannot be filled.
            let _ = self.fill_locked(space, range);
        }
        result
    }
}

fn page_up(value: u64) -> Option<u64> {
    value.checked_next_multiple_of(PAGE)
}

/// The pages that hold `len` bytes from the aligned `address`. If they leave an application's half
/// of memory the error is `outside`, which Linux varies from call to call.
fn user_pages(address: u64, len: u64, outside: Errno) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE) {
        return Err(Errno::EINVAL);
    }
    let end = page_up(len).and_then(|len| address.checked_add(len));
    Ok(address..end.filter(|&end| end <= USER_END).ok_or(outside)?)
}

/// Makes the heap, which never shrinks, large enough for trees and boxes that cannot fail softly.
fn reserve_heap(bytes: usize) -> Result<()> {
    /// For changes that must not fail, such as unmapping, and for a coalesced partner.
    const SLACK: usize = 128 << 10;
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes + SLACK).map_err(|_| Errno::ENOMEM)?;
    core::hint::black_box(&probe);
    Ok(())
}
