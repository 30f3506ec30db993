//! An SMMU and a VT-d unit that cache all that they may: each answer stays until it is invalidated.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tessera_drivers::io::{Dma, Mmio};

use crate::smmu::*;
use crate::vtd::*;

const ADDRESS: u64 = 0xffff_ffff_f000;
/// VT-d's records of faults.
const RECORDS: usize = 0x200;
const RECORD_COUNT: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Smmu { has_two_levels: bool },
    Vtd { levels: u32, has_blocks: bool },
}

/// A requester's tag, first table and number of levels.
type Context = (u64, u64, u32);

#[derive(Default)]
struct State {
    registers: BTreeMap<usize, u32>,
    contexts: BTreeMap<u32, Option<Context>>,
    /// By tag and page.
    entries: BTreeMap<(u64, u64), Option<u64>>,
    next_record: u32,
    hangs: bool,
    was_reopened: bool,
}

impl State {
    fn at(&mut self, offset: usize) -> &mut u32 {
        self.registers.entry(offset).or_default()
    }

    fn wide(&mut self, offset: usize) -> u64 {
        u64::from(*self.at(offset)) | u64::from(*self.at(offset + 4)) << 32
    }
}

pub struct Model {
    pub kind: Kind,
    pub memory: Dma,
    state: Mutex<State>,
}

pub struct Registers(Arc<Model>);

impl Mmio for Registers {
    fn get(&self, offset: usize) -> u32 {
        *self.0.state().at(offset)
    }

    fn set(&self, offset: usize, value: u32) {
        let (model, state) = (&self.0, &mut *self.0.state());
        let was_open = model.is_open(state);
        match model.kind {
            Kind::Smmu { .. } => model.write_smmu(state, offset, value),
            Kind::Vtd { .. } => model.write_vtd(state, offset, value),
        }
        state.was_reopened |= !was_open && model.is_open(state);
    }
}

impl Model {
    pub fn new(kind: Kind, memory: Dma) -> Arc<Self> {
        let registers = match kind {
            Kind::Smmu { has_two_levels } => {
                let idr0 = 0b1010 | u32::from(has_two_levels) << 27;
                [(IDR0, idr0), (IDR1, 19 << 21 | 4 << 16 | 16), (IDR5, 0x14)]
            }
            Kind::Vtd { levels, has_blocks } => {
                let low = 0x20 << 24 | 47 << 16 | 1 << (6 + levels) | 1 << 7 | 2;
                let high = (RECORD_COUNT - 1) << 8 | u32::from(has_blocks) << 2;
                [(CAP, low), (CAP + 4, high), (ECAP, 2)]
            }
        };
        let state = Mutex::new(State { registers: registers.into(), ..State::default() });
        Arc::new(Self { kind, memory, state })
    }

    pub fn registers(self: &Arc<Self>) -> Registers {
        Registers(self.clone())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn poke(&self, offset: usize, value: u32) {
        *self.state().at(offset) = value;
    }

    pub fn hang(&self) {
        self.state().hangs = true;
    }

    pub fn was_reopened(&self) -> bool {
        self.state().was_reopened
    }

    fn load(&self, address: u64) -> u64 {
        self.memory.read((address - self.memory.bus_address(0)) as usize)
    }

    fn store(&self, address: u64, value: u64) {
        self.memory.write((address - self.memory.bus_address(0)) as usize, value);
    }

    fn write_smmu(&self, state: &mut State, offset: usize, value: u32) {
        *state.at(offset) = if offset == GBPA { value & !(1 << 31) } else { value };
        if offset == CR0 || offset == IRQ_CTRL {
            *state.at(offset + 4) = value;
        }
        let base = state.wide(CMDQ_BASE);
        let size = 1 << (base & 31);
        while *state.at(CR0) & 8 != 0 && !state.hangs {
            let index = *state.at(CMDQ_CONS);
            if index == *state.at(CMDQ_PROD) {
                break;
            }
            let word = self.load((base & !31) + u64::from(index % size) * 16);
            match word as u8 {
                0x03 => drop(state.contexts.remove(&((word >> 32) as u32))),
                0x04 => state.contexts.clear(),
                0x11 => state.entries.retain(|key, _| key.0 != word >> 48),
                0x30 => state.entries.clear(),
                other => assert_eq!(other, 0x46),
            }
            *state.at(CMDQ_CONS) = (index + 1) % (2 * size);
        }
    }

    fn write_vtd(&self, state: &mut State, offset: usize, value: u32) {
        match offset {
            GCMD => *state.at(GSTS) = value | *state.at(GSTS) & 1 << 30,
            FSTS | RECORDS.. => *state.at(offset) &= !value,
            _ => *state.at(offset) = value,
        }
        if *state.at(GSTS) & 1 << 26 == 0 {
            return *state.at(IQH) = 0;
        }
        while *state.at(IQH) != { *state.at(IQT) } && !state.hangs {
            let place = state.wide(IQA) + u64::from(*state.at(IQH));
            let word = self.load(place);
            match word & 0x3f {
                0x11 => state.contexts.clear(),
                0x12 => state.entries.clear(),
                0x22 => state.entries.retain(|key, _| key.0 != word >> 16),
                0x25 => self.store(self.load(place + 8), word >> 32),
                other => panic!("descriptor {other:#x}"),
            }
            *state.at(IQH) = (*state.at(IQH) + 16) % 4096;
        }
    }

    fn is_on(&self, state: &mut State) -> bool {
        match self.kind {
            Kind::Smmu { .. } => *state.at(CR0) & 1 != 0,
            Kind::Vtd { .. } => *state.at(GSTS) >> 31 != 0,
        }
    }

    fn is_open(&self, state: &mut State) -> bool {
        let aborts = matches!(self.kind, Kind::Smmu { .. }) && *state.at(GBPA) & 1 << 20 != 0;
        !self.is_on(state) && !aborts
    }

    fn stream(&self, state: &mut State, id: u64) -> Option<Context> {
        let (base, shape) = (state.wide(STRTAB_BASE), *state.at(STRTAB_BASE_CFG));
        let split = shape >> 6 & 31;
        let place = match shape >> 16 {
            _ if id >> (shape & 63) != 0 => return None,
            0 => base + id * 64,
            _ => {
                let above = Some(self.load(base + (id >> split) * 8)).filter(|it| it & 31 != 0)?;
                assert_eq!(above & 31, u64::from(split) + 1);
                (above & !63) + id % (1 << split) * 64
            }
        };
        let context = Some(self.load(place)).filter(|word| word & 1 != 0)?;
        assert_eq!(context & 63, 0b1011);
        let first = self.load(context & !63);
        assert_eq!(first & 0xffff_ffff_ffff, 0xe204_c000_2010);
        Some((first >> 48, self.load((context & !63) + 8), 4))
    }

    fn context(&self, state: &mut State, id: u64) -> Option<Context> {
        let present = |place| Some(self.load(place)).filter(|it| it & 1 != 0).map(|it| it - 1);
        let place = present(state.wide(RTADDR) + (id >> 8) * 16)? + (id & 0xff) * 16;
        let high = self.load(place + 8);
        Some((high >> 8, present(place)?, (high & 7) as u32 + 2))
    }

    fn walk(&self, mut table: u64, levels: u32, address: u64) -> Option<u64> {
        for level in (0..levels).rev().filter(|_| address >> (12 + 9 * levels) == 0) {
            let shift = 12 + 9 * level;
            let entry = Some(self.load(table + (address >> shift & 511) * 8));
            let entry = entry.filter(|entry| entry & 1 != 0)?;
            let is_block = match self.kind {
                Kind::Smmu { .. } => entry & 2 == 0,
                Kind::Vtd { has_blocks, .. } => has_blocks && entry & 0x80 != 0,
            };
            if is_block || level == 0 {
                assert_eq!(entry & ADDRESS, address >> shift << shift);
                return Some(entry);
            }
            table = entry & ADDRESS;
        }
        None
    }

    /// The last entry that an access goes by.
    pub fn entry(&self, requester: u32, address: u64) -> Option<u64> {
        let state = &mut *self.state();
        if !self.is_on(state) {
            return None;
        }
        let fresh = match self.kind {
            Kind::Smmu { .. } => self.stream(state, requester.into()),
            Kind::Vtd { .. } => self.context(state, requester.into()),
        };
        let (tag, root, levels) = (*state.contexts.entry(requester).or_insert(fresh))?;
        let cached = state.entries.entry((tag, address >> 12));
        *cached.or_insert_with(|| self.walk(root, levels, address))
    }

    pub fn reaches(&self, requester: u32, address: u64) -> bool {
        self.entry(requester, address).is_some() || self.is_open(&mut self.state())
    }

    /// Records a fault, or else that there was no room.
    pub fn record(&self, requester: u32, address: u64, write: bool) {
        let state = &mut *self.state();
        if let Kind::Smmu { .. } = self.kind {
            let base = state.wide(EVENTQ_BASE);
            let (written, taken) = (*state.at(EVENTQ_PROD), *state.at(EVENTQ_CONS));
            let size = 1 << (base & 31);
            if (written ^ taken) % (2 * size) == size {
                return *state.at(EVENTQ_PROD) = (written % (2 * size)) | !taken & 1 << 31;
            }
            let words = [0x10 | u64::from(requester) << 32, u64::from(!write) << 35, address];
            let place = (base & !31) + u64::from(written % size) * 32;
            (place..).step_by(8).zip(words).for_each(|(at, word)| self.store(at, word));
            return *state.at(EVENTQ_PROD) = ((written + 1) % (2 * size)) | written & 1 << 31;
        }
        let (index, place) = (state.next_record, |index: u32| RECORDS + index as usize * 16);
        if *state.at(place(index) + 12) >> 31 != 0 || *state.at(FSTS) & 1 != 0 {
            return *state.at(FSTS) |= 1;
        }
        if (0..RECORD_COUNT).all(|index| *state.at(place(index) + 12) >> 31 == 0) {
            *state.at(FSTS) = index << 8;
        }
        let words = [address as u32, 0, requester, 1 << 31 | u32::from(!write) << 30];
        state.registers.extend((place(index)..).step_by(4).zip(words));
        state.next_record = (index + 1) % RECORD_COUNT;
    }
}
