//! Seeds, and damaged inputs made from them, for the host's tests. `docs/checks.md` lists its users.
#![forbid(unsafe_code)]

mod bytes;
mod search;
#[cfg(test)]
mod tests;
mod text;

use std::ops::{Deref, DerefMut};

use fastrand::Rng;

#[cfg(feature = "proptest")]
pub use self::search::holds;
pub use self::search::{fuzz, seeds};

/// Numbers that follow from a seed, and inputs that are damaged by them.
pub struct Mutator {
    random: Rng,
    /// The last input that it made, for the report of a failure.
    last: Vec<u8>,
}

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), last: Vec::new() }
    }

    pub fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.random.usize(..all.len())]
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    /// A number of at most `bits` bits, most often one beside a power of two or its negative.
    pub fn number(&mut self, bits: u32) -> u64 {
        let power = 1_u64 << self.random.u32(..bits);
        let number = match self.random.u8(..8) {
            0 => self.random.u64(..),
            1 => self.random.u64(..64),
            2 => 0,
            3 => u64::MAX - self.random.u64(..8),
            4 => power.wrapping_neg(),
            _ => power.wrapping_add_signed(self.random.i64(-1..=1)),
        };
        number & u64::MAX >> (64 - bits)
    }

    /// How many changes to make to one input. Most get few, so that the rest of them is still read.
    fn changes(&mut self) -> u32 {
        1 + self.random.u8(1..).trailing_zeros()
    }
}

impl Deref for Mutator {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.random
    }
}

impl DerefMut for Mutator {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.random
    }
}
