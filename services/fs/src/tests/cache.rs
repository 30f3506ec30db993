//! The page cache over a model of a file system.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tessera_runtime::Frame;

use super::drive::{Blocks, Drive, STALE, VDA};
use super::std::sync::Arc;
use super::*;
use crate::cache::{CachedFile, EVERYTHING, Handle, Store};
use crate::filesystem::Data;

const PAGE: u64 = 4096;
const MIB: u64 = 1 << 20;

struct Rig {
    client: Client,
    drive: &'static Drive,
    store: Arc<Store>,
    blocks: Blocks,
    file: Arc<CachedFile>,
    handle: Handle,
}

impl Rig {
    /// An empty file on a disk of `bytes`, with `frames` to cache it in.
    fn new(block: u64, bytes: u64, frames: usize) -> Self {
        let client = Client::new(&[]);
        client.peers.state().cache_limit = frames;
        let drive = Drive::attach(client, vec![STALE; bytes as usize]);
        let device = client.fs.disks.find(VDA).unwrap();
        let store = Store::new(client.fs.cache, device, block as u32).unwrap();
        let blocks = Blocks::default();
        blocks.layout().block = block;
        blocks.layout().free = (0..bytes / block).rev().collect();
        let file = store.file(0, 1 << 40, Box::new(blocks.clone()));
        Self { client, drive, store, blocks, handle: Handle::new(&file), file }
    }

    /// With `len` bytes on the disk, and none in the cache.
    fn stored(len: u64, frames: usize) -> Self {
        let rig = Self::new(PAGE, len, frames);
        rig.write(0, &vec![1; len as usize], true).unwrap();
        rig
    }

    fn write(&self, offset: u64, bytes: &[u8], direct: bool) -> Result<usize> {
        self.handle.write(Lease::new(bytes), &offset.into(), (false, direct), u64::MAX)
    }

    fn read(&self, offset: u64, len: u64, direct: bool) -> Result<Vec<u8>> {
        let mut bytes = vec![0x55; len as usize];
        let len = self.handle.read(LeaseMut::new(&mut bytes), &AtomicU64::new(offset), direct)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    fn on_disk(&self) -> Vec<u8> {
        self.blocks.layout().stored(&self.drive.platter().bytes)
    }

    /// Does one random thing to the file, and the same to `model`.
    fn step(&self, random: &mut Random, model: &mut Vec<u8>) {
        let (mut start, mut len) =
            (random.below(400_000), 1 + (random.below(150_000) >> random.below(12)));
        let (action, direct) = (random.below(12), random.below(4) == 0);
        if direct || random.below(3) == 0 {
            let unit = 512 << random.below(4);
            (start, len) = (start / unit * unit, len.next_multiple_of(unit));
        }
        let (end, size) = ((start + len) as usize, model.len());
        let inside = (start as usize).min(size)..end.min(size);
        match action {
            0..4 => {
                let bytes = vec![1 + random.below(100) as u8; len as usize];
                assert_eq!(self.write(start, &bytes, direct), Ok(bytes.len()));
                model.resize(size.max(end), 0);
                model[start as usize..end].copy_from_slice(&bytes);
            }
            4..7 => assert!(self.read(start, len, direct).unwrap() == model[inside]),
            7 => {
                self.file.resize(start, u64::MAX).unwrap();
                model.resize(start as usize, 0);
            }
            8 => {
                self.file.punch(start, start + len).unwrap();
                model[inside].fill(0);
            }
            9 => {
                self.file.allocate(start, start + len, direct).unwrap();
                model.resize(if direct { size } else { size.max(end) }, 0);
            }
            10 => {
                let data = self.file.find(start, true).unwrap_or(size as u64) as usize;
                assert!(model[inside.start..data].iter().all(|&byte| byte == 0));
            }
            _ => {
                self.handle.sync(EVERYTHING, false).unwrap();
                assert!(self.on_disk() == *model);
            }
        }
        assert_eq!(self.file.size(), model.len() as u64);
    }

    /// Checks that deleting the file leaves nothing behind.
    fn finish(self) {
        self.file.discard();
        let figures = &self.client.fs.cache.figures;
        assert_eq!(
            [&figures.resident, &figures.dirty, &figures.writing].map(|it| it.get()),
            [0; 3]
        );
        assert_eq!((self.blocks.layout().reserved, self.file.reserved()), (0, 0));
        assert_eq!(self.client.peers.state().cached.len(), 0);
        assert_eq!(Arc::strong_count(&self.file), 2);
    }
}

#[test]
fn a_file_behaves_as_an_array_of_bytes_with_any_block_size_and_few_frames() {
    for seed in 0..18 {
        let rig = Rig::new(1024 << (seed % 3), MIB, if seed % 2 == 0 { 40 } else { 1000 });
        let (mut random, mut model) = (Random(seed), Vec::new());
        (0..300).for_each(|_| rig.step(&mut random, &mut model));
        rig.finish();
    }
}

#[test]
fn write_back_reclaim_and_readers_on_other_threads_change_nothing() {
    for seed in 100..103 {
        let (rig, done) = (Rig::new(1024 << (seed % 3), MIB, 200), AtomicBool::new(false));
        let repeat = |f: &dyn Fn()| {
            while !done.load(Relaxed) {
                f()
            }
        };
        let read = |direct| {
            let bytes = rig.read(65536, 131072, direct).unwrap();
            assert!(!bytes.contains(&STALE) && !bytes.contains(&0xaa));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                repeat(&|| {
                    rig.store.write_back().map(|()| rig.client.fs.cache.drop_clean()).unwrap()
                })
            });
            scope.spawn(|| repeat(&|| [false, true].into_iter().for_each(read)));
            let (mut random, mut model) = (Random(seed), Vec::new());
            let steps = scope.spawn({
                let rig = &rig;
                move || (0..300).for_each(|_| rig.step(&mut random, &mut model))
            });
            let outcome = steps.join();
            done.store(true, Relaxed);
            outcome.unwrap();
        });
        rig.finish();
    }
}

#[test]
fn read_ahead_grows_for_a_stream_and_stays_off_for_random_reads() {
    let rig = Rig::stored(8 * MIB, 4096);
    for page in [900, 300, 1500] {
        rig.read(page * PAGE, PAGE, false).unwrap();
    }
    assert_eq!(core::mem::take(&mut rig.drive.platter().reads), [4096; 3]);
    rig.client.fs.cache.drop_clean();
    (0..2048).for_each(|page| _ = rig.read(page * PAGE, PAGE, false).unwrap());
    let pages: Vec<_> = rig.drive.platter().reads.iter().map(|len| len / 4096).collect();
    assert_eq!(pages, [8, 32, 160, 512, 512, 512, 312]);
}

#[test]
fn a_bad_sector_fails_only_the_reads_that_need_it() {
    let rig = Rig::stored(MIB, 1000);
    rig.drive.platter().bad = 2 * PAGE..2 * PAGE + 512;
    assert_eq!(rig.read(0, 4 * PAGE, false).map(|bytes| bytes.len()), Ok(8192));
    assert_eq!(rig.read(2 * PAGE, 1, false), Err(Errno::EIO));
    assert_eq!(rig.file.pages(2, &mut [Frame::NONE; 8]), Err(Errno::EIO));
    rig.drive.platter().bad = 0..0;
    assert_eq!(rig.read(2 * PAGE, 1, false), Ok(vec![1]));
}

#[test]
fn small_writes_reach_the_disk_in_large_batches() {
    let rig = Rig::new(PAGE, 4 * MIB, 2000);
    (0..3072).for_each(|part| _ = rig.write(part * 1024, &[7; 1024], false).unwrap());
    assert_eq!((rig.file.reserved(), rig.blocks.layout().size), (768, 0));
    rig.store.write_back().unwrap();
    assert_eq!(rig.drive.platter().writes, [2 << 20, 1 << 20]);
    assert_eq!((rig.file.reserved(), rig.blocks.layout().size), (0, 3 * MIB));
}

#[test]
fn every_open_file_hears_of_a_failed_write_once() {
    let rig = Rig::new(PAGE, MIB, 100);
    let (other, sync) = (Handle::new(&rig.file), |it: &Handle| it.sync(EVERYTHING, false));
    rig.write(0, b"lost", false).unwrap();
    rig.drive.platter().bad = 0..MIB;
    assert_eq!([rig.store.write_back(), rig.store.write_back()], [Err(Errno::EIO), Ok(())]);
    let before_any_report = Handle::new(&rig.file);
    for handle in [&rig.handle, &other, &before_any_report] {
        assert_eq!([sync(handle), sync(handle)], [Err(Errno::EIO), Ok(())]);
    }
    assert_eq!(sync(&Handle::new(&rig.file)), Ok(()));
}

#[test]
fn a_write_stops_at_the_last_free_block() {
    let rig = Rig::new(1024, 70 * 1024, 100);
    assert_eq!(rig.write(100, &[3; 100_000], false), Ok(70 * 1024 - 100));
    assert_eq!(rig.write(70 * 1024, &[3], false), Err(Errno::ENOSPC));
    assert_eq!(rig.write(0, &[3; 100], false), Ok(100));
    rig.handle.sync(EVERYTHING, true).unwrap();
    assert!(rig.on_disk() == [3; 70 * 1024]);
    rig.finish();
}

#[test]
fn holes_are_found_by_the_block_before_and_after_write_back() {
    let rig = Rig::new(1024, MIB, 100);
    rig.write(70_000, b"x", false).unwrap();
    rig.file.resize(200_000, u64::MAX).unwrap();
    for _ in 0..2 {
        let found =
            [(0, true), (69_700, false), (70_656, true)].map(|(at, data)| rig.file.find(at, data));
        assert_eq!(found, [Ok(69_632), Ok(70_656), Err(Errno::ENXIO)]);
        rig.file.write_back().unwrap();
    }
}

#[test]
fn pages_in_use_outlast_a_stream_through_the_cache() {
    let rig = Rig::stored(16 * MIB, 1024);
    let (hot, mut misses): (Range<u64>, _) = (15 * MIB..15 * MIB + 65536, 0);
    rig.file.read_ahead(hot.clone());
    for offset in (0..12 * MIB).step_by(65536) {
        rig.read(offset, 65536, false).unwrap();
        misses += u32::from(rig.file.next_resident(hot.start / PAGE) != (hot.start / PAGE, 16));
        rig.read(hot.start, 65536, false).unwrap();
    }
    assert!(misses <= 1, "{misses}");
    assert!(rig.drive.platter().reads.iter().sum::<usize>() < 15 * MIB as usize);
}

#[test]
fn a_mapped_page_is_paid_for_at_its_first_store_and_protected_when_written() {
    let rig = Rig::new(PAGE, PAGE, 100);
    rig.file.resize(2 * PAGE, u64::MAX).unwrap();
    rig.file.object().unwrap();
    assert_eq!(rig.file.pages(0, &mut [Frame::NONE; 64]), Ok(2));
    assert_eq!((rig.file.allow_stores(1), rig.file.reserved()), (Ok(()), 1));
    assert_eq!(rig.file.allow_stores(0), Err(Errno::ENOSPC));
    assert_eq!(rig.client.peers.state().protected, [(1, 1)]);
    rig.client.peers.state().locked = true;
    rig.client.fs.cache.drop_clean();
    assert_eq!(rig.file.resident(), 2);
    rig.client.peers.state().locked = false;
    rig.client.fs.cache.drop_clean();
    assert_eq!(rig.file.resident(), 0);
}
