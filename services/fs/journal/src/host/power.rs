//! Records what is asked of a disk, and works out what a power cut could leave of it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

use tessera_abi::Errno;

use super::MemoryDisk;
use crate::{Disk, Write};

/// What a disk writes whole or not at all. ext4's superblock needs this much.
const ATOM: usize = 1024;

#[derive(Clone)]
pub enum Event {
    Write { offset: usize, bytes: Vec<u8> },
    Flush,
}

/// A disk that began as `image`, had `events`, and then lost its power. Any part of any write since
/// the last flush may be missing, and the rest land in any order.
pub fn after_power_cut(image: &[u8], events: &[Event], seed: u64) -> Vec<u8> {
    let (mut image, mut random) = (image.to_vec(), fastrand::Rng::with_seed(seed));
    let flushed = events.iter().rposition(|event| matches!(event, Event::Flush)).unwrap_or(0);
    let mut cached = Vec::new();
    for (index, event) in events.iter().enumerate() {
        let Event::Write { offset, bytes } = event else { continue };
        if index < flushed {
            image[*offset..][..bytes.len()].copy_from_slice(bytes);
        } else {
            let unit = [ATOM, 4 * ATOM, bytes.len().max(1)][random.usize(..3)];
            cached.extend((*offset..).step_by(unit).zip(bytes.chunks(unit)));
        }
    }
    random.shuffle(&mut cached);
    let kept = match random.u8(..4) {
        0 => cached.len().min(1),
        1 => cached.len().saturating_sub(1),
        _ => random.usize(..=cached.len()),
    };
    for &(offset, bytes) in &cached[..kept] {
        image[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    image
}

/// A disk in memory that keeps a list of its writes and flushes.
pub struct Recorder {
    pub disk: MemoryDisk,
    events: Mutex<Vec<Event>>,
    failure: AtomicUsize,
}

impl Recorder {
    pub fn new(image: Vec<u8>) -> Self {
        Self { disk: MemoryDisk::new(image), events: Mutex::default(), failure: usize::MAX.into() }
    }

    pub fn events(&self) -> MutexGuard<'_, Vec<Event>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes what would be event number `index` fail, once.
    pub fn fail_at(&self, index: usize) {
        self.failure.store(index, Relaxed);
    }

    fn record(&self, event: Event) -> Result<(), Errno> {
        let mut events = self.events();
        if self.failure.compare_exchange(events.len(), usize::MAX, Relaxed, Relaxed).is_ok() {
            return Err(Errno::EREMOTEIO);
        }
        events.push(event);
        Ok(())
    }
}

impl Disk for Recorder {
    fn size(&self) -> u64 {
        self.disk.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.disk.read(offset, into)
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno> {
        batch.iter().try_for_each(|&write| {
            self.record(Event::Write { offset: write.offset as usize, bytes: write.bytes.into() })?;
            self.disk.write(&[write])
        })
    }

    fn flush(&self) -> Result<(), Errno> {
        self.record(Event::Flush)
    }
}
