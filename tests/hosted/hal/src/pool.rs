//! The core's own pages. The pool has a fixed size, and no reserve.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{LazyLock, Mutex};

use tessera_abi::Frame;
use tessera_abi::layout::{FRAMES_PER_CHUNK, PAGE_SIZE};
use tessera_abi::token::Record;
pub use tessera_structures::shelves::Kind;
use zerocopy::FromZeros;

use crate::physical::{Mapped, pool_address};
use crate::ram::POOL_CHUNKS;

const PAGES: usize = POOL_CHUNKS * FRAMES_PER_CHUNK;

static FREE: LazyLock<Mutex<Vec<Frame>>> =
    LazyLock::new(|| Mutex::new((1..PAGES as u32).map(Frame).collect()));

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Spare,
    Usual,
    Urgent,
}

pub fn has_addresses(_: Need) -> bool {
    false
}

pub fn kept_ram() -> usize {
    2
}

pub fn has_ram(_: Need) -> bool {
    false
}

pub fn has_reserve() -> bool {
    true
}

pub fn usage() -> (usize, usize) {
    (PAGES, FREE.lock().unwrap().len())
}

/// The heap is the host's, which this does not count.
pub fn heap_usage() -> (usize, usize) {
    (0, u32::MAX as usize)
}

pub fn grow_heap() -> Option<()> {
    None
}

pub fn shrink() -> bool {
    false
}

pub struct Page(pub(crate) Frame);

impl Page {
    pub fn zeroed() -> Option<Self> {
        FREE.lock().unwrap().pop().inspect(|&frame| Mapped::new(frame, false).zero()).map(Self)
    }

    pub fn take(_: Kind, _: Need) -> Option<Self> {
        Self::zeroed()
    }

    pub fn bytes(&mut self) -> &mut [u8; PAGE_SIZE] {
        // SAFETY: the page is owned.
        unsafe { &mut *(pool_address(self.0) as *mut _) }
    }

    pub fn frame(&self) -> Frame {
        self.0
    }

    pub fn into_frame(self) -> Frame {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        FREE.lock().unwrap().push(self.0);
    }
}

#[derive(Clone, Copy)]
pub struct TokenPage(Frame);

impl TokenPage {
    pub fn new() -> Option<Self> {
        Page::zeroed().map(Page::into_frame).map(Self)
    }

    pub fn frame(self) -> Frame {
        self.0
    }

    pub fn record<R: Record>(self, index: usize) -> &'static R {
        let offset = index * R::TABLE.record_size() % PAGE_SIZE;
        // SAFETY: it lies within the page, is aligned, and any bytes are valid.
        unsafe { &*((pool_address(self.0) + offset as u64) as *const R) }
    }
}

pub fn leak_page<T: FromZeros>() -> Option<(&'static mut T, Frame)> {
    let frame = Page::zeroed()?.into_frame();
    // SAFETY: the page is zeros, and nobody else's.
    Some((unsafe { &mut *(pool_address(frame) as *mut T) }, frame))
}

pub fn try_box<T>() -> Option<Box<MaybeUninit<T>>> {
    Some(Box::new_uninit())
}

pub fn kernel_stacks() -> usize {
    tessera_abi::layout::MAX_STACKS
}
