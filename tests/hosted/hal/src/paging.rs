//! Page tables, as ordered maps.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use tessera_abi::layout::{FRAMES_PER_CHUNK, PAGE_SIZE};
use tessera_abi::{Access, Frame};

use crate::device::Caching;
use crate::pool::Page;
use crate::{Cpu, SpinLock};

/// A table's ASID, plus one.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root(pub u64);

#[derive(Clone, Copy)]
pub enum Owner {
    Slot(u8),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pte(Option<(Frame, Access)>);

impl Pte {
    pub const EMPTY: Self = Self(None);

    pub fn user(frame: Frame, access: Access) -> Self {
        Self(Some((frame, if access.is_empty() { access } else { access | Access::READ })))
    }

    pub fn kernel(frame: Frame, access: Access, _: Owner) -> Self {
        Self::user(frame, access)
    }

    pub fn set(&mut self, new: Self) {
        *self = new;
    }

    pub fn with_caching(self, _: Caching) -> Self {
        self
    }

    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }

    pub fn frame(self) -> Frame {
        self.0.unwrap_or_default().0
    }

    pub fn access(self) -> Access {
        self.0.unwrap_or_default().1
    }

    pub fn read_only(self) -> Self {
        Self(self.0.map(|(frame, access)| (frame, access - Access::WRITE)))
    }
}

/// Every table's entries, by ASID and address. The hardware reads them without the table's lock. They are
/// never freed, so one can be lent out.
static ENTRIES: Mutex<BTreeMap<(u16, u64), Place>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct Place(*mut Pte);

// SAFETY: only one thread runs at a time.
unsafe impl Send for Place {}

impl Place {
    fn entry<'a>(self) -> &'a mut Pte {
        // SAFETY: it is never freed, and each borrower holds its table's lock or runs alone.
        unsafe { &mut *self.0 }
    }
}

pub struct PageTable(u16);

pub static KERNEL: SpinLock<PageTable> = SpinLock::new(PageTable(0));

/// What the running core's MMU finds.
pub fn look_up(address: u64) -> Pte {
    match Cpu::current().root.load(Relaxed).saturating_sub(1) {
        _ if address >> 63 != 0 => PageTable(0).get(address),
        0 => Pte::EMPTY,
        asid => PageTable(asid as u16).get(address),
    }
}

/// A number that follows from every entry of every table.
pub fn digest() -> u64 {
    ENTRIES.lock().unwrap().iter().fold(0, |sum: u64, (&(asid, address), place)| {
        let Pte(Some((frame, access))) = *place.entry() else { return sum };
        let entry = u64::from(asid) << 48 | frame.address() | u64::from(access.bits());
        sum.wrapping_add(entry.wrapping_mul(address | 1))
    })
}

impl PageTable {
    pub fn new_user(asid: u16) -> Option<Self> {
        Some(Self(asid))
    }

    pub fn root(&self) -> Root {
        Root(u64::from(self.0) + 1)
    }

    pub fn tables(&self) -> u32 {
        0
    }

    fn key(&self, address: u64) -> (u16, u64) {
        (self.0, address & !(PAGE_SIZE as u64 - 1))
    }

    pub fn entry(&mut self, address: u64) -> Option<&mut Pte> {
        let new = || Place(Box::into_raw(Box::default()));
        Some(ENTRIES.lock().unwrap().entry(self.key(address)).or_insert_with(new).entry())
    }

    pub fn existing_entry(&mut self, address: u64) -> Option<&mut Pte> {
        ENTRIES.lock().unwrap().get(&self.key(address)).map(|place| place.entry())
    }

    pub fn get(&mut self, address: u64) -> Pte {
        self.existing_entry(address).map_or(Pte::EMPTY, |entry| *entry)
    }

    pub fn replace_block(&mut self, address: u64, first: Option<Pte>) -> Option<()> {
        for index in 0..FRAMES_PER_CHUNK as u32 {
            let page = first.map(|first| (Frame(first.frame().0 + index), first.access()));
            *self.entry(address + Frame(index).address())? = Pte(page);
        }
        Some(())
    }

    pub fn walk(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &mut Pte) -> ControlFlow<()>,
    ) -> u64 {
        let keys = (self.0, range.start)..(self.0, range.end);
        let all = Vec::from_iter(ENTRIES.lock().unwrap().range(keys).map(|(key, it)| (key.1, *it)));
        let mut used = all.into_iter().filter(|(_, place)| !place.entry().is_empty());
        let stop = used.find(|&(address, place)| visit(address, place.entry()).is_break());
        stop.map_or(range.end, |(address, _)| address)
    }

    pub fn free_pages(&mut self, range: Range<u64>) {
        self.walk(range, |_, entry| {
            drop(Page(std::mem::take(entry).frame()));
            ControlFlow::Continue(())
        });
    }

    pub fn flush(&self, _: Range<u64>) {}

    pub fn prune(&mut self, _: Range<u64>) {}

    pub fn clear(&mut self) {}
}
