//! Random bytes: ChaCha20, keyed with the entropy that the core gave this domain.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::sync::Mutex;

pub fn fill(bytes: &mut [u8]) {
    static GENERATOR: Mutex<Option<ChaCha20Rng>> = Mutex::new(None);
    GENERATOR
        .lock()
        .get_or_insert_with(|| ChaCha20Rng::from_seed(crate::info().seed))
        .fill_bytes(bytes);
}
