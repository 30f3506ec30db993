//! The checksums of ext4 and jbd2. Neither inverts its result.

use crc::{Algorithm, CRC_32_ISCSI, Crc, Table};

static CASTAGNOLI: Crc<u32, Table<16>> =
    Crc::<u32, Table<16>>::new(&Algorithm { xorout: 0, ..CRC_32_ISCSI });

static ACCELERATED: spin::Once<fn(u32, &[u8]) -> u32> = spin::Once::new();

/// Has [`crc32c`] use `same`, which gives the same results by the CPU's own instructions. Tables
/// take several instructions for each byte, and those take one or two for eight.
pub fn accelerate_crc32c(same: fn(u32, &[u8]) -> u32) {
    ACCELERATED.call_once(|| same);
}

/// Continues the CRC32C `seed` over `bytes`, as Linux's `crc32c` does.
#[inline]
pub fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
    ACCELERATED.get().map_or_else(|| by_tables(seed, bytes), |accelerated| accelerated(seed, bytes))
}

fn by_tables(seed: u32, bytes: &[u8]) -> u32 {
    let mut digest = CASTAGNOLI.digest_with_initial(seed.reverse_bits());
    digest.update(bytes);
    digest.finalize()
}

/// As Linux's `crc32_be`. Only the replay of an old kind of journal needs it.
pub fn crc32_big_endian(seed: u32, bytes: &[u8]) -> u32 {
    static CRC: Crc<u32> = Crc::<u32>::new(&crc::CRC_32_MPEG_2);
    let mut digest = CRC.digest_with_initial(seed);
    digest.update(bytes);
    digest.finalize()
}
