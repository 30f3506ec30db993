//! A remapping unit of Intel's VT-d, in legacy mode with queued invalidation.

use tessera_drivers::io::Mmio;
use tessera_interfaces::Result;
use tessera_interfaces::iommu::Target;
use tessera_runtime::Errno;

use crate::memory::Memory;
use crate::pages::Format;
use crate::report::Fault;
use crate::unit::{Remapper, set_wide, settle};

pub const CAP: usize = 0x08;
pub const ECAP: usize = 0x10;
pub const GCMD: usize = 0x18;
pub const GSTS: usize = 0x1c;
pub const RTADDR: usize = 0x20;
pub const FSTS: usize = 0x34;
/// devmgr writes the message that follows it.
const FECTL: usize = 0x38;
const PMEN: usize = 0x64;
pub const IQH: usize = 0x80;
pub const IQT: usize = 0x88;
pub const IQA: usize = 0x90;

// Commands, and their status.
const TRANSLATE: u32 = 1 << 31;
const SET_ROOT: u32 = 1 << 30;
const QUEUE: u32 = 1 << 26;
/// The others act once, and must not be written back.
const LASTING: u32 = 0x96ff_ffff;

// Descriptors.
const CONTEXTS: u64 = 1;
const PAGES: u64 = 2;
const WAIT: u64 = 5;
const EVERYWHERE: u64 = 1 << 4;
const IN_DOMAIN: u64 = 2 << 4;

const PRESENT: u64 = 1;
/// The size of a root entry, a context entry, a descriptor and a fault's record.
const ENTRY: u64 = 16;

/// Interrupts are not translated, and no entry may lead to them.
fn flags(target: Target, block: bool) -> Option<u64> {
    const READ_WRITE: u64 = 3;
    (target != Target::Doorbell).then_some(READ_WRITE | u64::from(block) << 7)
}

fn get_wide(registers: &impl Mmio, offset: usize) -> u64 {
    u64::from(registers.get(offset)) | u64::from(registers.get(offset + 4)) << 32
}

pub struct Vtd<R> {
    registers: R,
    capabilities: u64,
    levels: u32,
    buses: u64,
    queue: u64,
    /// The offset in the queue of the next descriptor.
    tail: u32,
    /// Where the hardware says that it has come to a wait.
    status: u64,
    /// The last one has not been seen to finish.
    is_busy: bool,
}

impl<R: Mmio> Vtd<R> {
    /// Translation is never turned off, since that lets everything through. If it is on from before a
    /// restart, these pages are the same as then, and no other is used again until the caches are empty.
    pub fn new(registers: R, memory: &mut Memory) -> Result<Self> {
        const HAS_QUEUE: u32 = 1 << 1;
        let capabilities = get_wide(&registers, CAP);
        // More levels than four would map no more RAM.
        let levels = [4, 3].into_iter().find(|levels| capabilities >> (6 + levels) & 1 != 0);
        let levels = levels.filter(|_| registers.get(ECAP) & HAS_QUEUE != 0);
        let mut unit = Self {
            registers,
            capabilities,
            levels: levels.ok_or(Errno::EOPNOTSUPP)?,
            buses: memory.take_page()?,
            queue: memory.take_page()?,
            tail: 0,
            status: memory.take(64)?,
            is_busy: false,
        };
        unit.enable(memory)?;
        Ok(unit)
    }

    fn enable(&mut self, memory: &Memory) -> Result<()> {
        const HAS_PROTECTED_RANGES: u64 = 3 << 5;
        const QUEUE_ERRORS: u32 = 7 << 4;
        let registers = &self.registers;
        if registers.get(GSTS) & QUEUE != 0 {
            settle(|| registers.get(IQH) == registers.get(IQT))?;
            self.command(QUEUE, false)?;
        }
        registers.set(FSTS, QUEUE_ERRORS);
        set_wide(registers, IQT, 0);
        set_wide(registers, IQA, self.queue);
        self.command(QUEUE, true)?;
        set_wide(registers, RTADDR, self.buses);
        self.command(SET_ROOT, true)?;
        self.invalidate_all(memory)?;
        self.command(TRANSLATE, true)?;
        // Firmware may have shut devices out of some RAM until now.
        if self.capabilities & HAS_PROTECTED_RANGES != 0 {
            self.registers.set(PMEN, 0);
            settle(|| self.registers.get(PMEN) & 1 == 0)?;
        }
        // A fault that is left from before would keep it from interrupting.
        for _ in 0..=self.records().count() {
            self.next_fault();
        }
        self.registers.set(FECTL, 0);
        Ok(())
    }

    fn command(&self, bit: u32, on: bool) -> Result<()> {
        let wanted = if on { bit } else { 0 };
        self.registers.set(GCMD, self.registers.get(GSTS) & LASTING & !bit | wanted);
        settle(|| self.registers.get(GSTS) & bit == wanted)
    }

    /// Returns once the descriptor has taken effect. An invalidation also flushes the chipset's write
    /// buffer. After one that does not finish, all fail.
    fn run(&mut self, memory: &Memory, descriptor: u64) -> Result<()> {
        const WRITE_ONE: u64 = 1 << 5 | 1 << 32;
        if core::mem::replace(&mut self.is_busy, true) {
            return Err(Errno::EIO);
        }
        memory.set(self.status, &[0]);
        for words in [[descriptor, 0], [WAIT | WRITE_ONE, self.status]] {
            memory.set(self.queue + u64::from(self.tail), &words);
            self.tail = (self.tail + ENTRY as u32) % 4096;
        }
        self.registers.set(IQT, self.tail);
        settle(|| memory.get(self.status) == 1).inspect(|()| self.is_busy = false)
    }

    /// It drains writes and reads, where it can.
    fn invalidate_pages(&mut self, memory: &Memory, which: u64) -> Result<()> {
        self.run(memory, PAGES | which | (self.capabilities >> 54 & 3) << 6)
    }

    fn invalidate_all(&mut self, memory: &Memory) -> Result<()> {
        self.run(memory, CONTEXTS | EVERYWHERE)?;
        self.invalidate_pages(memory, EVERYWHERE)
    }

    /// The offsets of the faults' records, from the oldest.
    fn records(&self) -> impl Iterator<Item = usize> + use<R> {
        let (first, count) =
            (self.capabilities >> 24 & 0x3ff, (self.capabilities >> 40 & 0xff) + 1);
        let oldest = u64::from(self.registers.get(FSTS) >> 8 & 0xff);
        (0..count).map(move |n| ((first + (oldest + n) % count) * ENTRY) as usize)
    }

    fn next_fault(&self) -> Option<Fault> {
        const OVERFLOW: u32 = 1;
        const FULL: u32 = 1 << 31;
        const READ: u32 = 1 << 30;
        let registers = &self.registers;
        let Some(record) = self.records().find(|at| registers.get(at + 12) & FULL != 0) else {
            let overflowed = registers.get(FSTS) & OVERFLOW != 0;
            return overflowed.then(|| registers.set(FSTS, OVERFLOW)).map(|()| Fault::Overflow);
        };
        let fault = Fault::Access {
            requester: registers.get(record + 8) & 0xffff,
            address: get_wide(registers, record) & !0xfff,
            write: registers.get(record + 12) & READ == 0,
        };
        registers.set(record + 12, FULL);
        Some(fault)
    }
}

impl<R: Mmio + Send> Remapper for Vtd<R> {
    fn format(&self) -> Format {
        let bits = ((self.capabilities >> 16 & 0x3f) as u32 + 1).min(12 + 9 * self.levels);
        Format { levels: self.levels, bits, has_blocks: self.capabilities >> 34 & 1 != 0, flags }
    }

    fn attach(&mut self, memory: &mut Memory, requester: u32, root: u64, tag: u16) -> Result<()> {
        let [bus, function] = u16::try_from(requester).map_err(|_| Errno::ERANGE)?.to_be_bytes();
        if u64::from(tag) >> (4 + 2 * (self.capabilities & 7)) != 0 {
            return Err(Errno::ENOSPC);
        }
        let contexts = memory.table_below(self.buses + u64::from(bus) * ENTRY, PRESENT)?;
        let words = [root | PRESENT, u64::from(tag) << 8 | u64::from(self.levels - 2)];
        memory.set(contexts + u64::from(function) * ENTRY, &words);
        // In caching mode the empty entry may be cached, under the tag 0.
        self.invalidate_all(memory)
    }

    fn invalidate(&mut self, memory: &Memory, tag: u16) -> Result<()> {
        self.invalidate_pages(memory, IN_DOMAIN | u64::from(tag) << 16)
    }

    fn take_fault(&mut self, _: &Memory) -> Option<Fault> {
        self.next_fault()
    }
}
