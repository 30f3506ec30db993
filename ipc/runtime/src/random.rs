//! Random bytes: ChaCha20, keyed with the entropy that the core gave this domain.

use core::sync::atomic::Ordering::Relaxed;

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::info;
use crate::sync::Mutex;

pub fn fill(bytes: &mut [u8]) {
    static GENERATOR: Mutex<Option<ChaCha20Rng>> = Mutex::new(None);
    let start = || {
        let mut generator = ChaCha20Rng::from_seed(info().seed);
        // A service that restarts has the same seed, and must not repeat itself.
        generator.set_stream(info().loads.load(Relaxed).into());
        generator
    };
    GENERATOR.lock().get_or_insert_with(start).fill_bytes(bytes);
}
