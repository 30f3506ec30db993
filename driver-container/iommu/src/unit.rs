//! One IOMMU of either kind: its tables, and who is attached to each.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use tessera_drivers::delay::{self, SECOND};
use tessera_drivers::io::Mmio;
use tessera_interfaces::Result;
use tessera_interfaces::iommu::{Names, Table, Target};
use tessera_runtime::{Errno, Instant};

use crate::memory::Memory;
use crate::pages::{Format, Pages};
use crate::report::{Fault, Reporter};

/// The hardware. It starts with every requester blocked. A `tag` marks what it caches of one table, and
/// counts from 1.
pub trait Remapper: Send {
    fn format(&self) -> Format;
    /// `root` is the first page of the table. The requester has had no other.
    fn attach(&mut self, memory: &mut Memory, requester: u32, root: u64, tag: u16) -> Result<()>;
    /// Drops what it has cached of a table, and waits for the accesses that used that.
    fn invalidate(&mut self, memory: &Memory, tag: u16) -> Result<()>;
    fn take_fault(&mut self, memory: &Memory) -> Option<Fault>;
}

/// Waits for the hardware to do as it was told.
pub fn settle(is_done: impl FnMut() -> bool) -> Result<()> {
    delay::until(SECOND, is_done)
}

/// Both kinds let a register of 64 bits be written in halves, the lower first.
pub fn set_wide(registers: &impl Mmio, offset: usize, value: u64) {
    registers.set(offset, value as u32);
    registers.set(offset + 4, (value >> 32) as u32);
}

struct Attached {
    requester: u32,
    tag: u16,
    reporter: Reporter,
}

pub struct Unit {
    remapper: Box<dyn Remapper>,
    memory: Memory,
    /// In the order of their tags.
    tables: Vec<(Table, Pages)>,
    attached: Vec<Attached>,
    /// For all other requesters together.
    strangers: Reporter,
}

impl Unit {
    pub fn new(remapper: Box<dyn Remapper>, memory: Memory) -> Self {
        let (tables, attached) = Default::default();
        Self { remapper, memory, tables, attached, strangers: Reporter::new(None) }
    }

    fn find(&self, table: &Table) -> Option<(u16, Pages)> {
        (1..).zip(&self.tables).find(|(_, it)| it.0 == *table).map(|(tag, it)| (tag, it.1))
    }

    pub fn attach(&mut self, table: &Table, requester: u32, names: &Names) -> Result<()> {
        let known = self.find(table);
        match self.attached.iter().find(|it| it.requester == requester) {
            Some(held) if known.is_none_or(|(tag, _)| tag != held.tag) => return Err(Errno::EBUSY),
            Some(_) => return Ok(()),
            None => {}
        }
        if known.is_none() {
            self.tables.push((*table, Pages::new(self.remapper.format(), &mut self.memory)?));
        }
        let (tag, pages) = self.find(table).ok_or(Errno::ENOSPC)?;
        self.remapper.attach(&mut self.memory, requester, pages.root, tag)?;
        self.attached.push(Attached { requester, tag, reporter: Reporter::new(Some(*names)) });
        Ok(())
    }

    /// It invalidates too, because VT-d in caching mode remembers that an entry was empty.
    pub fn map(&mut self, table: &Table, range: Range<u64>, target: Target) -> Result<()> {
        let (tag, pages) = self.find(table).ok_or(Errno::ENOENT)?;
        pages.map(&mut self.memory, range, target)?;
        self.remapper.invalidate(&self.memory, tag)
    }

    pub fn unmap(&mut self, table: &Table, range: Range<u64>) -> Result<()> {
        // After a restart it may be gone, and its devices then reach nothing.
        let Some((tag, pages)) = self.find(table) else { return Ok(()) };
        pages.unmap(&self.memory, range)?;
        self.remapper.invalidate(&self.memory, tag)
    }

    /// Takes the oldest fault, and says whether there was one.
    pub fn report_fault(&mut self, now: Instant, print: impl FnOnce(fmt::Arguments)) -> bool {
        let Some(fault) = self.remapper.take_fault(&self.memory) else { return false };
        let culprit = self.attached.iter_mut().find(|it| fault.requester() == Some(it.requester));
        culprit.map_or(&mut self.strangers, |it| &mut it.reporter).report(fault, now, print);
        true
    }
}
