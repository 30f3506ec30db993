//! A controller with a card in it, for tests. It gets on with a command only while the driver waits
//! for its interrupt, and checks the rules that a real card would enforce and QEMU's does not.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use tessera_runtime::{Faults, Instant, Lease, LeaseMut};

use super::Wiring;
use super::registers::*;
use crate::io::{Dma, Mmio};

/// The driver's buffer straddles one of SDMA's boundaries.
pub const BUS: u64 = 0xc007_0000;
pub const BASE_HZ: u32 = 100_000_000;
const DATA_CRC: u32 = 1 << 21;
const ADDRESS: u32 = 0x1234_0000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    Absent,
    /// 2 GiB, in blocks of 1 KiB.
    Version1,
    /// 64 GiB.
    #[default]
    HighCapacity,
}

#[derive(Default)]
pub struct Card {
    pub kind: Kind,
    pub serial: u32,
    pub sectors: BTreeMap<u64, Vec<u8>>,
    pub is_wide: bool,
    pub is_fast: bool,
    /// How many more transfers have a bad CRC, and whether all at high speed do.
    pub glitches: u32,
    pub fails_when_fast: bool,
    pub cannot_program: bool,
    pub resets: u32,
    polls: u32,
    is_application: bool,
    is_addressed: bool,
    has_block_length: bool,
    /// It is in the middle of a transfer that failed.
    is_stuck: bool,
    status: u32,
}

impl Card {
    /// The response, if it gives one.
    fn answer(&mut self, index: u32, argument: u32, hz: u32) -> Option<u128> {
        let most = [400_000, 25_000_000, 50_000_000]
            [usize::from(self.is_addressed) + usize::from(self.is_fast)];
        assert!(hz <= most, "command {index} at {hz} Hz");
        let is_modern = self.kind == Kind::HighCapacity;
        Some(match (core::mem::take(&mut self.is_application), index) {
            _ if self.kind == Kind::Absent => return None,
            (_, 12) => core::mem::take(&mut self.is_stuck).then_some(0)?,
            (_, 13) => (core::mem::take(&mut self.status)
                | if self.is_stuck { 0xa00 } else { 0x900 })
            .into(),
            _ if self.is_stuck => return None,
            (_, 8) => is_modern.then_some(argument.into())?,
            (_, 55) => {
                self.is_application = true;
                0x20
            }
            (true, 41) => {
                self.polls += 1;
                let is_ready = self.polls > 3 && is_modern == (argument >> 30 & 1 == 1);
                u128::from(is_ready) << 31 | u128::from(is_modern) << 30
            }
            (_, 2) => u128::from(self.serial) << 24,
            (_, 3) => {
                self.is_addressed = true;
                ADDRESS.into()
            }
            (_, 7 | 9) if argument != ADDRESS => return None,
            (_, 9) if is_modern => 1 << 126 | 9 << 80 | 0x1_ffff << 48,
            (_, 9) => 10 << 80 | 0xfff << 62 | 7 << 47,
            (true, 6) => {
                self.is_wide = argument == 2;
                0
            }
            (_, 16) => {
                self.has_block_length = argument == 512;
                0
            }
            (false, 6) if !is_modern => return None,
            (true, 51) | (false, 6 | 7 | 17 | 18 | 24 | 25) => 0x900,
            _ => return None,
        })
    }

    fn sector(&self, argument: u32) -> u64 {
        assert!(self.kind == Kind::HighCapacity || self.has_block_length);
        u64::from(if self.kind == Kind::HighCapacity { argument } else { argument / 512 })
    }

    fn send(&mut self, index: u32, argument: u32, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        match index {
            51 => bytes[..2].copy_from_slice(&[2 * u8::from(self.kind == Kind::HighCapacity), 5]),
            6 => (bytes[16], self.is_fast) = (1, true),
            _ => {
                for (into, sector) in bytes.chunks_mut(512).zip(self.sector(argument)..) {
                    self.sectors.get(&sector).inspect(|stored| into.copy_from_slice(stored));
                }
            }
        }
        bytes
    }

    fn store(&mut self, argument: u32, bytes: &[u8]) {
        match self.cannot_program {
            true => self.status |= 1 << 19,
            false => {
                self.sectors.extend((self.sector(argument)..).zip(bytes.chunks(512).map(Vec::from)))
            }
        }
    }
}

pub struct Controller {
    pub card: Card,
    /// It does nothing at all.
    pub is_hung: bool,
    arena: Dma,
    registers: BTreeMap<usize, u32>,
    capabilities: u32,
    /// A command has been written, and data is on its way.
    has_command: bool,
    left: usize,
    fifo: VecDeque<u8>,
    is_paused: bool,
}

impl Controller {
    fn at(&mut self, offset: usize) -> &mut u32 {
        self.registers.entry(offset).or_default()
    }

    pub fn hz(&mut self) -> u32 {
        let clock = *self.at(CLOCK);
        assert!(clock & CARD_CLOCK != 0 && *self.at(CONTROL) & POWER_ON != 0);
        BASE_HZ / (2 * (clock >> 8 & 0xff | (clock >> 6 & 3) << 8)).max(1)
    }

    fn run_command(&mut self) {
        let (command, argument, hz) = (*self.at(COMMAND), *self.at(ARGUMENT), self.hz());
        if command >> 24 == 0 {
            let card = &mut self.card;
            (card.is_addressed, card.is_wide, card.is_fast, card.is_stuck) = Default::default();
            (card.polls, card.has_block_length, card.resets) = (0, false, card.resets + 1);
            return *self.at(STATUS) |= COMMAND_DONE;
        }
        let Some(mut response) = self.card.answer(command >> 24, argument, hz) else {
            return *self.at(STATUS) |= COMMAND_TIMEOUT;
        };
        response >>= if command & BUSY_RESPONSE == LONG_RESPONSE { 8 } else { 0 };
        (0..4).for_each(|nth| *self.at(RESPONSE + 4 * nth) = (response >> (32 * nth)) as u32);
        *self.at(STATUS) |= COMMAND_DONE;
        if command & BUSY_RESPONSE == BUSY_RESPONSE {
            *self.at(STATUS) |= TRANSFER_DONE;
        }
        if command & HAS_DATA != 0 {
            let blocks = *self.at(BLOCKS);
            assert_eq!(*self.at(CONTROL) & FOUR_BITS != 0, self.card.is_wide);
            assert_eq!(matches!(command >> 24, 18 | 25), command & AUTO_STOP != 0);
            self.left = ((blocks & 0xfff) * (blocks >> 16)) as usize;
            if self.left >= 512
                && (self.card.glitches > 0 || self.card.fails_when_fast && self.card.is_fast)
            {
                (self.card.glitches, self.card.is_stuck) =
                    (self.card.glitches.saturating_sub(1), true);
            } else if command & READING != 0 {
                self.fifo = self.card.send(command >> 24, argument, self.left).into();
            }
        }
    }

    fn dma(&mut self, address: u32, len: usize) {
        let (at, mut bytes) = ((u64::from(address) - BUS) as usize, vec![0; len]);
        if *self.at(COMMAND) & READING != 0 {
            bytes = self.fifo.drain(..len).collect();
            self.arena.copy_in(at, Lease::new(&bytes), Faults::Refuse);
        } else {
            self.arena.copy_out(at, LeaseMut::new(&mut bytes), Faults::Refuse);
            self.fifo.extend(bytes);
        }
        self.moved(len);
    }

    fn moved(&mut self, len: usize) {
        self.left -= len;
        if self.left.is_multiple_of(512) {
            *self.at(PRESENT) &= !(CAN_READ | CAN_WRITE);
        }
        if self.left == 0 {
            let (argument, bytes) =
                (*self.at(ARGUMENT), Vec::from(core::mem::take(&mut self.fifo)));
            if !bytes.is_empty() {
                self.card.store(argument, &bytes);
            }
            *self.at(STATUS) |= TRANSFER_DONE;
        }
    }

    fn step(&mut self) {
        let command = *self.at(COMMAND);
        if core::mem::take(&mut self.has_command) {
            self.run_command();
        } else if self.left == 0 || self.is_paused {
        } else if self.card.is_stuck {
            *self.at(STATUS) |= DATA_CRC;
        } else if command & USE_DMA == 0 {
            let reads = command & READING != 0;
            *self.at(PRESENT) |= if reads { CAN_READ } else { CAN_WRITE };
            *self.at(STATUS) |= if reads { READ_READY } else { WRITE_READY };
        } else if *self.at(CONTROL) & SELECT_ADMA2 != 0 {
            for at in (u64::from(*self.at(ADMA_ADDRESS)) - BUS..).step_by(8) {
                let descriptor: u64 = self.arena.read(at as usize);
                assert_eq!(descriptor & 0xffff & !ADMA_END, ADMA_VALID | ADMA_TRANSFER);
                self.dma((descriptor >> 32) as u32, usize::from((descriptor >> 16) as u16));
                if descriptor & ADMA_END != 0 {
                    return assert_eq!(self.left, 0);
                }
            }
        } else {
            let address = *self.at(SDMA_ADDRESS);
            self.dma(address, self.left.min((SDMA_BOUNDARY - address % SDMA_BOUNDARY) as usize));
            self.is_paused = self.left != 0;
            *self.at(STATUS) |= if self.is_paused { AT_BOUNDARY } else { 0 };
        }
    }
}

#[derive(Clone)]
pub struct Mock(Arc<Mutex<Controller>>);

impl Mock {
    pub fn new(capabilities: u32, kind: Kind, arena: Dma) -> Self {
        let (is_hung, registers, has_command, left, fifo, is_paused) = Default::default();
        let card = Card { kind, ..Card::default() };
        Self(Arc::new(Mutex::new(Controller {
            card,
            is_hung,
            arena,
            registers,
            capabilities,
            has_command,
            left,
            fifo,
            is_paused,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Controller> {
        self.0.lock().unwrap()
    }
}

impl Wiring for Mock {
    fn wait(&self, _: Instant) -> bool {
        let mut it = self.lock();
        if !it.is_hung {
            it.step();
        }
        *it.at(STATUS) & *it.at(STATUS_ENABLE) & *it.at(SIGNAL_ENABLE) != 0
    }
}

impl Mmio for Mock {
    fn get(&self, offset: usize) -> u32 {
        let mut it = self.lock();
        match offset {
            CAPABILITIES => it.capabilities,
            VERSION => 2 << 16,
            CLOCK => *it.at(CLOCK) | CLOCK_STABLE,
            PRESENT => *it.at(PRESENT) | DATA_0_HIGH | if it.left != 0 { DATA_INHIBIT } else { 0 },
            DATA => {
                assert!(*it.at(PRESENT) & CAN_READ != 0);
                let word = u32::from_le_bytes([(); 4].map(|()| it.fifo.pop_front().unwrap()));
                it.moved(4);
                word
            }
            _ => *it.at(offset),
        }
    }

    fn set(&self, offset: usize, value: u32) {
        let it = &mut *self.lock();
        match offset {
            STATUS => *it.at(STATUS) &= !value,
            CLOCK if value & (RESET_ALL | RESET_COMMAND | RESET_DATA) != 0 => {
                (it.has_command, it.left, it.fifo, it.is_paused) = Default::default();
                it.registers.retain(|&offset, _| value & RESET_ALL == 0 && offset != PRESENT);
            }
            DATA => {
                assert!(*it.at(PRESENT) & CAN_WRITE != 0);
                it.fifo.extend(value.to_le_bytes());
                it.moved(4);
            }
            _ => *it.at(offset) = value,
        }
        it.has_command |= offset == COMMAND;
        it.is_paused &= offset != SDMA_ADDRESS;
    }
}
