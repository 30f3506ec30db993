//! The generator that seeds every domain, keyed with all that the machine offers at boot.

use core::hint::black_box;

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use tessera_hal as hal;

type Key = [u8; 32];

/// Each takes 32 timings.
const JITTER_ROUNDS: usize = 64;

/// The result is as hard to guess as the harder of the two.
fn absorb(key: Key, input: Key) -> Key {
    let mut next = core::array::from_fn(|i| key[i] ^ input[i]);
    ChaCha20Rng::from_seed(next).fill_bytes(&mut next);
    next
}

/// How the counter moves against a computation: the two run on different clocks, and caches and
/// memory add their own noise. Where time is a count of instructions, it is the same at every boot.
fn jitter(key: Key) -> Key {
    key.map(|byte| {
        // A division's time depends on its operands.
        (1..=byte % 32).for_each(|divisor| _ = black_box(black_box(u64::MAX) / u64::from(divisor)));
        let (start, mut turns) = (hal::ticks(), 0u8);
        while hal::ticks() == start {
            turns = turns.wrapping_add(1);
        }
        start as u8 ^ turns.rotate_right(3)
    })
}

pub fn gather(sources: [Key; 2]) -> ChaCha20Rng {
    let offered = sources.into_iter().fold(Key::default(), absorb);
    let key = (0..JITTER_ROUNDS).fold(offered, |key, _| absorb(key, jitter(key)));
    let mut generator = ChaCha20Rng::from_seed(key);
    generator.set_stream(hal::ticks());
    generator
}
