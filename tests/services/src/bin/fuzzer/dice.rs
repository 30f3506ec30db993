//! Seeded choices, and the values that native calls and interfaces both take.

use alloc::vec::Vec;

use tessera_runtime::abi::call::{Header, Op};
use tessera_runtime::abi::layout::{
    AREA_SIZE, IC2_BASE, INFO_OFFSET, PAGE_SIZE, STACKS_OFFSET, slot_base,
};
use tessera_runtime::abi::lease::{Descriptor, Origin};
use tessera_runtime::{info, native, time};

pub const PAGE: u64 = PAGE_SIZE as u64;
/// One argument in so many is not what it should be.
pub const RARELY: u64 = 24;

/// Memory that any call may overwrite. It ends the heap, so a range that starts in it and is too
/// long runs into a hole.
#[derive(Clone, Copy)]
pub struct Scratch(u64);

impl Scratch {
    pub const SIZE: u64 = 16 * PAGE;
    /// More than the allocator will ever need, so that it never grows past the scratch memory.
    const HEAP: usize = 1 << 20;

    pub fn claim() -> Self {
        drop(core::hint::black_box(Vec::<u8>::with_capacity(Self::HEAP)));
        let header = Header::new(Op::Grow.slot(), Op::Grow as u8, 0);
        // SAFETY: the words name no memory.
        let reply = unsafe { native::raw(header, [Self::SIZE, 0, 0, 0, 0, 0, 0, 0]) };
        assert_eq!(reply.status(), 0);
        Self(reply.value)
    }
}

pub struct Dice {
    state: u64,
    scratch: Scratch,
}

impl Dice {
    pub fn new(seed: u64, scratch: Scratch) -> Self {
        Self { state: seed, scratch }
    }

    /// SplitMix64.
    pub fn next(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// An edge value, or noise.
    pub fn wild(&mut self) -> u64 {
        const TOPS: [u64; 5] = [u64::MAX, u64::MAX >> 1, u64::MAX >> 32, u64::MAX >> 33, 0xffff];
        match self.below(4) {
            0 => self.pick(&TOPS) - self.below(3),
            1 => (self.pick(&TOPS) & !(PAGE - 1)) - self.below(3) * PAGE,
            2 => (1 << self.below(64)) + self.below(3) - 1,
            _ => self.next() >> self.below(64),
        }
    }

    pub fn usually(&mut self, value: u64) -> u64 {
        if self.one_in(RARELY) { self.wild() } else { value }
    }

    /// From 0 to `most`, usually.
    pub fn up_to(&mut self, most: u64) -> u64 {
        let value = self.below(most + 1);
        self.usually(value)
    }

    /// Up to so many pages in bytes, usually. It is small or impossible, because no process could be killed
    /// for the memory that a batch takes.
    pub fn size(&mut self, pages: u64) -> u64 {
        match self.up_to(pages).wrapping_mul(PAGE) {
            large @ 0x40_0000.. => large | 1 << 62,
            small => small,
        }
    }

    /// A number that names nothing, even if it is cut to 32 or 16 bits.
    pub fn dead(&mut self) -> u64 {
        let low = self.pick(&[0x7fff_ffff, 0x7ff0_fffe, 0xfff0_fff0, 0x4000_9000]);
        if self.one_in(4) { self.wild() << 32 | low } else { low }
    }

    /// One that has passed, or is about to.
    pub fn deadline(&mut self) -> u64 {
        if self.one_in(64) { time::now().0 + 20_000 } else { self.below(2) }
    }

    /// A page in an application's space, near the edge of a page table.
    pub fn page(&mut self) -> u64 {
        let page = self.pick(&[1 << 30, 1 << 30, 1 << 39]) + (self.below(48) * PAGE) - 16 * PAGE;
        self.usually(page)
    }

    pub fn scratch(&mut self) -> u64 {
        self.scratch.0 + 8 * self.below(4)
    }

    /// Something other than writable memory of this domain's, or the very end of the scratch memory.
    pub fn bad_pointer(&mut self) -> u64 {
        let area = self.scratch.0 & !(AREA_SIZE - 1);
        let other = self.pick(&[IC2_BASE, slot_base(0), slot_base(1), slot_base(2)]);
        match self.below(6) {
            0 => self.scratch.0 + Scratch::SIZE - self.below(12),
            1 => area + self.pick(&[0, INFO_OFFSET, STACKS_OFFSET, AREA_SIZE - 4, AREA_SIZE]),
            2 if other != area => other + self.pick(&[0x10_0000, INFO_OFFSET]),
            3 => self.scratch.0 + 1,
            _ => self.pick(&[0, 1, 0x40_0000, 1 << 47, 1 << 63, u64::MAX, u64::MAX - 7]),
        }
    }

    pub fn pointer(&mut self) -> u64 {
        if self.one_in(RARELY) { self.bad_pointer() } else { self.scratch() }
    }

    /// A lease of scratch memory that is `len` long, with something wrong.
    pub fn bad_lease(&mut self, len: u64, writable: bool) -> Descriptor {
        let (mut origin, mut start, mut len) = (Origin::Own, self.scratch(), len);
        let mut writable = writable;
        match self.below(6) {
            0 => start = self.bad_pointer(),
            1 => len = self.wild(),
            2 => writable = !writable,
            // The 128 bytes of the command that is being served, or no lease at all.
            3 => (origin, start) = (Origin::Received(self.below(4) as usize), self.up_to(130)),
            4 => origin = Origin::Application,
            _ => {
                origin = self.pick(&[Origin::Frames, Origin::FrameList]);
                start = self.wild() | (2 * info().ram).next_power_of_two() << 8;
            }
        }
        Descriptor::new(origin, start, len, writable)
    }
}
