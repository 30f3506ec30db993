//! Arm's SMMUv3 (IHI 0070), translating at stage 1. It reads its tables and queues past the caches.

use tessera_drivers::io::Mmio;
use tessera_interfaces::Result;
use tessera_interfaces::iommu::Target;
use tessera_runtime::Errno;

use crate::memory::Memory;
use crate::pages::Format;
use crate::report::Fault;
use crate::unit::{Remapper, set_wide, settle};

pub const IDR0: usize = 0;
pub const IDR1: usize = 4;
pub const IDR5: usize = 0x14;
/// This and `IRQ_CTRL` are each followed by a register that acknowledges them.
pub const CR0: usize = 0x20;
const CR1: usize = 0x28;
const CR2: usize = 0x2c;
pub const GBPA: usize = 0x44;
pub const IRQ_CTRL: usize = 0x50;
const GERROR: usize = 0x60;
const GERRORN: usize = 0x64;
pub const STRTAB_BASE: usize = 0x80;
pub const STRTAB_BASE_CFG: usize = 0x88;
pub const CMDQ_BASE: usize = 0x90;
pub const CMDQ_PROD: usize = 0x98;
pub const CMDQ_CONS: usize = 0x9c;
pub const EVENTQ_BASE: usize = 0xa0;
const EVENTQ_IRQ_CFG0: usize = 0xb0;
pub const EVENTQ_PROD: usize = 0x1_00a8;
pub const EVENTQ_CONS: usize = 0x1_00ac;

const CFGI_STE: u64 = 0x03;
const CFGI_ALL: [u64; 2] = [0x04, 31];
const TLBI_NH_ASID: u64 = 0x11;
const TLBI_EL2_ALL: [u64; 2] = [0x20, 0];
const TLBI_NSNH_ALL: [u64; 2] = [0x30, 0];
const SYNC: [u64; 2] = [0x46, 0];

const OUTER_SHAREABLE: u64 = 2;
/// The size of a stream's entry, and of a context descriptor.
const ENTRY: u64 = 64;
/// A page holds the entries of this many bits of stream id.
const SPLIT: u32 = 6;
/// Memory attributes, in the order of [`Target`]: write-back, uncached, and a device's.
const MAIR: u64 = 0x04_44_ff;

fn flags(target: Target, block: bool) -> Option<u64> {
    const UNPRIVILEGED: u64 = 1 << 6;
    const ACCESSED: u64 = 1 << 10;
    const NOT_GLOBAL: u64 = 1 << 11;
    const NEVER_EXECUTE: u64 = 3 << 53;
    let (kind, shared) = (if block { 1 } else { 3 }, if target == Target::Cached { 3 } else { 2 });
    let rights = UNPRIVILEGED | ACCESSED | NOT_GLOBAL | NEVER_EXECUTE;
    Some(kind | (target as u64) << 2 | shared << 8 | rights)
}

/// A ring of at most a page. An index has one more bit than its entries need, which tells laps apart.
struct Queue {
    base: u64,
    bits: u32,
    entry: u64,
    /// The next to write or to read.
    index: u32,
}

impl Queue {
    fn new(memory: &mut Memory, entry: u64, most_bits: u32) -> Result<Self> {
        let bits = most_bits.min((4096 / entry).ilog2());
        Ok(Self { base: memory.take_page()?, bits, entry, index: 0 })
    }

    fn wrap(&self, index: u32) -> u32 {
        index % (2 << self.bits)
    }

    /// Returns the address of the entry that it passes.
    fn advance(&mut self) -> u64 {
        let place = self.base + u64::from(self.index % (1 << self.bits)) * self.entry;
        self.index = self.wrap(self.index + 1);
        place
    }
}

pub struct Smmu<R> {
    registers: R,
    streams: u64,
    stream_bits: u32,
    has_two_levels: bool,
    /// The code for the width of physical addresses.
    output_size: u64,
    commands: Queue,
    events: Queue,
}

fn control(registers: &impl Mmio, offset: usize, value: u32) -> Result<()> {
    registers.set(offset, value);
    settle(|| registers.get(offset + 4) == value)
}

/// Turns it off, in the way that lets nothing through.
fn shut(registers: &impl Mmio) -> Result<()> {
    const UPDATE: u32 = 1 << 31;
    const ABORT: u32 = 1 << 20;
    let is_updated = || registers.get(GBPA) & UPDATE == 0;
    settle(is_updated)?;
    registers.set(GBPA, registers.get(GBPA) | UPDATE | ABORT);
    settle(is_updated)?;
    control(registers, CR0, 0)?;
    control(registers, IRQ_CTRL, 0)
}

fn is_usable([idr0, idr1, idr5]: [u32; 3]) -> bool {
    let has_format = idr0 & 1 << 1 != 0 && idr0 & 1 << 3 != 0 && idr5 & 1 << 4 != 0;
    let (only_big_endian, always_stalls) = (idr0 >> 21 & 3 == 3, idr0 >> 24 & 3 == 2);
    let has_fixed_places = idr1 >> 29 & 3 != 0;
    has_format && !only_big_endian && !always_stalls && !has_fixed_places
}

impl<R: Mmio> Smmu<R> {
    pub fn new(registers: R, memory: &mut Memory) -> Result<Self> {
        shut(&registers)?;
        let ids @ [idr0, idr1, idr5] = [IDR0, IDR1, IDR5].map(|offset| registers.get(offset));
        if !is_usable(ids) {
            return Err(Errno::EOPNOTSUPP);
        }
        let has_two_levels = idr0 >> 27 & 3 == 1 && idr1 & 0x3f > SPLIT;
        // Higher ids stay blocked. It keeps the table within 128 KiB.
        let stream_bits = (idr1 & 0x3f).min(if has_two_levels { 20 } else { 11 });
        let len = if has_two_levels { 8 << (stream_bits - SPLIT) } else { ENTRY << stream_bits };
        let mut smmu = Self {
            registers,
            streams: memory.take(len.max(ENTRY) as usize)?,
            stream_bits,
            has_two_levels,
            output_size: u64::from(idr5 & 7).min(5),
            commands: Queue::new(memory, 16, idr1 >> 21 & 31)?,
            events: Queue::new(memory, 32, idr1 >> 16 & 31)?,
        };
        smmu.enable(memory, idr0)?;
        Ok(smmu)
    }

    fn enable(&mut self, memory: &Memory, idr0: u32) -> Result<()> {
        const TRANSLATE: u32 = 1;
        const EVENTS: u32 = 1 << 2;
        const COMMANDS: u32 = 1 << 3;
        const RECORD_BAD_STREAMS: u32 = 1 << 1;
        const IGNORE_CORES_INVALIDATIONS: u32 = 1 << 2;
        const HAS_EL2: u32 = 1 << 9;
        const HAS_MESSAGES: u32 = 1 << 13;
        let registers = &self.registers;
        registers.set(CR1, (OUTER_SHAREABLE << 10 | OUTER_SHAREABLE << 4) as u32);
        registers.set(CR2, RECORD_BAD_STREAMS | IGNORE_CORES_INVALIDATIONS);
        set_wide(registers, STRTAB_BASE, self.streams);
        let levels = if self.has_two_levels { 1 << 16 | SPLIT << 6 } else { 0 };
        registers.set(STRTAB_BASE_CFG, levels | self.stream_bits);
        for (base, queue) in [(CMDQ_BASE, &self.commands), (EVENTQ_BASE, &self.events)] {
            set_wide(registers, base, queue.base | u64::from(queue.bits));
        }
        for index in [CMDQ_PROD, CMDQ_CONS, EVENTQ_PROD, EVENTQ_CONS] {
            registers.set(index, 0);
        }
        registers.set(GERRORN, registers.get(GERROR));
        if idr0 & HAS_MESSAGES != 0 {
            // With no address it uses its line.
            set_wide(registers, EVENTQ_IRQ_CFG0, 0);
        }
        control(registers, CR0, COMMANDS)?;
        if idr0 & HAS_EL2 != 0 {
            self.run(memory, TLBI_EL2_ALL)?;
        }
        self.run(memory, CFGI_ALL)?;
        self.run(memory, TLBI_NSNH_ALL)?;
        control(&self.registers, CR0, COMMANDS | EVENTS)?;
        control(&self.registers, IRQ_CTRL, EVENTS)?;
        control(&self.registers, CR0, COMMANDS | EVENTS | TRANSLATE)
    }

    /// Returns once the command has taken effect. After one that is never taken, all fail.
    fn run(&mut self, memory: &Memory, command: [u64; 2]) -> Result<()> {
        let Self { registers, commands, .. } = self;
        let is_empty = |queue: &Queue| queue.wrap(registers.get(CMDQ_CONS)) == queue.index;
        if !is_empty(commands) {
            return Err(Errno::EIO);
        }
        for words in [command, SYNC] {
            memory.set(commands.advance(), &words);
            registers.set(CMDQ_PROD, commands.index);
            settle(|| is_empty(commands))?;
        }
        Ok(())
    }

    /// Section 5.4. Faults are recorded and abort the access, and the upper half is off.
    fn describe_context(&self, memory: &mut Memory, root: u64, asid: u8) -> Result<u64> {
        const WIDTH_48: u64 = 16;
        const NO_UPPER_HALF: u64 = 1 << 30;
        const VALID: u64 = 1 << 31;
        const AARCH64: u64 = 1 << 41;
        const RECORD_AND_ABORT: u64 = 3 << 45;
        const PRIVATE_ASID: u64 = 1 << 47;
        let walk = WIDTH_48 | OUTER_SHAREABLE << 12 | NO_UPPER_HALF | self.output_size << 32;
        let first = walk | VALID | AARCH64 | RECORD_AND_ABORT | PRIVATE_ASID;
        let place = memory.take(ENTRY as usize)?;
        memory.set(place, &[first | u64::from(asid) << 48, root, 0, MAIR]);
        Ok(place)
    }
}

impl<R: Mmio + Send> Remapper for Smmu<R> {
    fn format(&self) -> Format {
        let bits = [32, 36, 40, 42, 44, 48][self.output_size as usize];
        Format { levels: 4, bits, has_blocks: true, flags }
    }

    /// Section 5.2.
    fn attach(&mut self, memory: &mut Memory, requester: u32, root: u64, tag: u16) -> Result<()> {
        const VALID_AT_STAGE_1: u64 = 0b1011;
        const OWN_SHAREABILITY: u64 = 1 << 44;
        let stream = u64::from(requester);
        if stream >> self.stream_bits != 0 {
            return Err(Errno::ERANGE);
        }
        let asid = u8::try_from(tag).map_err(|_| Errno::ENOSPC)?;
        let entry = if self.has_two_levels {
            let above = self.streams + (stream >> SPLIT) * 8;
            memory.table_below(above, u64::from(SPLIT) + 1)? + stream % (1 << SPLIT) * ENTRY
        } else {
            self.streams + stream * ENTRY
        };
        let context = self.describe_context(memory, root, asid)?;
        // It may read an entry's words at different times, so it must see the rest before the first.
        let words = [context | VALID_AT_STAGE_1, OUTER_SHAREABLE << 6 | OWN_SHAREABILITY];
        for index in [1, 0] {
            memory.set(entry + index as u64 * 8, &[words[index]]);
            self.run(memory, [CFGI_STE | stream << 32, 0])?;
        }
        Ok(())
    }

    fn invalidate(&mut self, memory: &Memory, tag: u16) -> Result<()> {
        self.run(memory, [TLBI_NH_ASID | u64::from(tag) << 48, 0])
    }

    /// Section 7.3.
    fn take_fault(&mut self, memory: &Memory) -> Option<Fault> {
        /// It changes at each overflow, and is acknowledged by copying it.
        const OVERFLOW: u32 = 1 << 31;
        /// QEMU says this of a full queue.
        const WRITE_FAILED: u32 = 1 << 2;
        const READ: u64 = 1 << 35;
        let Self { registers, events, .. } = self;
        let (written, taken) = (registers.get(EVENTQ_PROD), registers.get(EVENTQ_CONS));
        if events.wrap(written) == events.index {
            let acknowledged = registers.get(GERRORN);
            let failed = (registers.get(GERROR) ^ acknowledged) & WRITE_FAILED;
            if failed == 0 && (written ^ taken) & OVERFLOW == 0 {
                return None;
            }
            registers.set(GERRORN, acknowledged ^ failed);
            registers.set(EVENTQ_CONS, written & OVERFLOW | events.index);
            return Some(Fault::Overflow);
        }
        let place = events.advance();
        let [first, how, address] = [0, 8, 16].map(|offset| memory.get(place + offset));
        registers.set(EVENTQ_CONS, taken & OVERFLOW | events.index);
        let requester = (first >> 32) as u32;
        Some(match first as u8 {
            0x10..=0x13 => Fault::Access { requester, address, write: how & READ == 0 },
            kind => Fault::Event { requester, kind },
        })
    }
}
