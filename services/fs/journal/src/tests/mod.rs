//! Tests of the whole crate, and a volume for them that holds nothing but a journal.

mod cache;
mod commits;
mod e2fsprogs;
mod power_cuts;

use std::string::{String, ToString};
use std::sync::Arc;
use std::vec;
use std::vec::Vec;

use crate::host::{Event, Recorder};
use crate::{Disk, Format, Journal, Replay, Result, Run, Store, Writer};

const SIZE: usize = 1024;
const BLOCKS: usize = 2600;
/// Out of order, and in pieces. The first 1400 blocks are the tests' own.
const RUNS: [Run; 3] =
    [Run { start: 2000, len: 500 }, Run { start: 2599, len: 1 }, Run { start: 1477, len: 523 }];
const SUPERBLOCK: usize = 2000 * SIZE;
const MAGIC: [u8; 4] = [0xc0, 0x3b, 0x39, 0x98];
const MODERN: Format = Format { wide: true, checksums: true };
const PLAIN: Format = Format { wide: false, checksums: false };

fn set_field(image: &mut [u8], offset: usize, value: u32) {
    image[SUPERBLOCK + offset..][..4].copy_from_slice(&value.to_be_bytes());
}

/// Its transactions' numbers are about to wrap.
fn blank() -> Vec<u8> {
    let mut image = vec![0; BLOCKS * SIZE];
    let fields = [u32::from_be_bytes(MAGIC), 4, 0, SIZE as u32, 1024, 1, u32::MAX - 5];
    fields.into_iter().enumerate().for_each(|(at, value)| set_field(&mut image, 4 * at, value));
    image
}

struct Mounted {
    disk: Arc<Recorder>,
    store: Store,
    journal: Option<Journal>,
    replayed: u32,
}

impl Mounted {
    fn new(image: Vec<u8>, cache_blocks: usize, replay: Replay) -> Result<Self> {
        Self::with_runs(image, SIZE, &RUNS, cache_blocks, replay)
    }

    fn with_runs(
        image: Vec<u8>,
        size: usize,
        runs: &[Run],
        cache_blocks: usize,
        replay: Replay,
    ) -> Result<Self> {
        let disk = Arc::new(Recorder::new(image));
        let mut store =
            Store::new(disk.clone(), size, disk.size() / size as u64, cache_blocks * size)?;
        let mut journal = Journal::open(&store, runs.into())?;
        let replayed = journal.replay(&mut store, replay)?;
        Ok(Self { disk, store, journal: Some(journal), replayed })
    }

    fn writable(format: Format, cache_blocks: usize) -> (Self, Writer) {
        let mut this = Self::new(blank(), cache_blocks, Replay::ToDisk).unwrap();
        let writer = this.start(format);
        (this, writer)
    }

    fn start(&mut self, format: Format) -> Writer {
        self.store.start(self.journal.take().map(|journal| (journal, format))).unwrap()
    }

    fn fill(&mut self, block: u64, byte: u8) {
        self.store.modify(block).unwrap().fill(byte);
    }

    fn byte(&mut self, block: u64) -> u8 {
        self.store.read(block).unwrap()[100]
    }

    fn image(&self) -> Vec<u8> {
        self.disk.disk.bytes().clone()
    }

    fn remounted(&self) -> Self {
        Self::new(self.image(), 64, Replay::ToDisk).unwrap()
    }

    fn flushes(&self) -> usize {
        self.disk.events().iter().filter(|event| matches!(event, Event::Flush)).count()
    }
}
