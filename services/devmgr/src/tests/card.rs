//! A PCI Express function that has every capability that matters, and resets as the specification says.

use super::*;
use crate::kernel::{core, now};

pub const MILLISECOND: u64 = 1_000_000;
pub const COMMAND: u32 = 4;
pub const POWER: u32 = 0x40;
pub const MSI: u32 = 0x50;
pub const EXPRESS: u32 = 0x70;
pub const MSIX: u32 = 0xb0;
pub const OWN: u32 = 0xc0;
pub const ATS: u32 = 0x140;
pub const SRIOV: u32 = 0x180;
pub const BARS: u32 = 0x200;
pub const ADDRESS: u32 = 0x1000_0000;
pub const LINE: u32 = 9;
/// In the status register: errors, which writing a one clears.
const ERRORS: u32 = 0xf900 << 16;
const NVME: u32 = 0x01_08_02;
const CAN_RESET: u32 = 1 << 28;

pub const REGISTERS: [(u32, u32, u32); 29] = [
    (0, ID, 0),
    (8, NVME << 8, 0),
    (COMMAND, 1 << 20, 0x7ff),
    (0xc, 0, 0x4000_ffff),
    (0x10, 4, !0x3fff),
    (0x14, 0, !0),
    (0x30, 0, 0xffff_f801),
    (0x34, POWER, 0),
    (0x3c, 0x100, 0xff),
    (POWER, MSI << 8 | 1, 0),
    (POWER + 4, 0, 3),
    (MSI, 0x180 << 16 | EXPRESS << 8 | 5, 0x71 << 16),
    (MSI + 4, 0, !0),
    (MSI + 8, 0, !0),
    (MSI + 12, 0, 0xffff),
    (MSI + 16, 1, 1),
    (MSI + 24, 0, !0),
    (EXPRESS, MSIX << 8 | 0x10, 0),
    (EXPRESS + 4, CAN_RESET, 0),
    (EXPRESS + 8, 0x2020, 0x7fff),
    (MSIX, 7 << 16 | 0x11, 3 << 30),
    (MSIX + 4, 0x2000, 0),
    (OWN, 0, !0),
    (0x100, ATS << 20 | 1, 0),
    (0x108, 0, !0),
    (ATS, SRIOV << 20 | 0x0f, 0),
    (SRIOV, BARS << 20 | 0x10, 0),
    (SRIOV + 0x40, 0, !0),
    (BARS, 0x15, 0),
];

#[derive(Default)]
pub struct Card {
    bus: Bus,
    /// Its MSI-X table, which takes writes only while its memory is on.
    pub table: Mutex<BTreeMap<u64, u32>>,
    /// The offset and size of each write to its configuration.
    pub writes: Mutex<Vec<(u32, u32)>>,
    /// When each reset began, and how long one takes.
    pub resets: Mutex<Vec<u64>>,
    pub reset_time: Mutex<u64>,
    /// How much time a read takes.
    pub read_time: Mutex<u64>,
}

impl Card {
    pub fn get(&self, register: u32) -> u32 {
        self.bus.read(register.into())
    }

    /// Changes bits as only the hardware can.
    pub fn force(&self, register: u32, set: u32, clear: u32) {
        let mut registers = self.bus.0.lock();
        let held = &mut registers.get_mut(&register.into()).unwrap().0;
        *held = *held & !clear | set;
    }

    pub fn lose_reset(&self) {
        self.force(EXPRESS + 4, 0, CAN_RESET);
    }

    pub fn command(&self) -> u32 {
        self.get(COMMAND) & 0xffff
    }

    /// Whether MSI-X, MSI and the line are on.
    pub fn kinds(&self) -> [bool; 3] {
        [self.get(MSIX) >> 30 == 2, self.get(MSI) & 1 << 16 != 0, self.command() & 0x400 == 0]
    }

    fn power_on(&self) {
        self.bus.add(0, &REGISTERS.map(|(at, value, mask)| (at.into(), value, mask)));
        self.table.lock().clear();
    }

    fn is_resetting(&self) -> bool {
        self.resets.lock().last().is_some_and(|began| now().0 < began + *self.reset_time.lock())
    }
}

impl Config for Card {
    fn read(&self, offset: u64) -> u32 {
        let value = if self.is_resetting() { u32::MAX } else { self.bus.read(offset) };
        core(|core| core.now += *self.read_time.lock());
        value
    }

    fn write_sized(&self, offset: u64, size: u32, value: u32) {
        let (register, word) = (offset as u32 & !3, value << (8 * (offset & 3)));
        self.writes.lock().push((offset as u32, size));
        if self.is_resetting() {
            return;
        }
        let was_asleep = self.get(POWER + 4) == 3;
        self.bus.write_sized(offset, size, value);
        if register == COMMAND && offset + u64::from(size) == 8 {
            self.force(COMMAND, 0, word & ERRORS);
        } else if register == EXPRESS + 8 && word & 1 << 15 != 0 {
            self.resets.lock().push(now().0);
            self.power_on();
        } else if was_asleep && self.get(POWER + 4) == 0 {
            self.power_on();
        }
        let (is_on, address) = (self.command() & 2 != 0, (self.get(0x10) & !0xf, self.get(0x14)));
        assert!(!is_on || address == (ADDRESS, 0), "it answers at {address:x?}");
        assert!(self.command() & 1 == 0 && self.get(0x30) & 1 == 0, "its ports or its ROM are on");
        assert!(self.kinds()[..2] != [true; 2], "MSI and MSI-X are on together");
    }
}

struct Table(&'static Card);

impl Config for Table {
    fn read(&self, offset: u64) -> u32 {
        self.0.table.lock()[&offset]
    }

    fn write_sized(&self, offset: u64, _: u32, value: u32) {
        assert!(self.0.command() & 2 != 0 && offset < 8 * 16, "the table is not there");
        self.0.table.lock().insert(offset, value);
    }
}

/// A container that has claimed `N` cards on one line. Only the first has a table.
pub fn container<const N: usize>() -> (Container, [&'static Card; N]) {
    let cards: [&Card; N] = std::array::from_fn(|_| &*Box::leak(Box::default()));
    let policy = Policy(vec![by_id(3, ID, ANYWHERE)]);
    let find = |card: &&'static Card| {
        card.power_on();
        let line = Line { number: LINE, edge: false };
        let host = Host {
            covers: Vec::new(),
            config: 0,
            buses: 0..1,
            window: Some(Window { free: ADDRESS.into()..1 << 32, offset: 0 }),
            lines: LineMap { mask: 0, entries: vec![(0, line)] },
            dma: DmaView::direct(true),
        };
        pci::enumerate(&host, &policy, &|_| Ok(*card))
    };
    let mut container =
        container::share_out(&policy, cards.iter().flat_map(find).collect()).remove(0);
    core(|core| {
        (core.spare_vectors, core.table) =
            (64, Some(Box::leak(Box::new(Table(cards[0]))) as &dyn Config))
    });
    (0..N as u32).for_each(|unit| _ = container.claim(Unit(unit)).unwrap());
    (container, cards)
}
