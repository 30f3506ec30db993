//! Four-level page tables with 4 KiB pages, which both architectures have.
//!
//! The hardware never writes them (accessed and dirty bits are set in advance), so the owner of a
//! [`PageTable`] sees plain memory. After changing entries it calls [`PageTable::flush`], or just
//! [`publish_entries`](crate::publish_entries) if they were empty before.
//!
//! The kernel half's tables are write-protected, so an entry there changes only by [`Pte::set`].

use core::ops::{ControlFlow, Range};

use tessera_abi::Frame;
use tessera_abi::layout::{CHUNK_SIZE, MAX_DOMAINS, PAGE_SIZE, SLOTS_BASE, USER_END};

use crate::physical::{pool_address, pool_frame};
use crate::pool::Page;
use crate::{Pte, SpinLock, arch};

const ENTRIES: usize = 512;
const TOP: u32 = 3;

#[repr(C, align(4096))]
pub(crate) struct Table(pub [Pte; ENTRIES]);

/// What a core loads to make a table its user half.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root(pub u64);

/// Who may reach a page of the kernel half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The domain in this slot, and the core.
    Slot(u8),
    /// Domains that have the frame window, and the core.
    Window,
}

impl Owner {
    pub const CORE: Self = Self::Slot(0);
}

pub struct PageTable {
    top: *mut Table,
    /// 0 for the kernel half. Services have those up to `MAX_DOMAINS`, and applications the rest.
    asid: u16,
    /// How many tables lie below the top one.
    tables: u32,
}

// SAFETY: a `PageTable` owns its tables.
unsafe impl Send for PageTable {}

/// The kernel half, which every space shares: the core, the window and the IC1 domains.
pub static KERNEL: SpinLock<PageTable> =
    SpinLock::new(PageTable { top: &raw mut arch::KERNEL_TOP, asid: 0, tables: 0 });

const fn shift(level: u32) -> u32 {
    12 + 9 * level
}

const fn index(address: u64, level: u32) -> usize {
    (address >> shift(level)) as usize % ENTRIES
}

/// # Safety
/// `entry` must point to a table, which the caller may use for `'a`.
#[inline(always)]
unsafe fn child<'a>(entry: Pte) -> &'a mut Table {
    // SAFETY: tables lie in the image or the pool, and the caller's promise.
    unsafe { &mut *(pool_address(entry.frame()) as *mut Table) }
}

/// The 2 MiB entries of the first three gigabytes of the slots, which hold the pool and the core's area.
pub(crate) static mut CORE_BLOCKS: [Table; 3] = [const { Table([Pte::EMPTY; _]) }; _];

/// Sets one of those without the lock on [`KERNEL`], whose holder may be
/// the one who needs more memory. Each such entry has one writer at a time.
pub(crate) fn set_core_block(address: u64, block: Pte) {
    let index = (address - SLOTS_BASE) as usize / CHUNK_SIZE;
    assert!(index < 3 * ENTRIES);
    // SAFETY: boot code has put these tables in place, and no walk goes through these entries.
    unsafe { &mut *(&raw mut CORE_BLOCKS).cast::<Pte>().add(index) }.set(block);
    arch::publish_entries();
}

impl PageTable {
    /// An empty user half. `asid` is not 0, and no other table has it. It is never freed.
    pub fn new_user(asid: u16) -> Option<Self> {
        let top = pool_address(Page::zeroed()?.into_frame()) as *mut Table;
        // SAFETY: the page is new.
        arch::share_kernel_half(unsafe { &mut *top });
        Some(Self { top, asid, tables: 0 })
    }

    pub fn root(&self) -> Root {
        arch::root(pool_frame(self.top as u64), self.asid)
    }

    #[inline]
    pub fn tables(&self) -> u32 {
        self.tables
    }

    /// The table at `level` that covers `address`, made if it is missing and `create` says so.
    #[inline(always)]
    fn table(&mut self, address: u64, level: u32, create: bool) -> Option<&mut Table> {
        // SAFETY: `self` owns the tables, and is borrowed.
        let mut table = unsafe { &mut *self.top };
        for above in (level + 1..=TOP).rev() {
            let entry = &mut table.0[index(address, above)];
            if !entry.is_table() {
                if !create || !entry.is_empty() {
                    return None;
                }
                add_table(entry, self.asid)?;
                self.tables += 1;
            }
            // SAFETY: as above.
            table = unsafe { child(*entry) };
        }
        Some(table)
    }

    /// The entries from `address` to the end of its last-level table. `None` is a lack of memory.
    #[inline]
    pub fn entries(&mut self, address: u64) -> Option<&mut [Pte]> {
        Some(&mut self.table(address, 0, true)?.0[index(address, 0)..])
    }

    /// The entry for `address`. `None` is a lack of memory.
    #[inline]
    pub fn entry(&mut self, address: u64) -> Option<&mut Pte> {
        Some(&mut self.table(address, 0, true)?.0[index(address, 0)])
    }

    #[inline]
    pub fn existing_entry(&mut self, address: u64) -> Option<&mut Pte> {
        Some(&mut self.table(address, 0, false)?.0[index(address, 0)])
    }

    #[inline]
    pub fn get(&mut self, address: u64) -> Pte {
        self.existing_entry(address).map_or(Pte::EMPTY, |entry| *entry)
    }

    pub(crate) fn set_block(&mut self, address: u64, block: Pte) -> Option<()> {
        self.table(address, 1, true)?.0[index(address, 1)].set(block);
        arch::publish_entries();
        Some(())
    }

    /// Maps the 2 MiB from `address` as `first` maps their first page, or unmaps them. They must hold no
    /// pages. `None` is a lack of memory.
    pub fn replace_block(&mut self, address: u64, first: Option<Pte>) -> Option<()> {
        let entry = &mut self.table(address, 1, true)?.0[index(address, 1)];
        let old = *entry;
        entry.set(Pte::EMPTY);
        if !old.is_empty() {
            self.flush(address..address + CHUNK_SIZE as u64);
        }
        if old.is_table() {
            // SAFETY: it is unlinked, and a flush of so many pages leaves no walk cached.
            unsafe {
                match self.asid {
                    0 => arch::free_kernel_table(old.frame()),
                    _ => drop(Page::from_frame(old.frame())),
                }
            }
            self.tables -= 1;
        }
        // Another core may use the entry at once, so the contents must be there first.
        arch::publish_entries();
        first.map_or(Some(()), |first| self.set_block(address, first.into_block()))
    }

    /// Visits the entries in `range` that are not empty, in order. Returns the address of the one at
    /// which `visit` broke off, or the end of the range.
    #[inline]
    pub fn walk(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &mut Pte) -> ControlFlow<()>,
    ) -> u64 {
        let mut address = range.start;
        while let Some((start, entries)) = self.next_entries(address..range.end) {
            let mut next = 0;
            while let Some(found) = next_used(entries, next) {
                address = start + (found * PAGE_SIZE) as u64;
                if visit(address, &mut entries[found]).is_break() {
                    return address;
                }
                next = found + 1;
            }
            address = start + (entries.len() * PAGE_SIZE) as u64;
        }
        range.end
    }

    /// The first stretch of `range` that has a last-level table, with its address.
    fn next_entries(&mut self, range: Range<u64>) -> Option<(u64, &mut [Pte])> {
        let mut address = range.start;
        'search: while address < range.end {
            // SAFETY: `self` owns the tables, and is borrowed.
            let mut table = unsafe { &mut *self.top };
            for level in (1..=TOP).rev() {
                let first = index(address, level);
                let len = ((range.end - 1) >> shift(level)) - (address >> shift(level)) + 1;
                let entries = &table.0[first..(first + len as usize).min(ENTRIES)];
                let skipped = next_used(entries, 0).unwrap_or(entries.len());
                if skipped != 0 {
                    address = ((address >> shift(level)) + skipped as u64) << shift(level);
                }
                let Some(&entry) = entries.get(skipped) else { continue 'search };
                assert!(entry.is_table(), "a walk met a block");
                // SAFETY: as above.
                table = unsafe { child(entry) };
            }
            let first = index(address, 0);
            let len = (range.end - address) as usize / PAGE_SIZE;
            return Some((address, &mut table.0[first..(first + len).min(ENTRIES)]));
        }
        None
    }

    /// Makes every core forget what it has cached of `range`.
    #[inline]
    pub fn flush(&self, range: Range<u64>) {
        if self.asid == 0 { arch::flush_kernel() } else { arch::flush_user(self.root(), range) }
    }

    /// Unmaps a range that holds only pages of the pool, mapped nowhere else, and frees them.
    pub fn free_pages(&mut self, range: Range<u64>) {
        let mut address = range.start;
        while address < range.end {
            let mut frames = [Frame::NONE; 64];
            let mut free = frames.iter_mut();
            let start = address;
            address = self.walk(address..range.end, |_, entry| {
                let Some(slot) = free.next() else { return ControlFlow::Break(()) };
                *slot = entry.frame();
                entry.set(Pte::EMPTY);
                ControlFlow::Continue(())
            });
            self.flush(start..address);
            for frame in frames.into_iter().take_while(|&frame| frame != Frame::NONE) {
                // SAFETY: that was its only mapping, and the TLBs are flushed.
                drop(unsafe { Page::from_frame(frame) });
            }
        }
    }

    /// Frees those of a user half's tables that touch `range` and are empty.
    pub fn prune(&mut self, range: Range<u64>) {
        /// Takes empty tables out from below `table`, and chains them through their first entries.
        /// A page's address is not a valid entry, so a walker that still reaches them finds nothing.
        fn unlink(table: &mut Table, level: u32, range: Range<u64>, chain: &mut u64) {
            let (first, last) = (index(range.start, level), index(range.end - 1, level));
            let mut next = first;
            while let Some(found) = next_used(&table.0[..=last], next) {
                // SAFETY: the caller owns the tables, and a user half has no blocks.
                let below = unsafe { child(table.0[found]) };
                if level > 1 {
                    let base =
                        ((range.start >> shift(level)) + (found - first) as u64) << shift(level);
                    let part = base.max(range.start)..range.end.min(base + (1 << shift(level)));
                    unlink(below, level - 1, part, chain);
                }
                if next_used(&below.0, 0).is_none() {
                    table.0[found] = Pte::EMPTY;
                    below.0[0] = Pte(core::mem::replace(chain, &raw mut *below as u64));
                }
                next = found + 1;
            }
        }
        assert!(self.asid != 0 && range.end <= USER_END);
        let mut chain = 0;
        if !range.is_empty() {
            // SAFETY: `self` owns the tables, and is borrowed.
            unlink(unsafe { &mut *self.top }, TOP, range, &mut chain);
        }
        if chain != 0 {
            // Flushing single pages would leave cached walks.
            self.flush(0..USER_END);
        }
        while chain != 0 {
            // SAFETY: `unlink` put the link there, the table is unlinked, and no walk is cached.
            unsafe {
                let next = (*(chain as *const Table)).0[0].0;
                drop(Page::from_frame(pool_frame(core::mem::replace(&mut chain, next))));
            }
            self.tables -= 1;
        }
    }

    /// Frees all of a user half's tables but the top one.
    pub fn clear(&mut self) {
        /// # Safety
        /// Nothing may use the table any more.
        unsafe fn free(entry: Pte, level: u32) {
            // SAFETY: the caller's promise, which covers the tables below too.
            unsafe {
                let mut next = 0;
                while let Some(found) =
                    if level == 0 { None } else { next_used(&child(entry).0, next) }
                {
                    free(child(entry).0[found], level - 1);
                    next = found + 1;
                }
                drop(Page::from_frame(entry.frame()));
            }
        }
        assert_ne!(self.asid, 0);
        self.tables = 0;
        // SAFETY: `self` owns the tables, and is borrowed.
        let user_half = &mut unsafe { &mut *self.top }.0[..ENTRIES / 2];
        let mut next = 0;
        while let Some(found) = next_used(user_half, next) {
            let entry = core::mem::replace(&mut user_half[found], Pte::EMPTY);
            // A core that still has this root loaded may walk it speculatively.
            self.flush(0..USER_END);
            // SAFETY: it is unlinked, and no walk is cached.
            unsafe { free(entry, TOP - 1) };
            next = found + 1;
        }
    }
}

#[cold]
fn add_table(entry: &mut Pte, asid: u16) -> Option<()> {
    let frame = match usize::from(asid) {
        0 => arch::new_kernel_table()?,
        1..=MAX_DOMAINS => Page::vital()?.into_frame(),
        _ => Page::spare()?.into_frame(),
    };
    // The zeros must reach the hardware's walker before the pointer to them does.
    arch::publish_entries();
    match asid {
        0 => entry.set(Pte::table(frame, false)),
        _ => *entry = Pte::table(frame, true),
    }
    Some(())
}

/// The first entry from `from` on that is not empty. Tables are sparse, so it skips in eights.
#[inline(always)]
fn next_used(entries: &[Pte], mut from: usize) -> Option<usize> {
    if !entries.get(from)?.is_empty() {
        return Some(from);
    }
    while let Some(group) = entries[from..].first_chunk::<8>()
        && group.iter().fold(0, |bits, entry| bits | entry.0) == 0
    {
        from += 8;
    }
    entries[from..].iter().position(|entry| !entry.is_empty()).map(|found| from + found)
}
