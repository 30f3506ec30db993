//! A sparse image whose first and last areas hold the words of `tests/devices/words.h`.

use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

pub struct Pattern {
    file: NamedTempFile,
    size: u64,
    area: u64,
    seed: u64,
}

impl Pattern {
    pub fn new(size: u64, area: u64, seed: u64) -> Result<Self> {
        let image = Self { file: NamedTempFile::new()?, size, area, seed };
        for start in [0, size - area] {
            image.file.as_file().write_all_at(&image.words(start, seed), start)?;
        }
        Ok(image)
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    fn words(&self, start: u64, round: u64) -> Vec<u8> {
        let word = |at: u64| (at + round).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
        (start..start + self.area).step_by(8).flat_map(word).collect()
    }

    /// The first area must be as it was, and the last hold the words of `round`.
    pub fn check(&self, round: u64) -> Result<()> {
        let mut found = vec![0; self.area as usize];
        for (start, round) in [(0, self.seed), (self.size - self.area, round)] {
            self.file.as_file().read_exact_at(&mut found, start)?;
            ensure!(found == self.words(start, round), "the image is wrong after byte {start}");
        }
        Ok(())
    }
}
