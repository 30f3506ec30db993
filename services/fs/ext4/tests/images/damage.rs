//! Images damaged from seeds. Whatever is done with them may fail, but must end without a panic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fastrand::Rng;
use tessera_ext4::{
    Change, Content, Disk, Errno, Funds, Ino, Kind, Rename, Replay, Request, Result, Standalone,
    State, Volume, XattrMode,
};
use tessera_journal::Write;

use crate::image::{EXT2_1K, EXT4, EXT4_1K, Image};
use crate::{NOW, ROOT, SUPERUSER, delete, link, make, new, pattern};

/// Checksums stop most damage from reaching the parsers, so most of these have none.
const FORMATS: [&str; 6] = [
    EXT4,
    EXT4_1K,
    "-t ext4 -b 1024 -g 2048 -O ^metadata_csum,^metadata_csum_seed,orphan_file",
    "-t ext4 -b 2048 -g 1024 -O ^metadata_csum,^metadata_csum_seed,^64bit,meta_bg,^resize_inode",
    "-t ext3 -b 1024",
    EXT2_1K,
];
const UNIT: usize = 1024;
/// Thousands of times what a seed needs.
const PATIENCE: Duration = Duration::from_secs(60);

/// An image that is shared, with the changes made to it. It notes what is read.
struct Overlay {
    base: Arc<Vec<u8>>,
    changed: Mutex<BTreeMap<usize, Vec<u8>>>,
    read: Mutex<BTreeSet<usize>>,
}

impl Overlay {
    fn new(base: &Arc<Vec<u8>>) -> Arc<Self> {
        Arc::new(Self { base: base.clone(), changed: Mutex::default(), read: Mutex::default() })
    }

    fn places(&self, offset: u64, len: usize) -> Result<impl Iterator<Item = usize>, Errno> {
        let fits = offset.checked_add(len as u64).is_some_and(|end| end <= self.size());
        fits.then(|| (offset as usize..).step_by(UNIT)).ok_or(Errno::EINVAL)
    }
}

impl Disk for Overlay {
    fn size(&self) -> u64 {
        self.base.len() as u64
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        let changed = self.changed.lock().unwrap();
        for (at, part) in self.places(offset, into.len())?.zip(into.chunks_mut(UNIT)) {
            part.copy_from_slice(changed.get(&at).map_or(&self.base[at..][..UNIT], |it| it));
            self.read.lock().unwrap().insert(at);
        }
        Ok(())
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno> {
        for Write { offset, bytes } in batch {
            let parts = self.places(*offset, bytes.len())?.zip(bytes.chunks(UNIT).map(Vec::from));
            self.changed.lock().unwrap().extend(parts);
        }
        Ok(())
    }

    fn flush(&self) -> Result<(), Errno> {
        Ok(())
    }
}

fn long_name(number: usize) -> String {
    format!("{number:n>240}")
}

/// Has one of every structure: a tree of extents or of indirect blocks, a hashed directory,
/// attributes in an inode and in a block, orphans, and a journal that needs replay.
fn furnished(options: &str) -> Vec<u8> {
    let image = Image::new(&format!("-N 128 {options}"), 12);
    let mut it = image.mount();
    let [wide, outer] = ["wide", "outer"].map(|name| make(&mut it, ROOT, name, Content::Directory));
    let inner = make(&mut it, outer, "inner", Content::Directory);
    let [sparse, small] =
        ["sparse", "small"].map(|name| make(&mut it, inner, name, Content::Regular));
    for piece in 0..360 {
        it.write(sparse, piece * 9000, &[b'd'; 100]).unwrap();
    }
    it.write(small, 0, &[b'd'; 5000]).unwrap();
    (0..400).for_each(|number| link(&mut it, wide, long_name(number), small));
    make(&mut it, outer, "near", Content::Symlink(b"inner"));
    make(&mut it, outer, "far", Content::Symlink(&[b'd'; 300]));
    make(&mut it, outer, "fifo", Content::Fifo);
    for (inode, name, len) in
        [(small, "user.a", 9), (small, "user.b", 500), (outer, "trusted.c", 300)]
    {
        it.set_xattr(inode, name.as_bytes(), &vec![1; len], XattrMode::Either, SUPERUSER).unwrap();
    }
    it.unmount(NOW).unwrap();

    // Little is left in the journal, since a replay would undo damage to the blocks that it holds.
    let mut it = image.mount();
    for _ in 0..2 {
        let orphan = it.create_unnamed(ROOT, &new(Content::Regular), NOW).unwrap().0;
        it.write(orphan, 0, &[b'd'; 3000]).unwrap();
        let brief = make(&mut it, ROOT, "brief", Content::Symlink(&[b'd'; 300]));
        it.set_xattr(brief, b"trusted.d", &[1; 400], XattrMode::Either, SUPERUSER).unwrap();
        it.sync().unwrap();
        delete(&mut it, ROOT, "brief");
    }
    it.sync().unwrap();
    image.bytes()
}

type Found = (Ino, Vec<u8>, Ino);

/// Reads all that can be reached, and gives some of the names.
fn walk(volume: &mut Volume, failures: &mut usize) -> Vec<Found> {
    let (mut found, mut seen, mut queue) = (Vec::new(), BTreeSet::from([ROOT]), vec![ROOT]);
    while let Some(inode) = queue.pop() {
        let mut entries = Vec::new();
        let read = volume.attributes(inode).and_then(|attributes| match attributes.kind {
            Kind::Directory => volume.list(inode, 0, &mut |entry| {
                entries.push((entry.name.to_vec(), entry.inode));
                true
            }),
            Kind::Symlink => volume.read_link(inode).map(drop),
            Kind::Regular => {
                let last = attributes.size.saturating_sub(3000);
                volume.read(inode, last, &mut [0; 3000])?;
                (0..3500).step_by(40).try_for_each(|block| volume.map(inode, block, !0).map(drop))
            }
            _ => Ok(()),
        });
        *failures += usize::from(read.is_err() | volume.xattrs(inode).is_err());
        let _ = volume.parent(inode);
        let step = 1 + entries.len() / 16;
        for (name, child) in entries.into_iter().step_by(step) {
            *failures += usize::from(volume.lookup(inode, &name).is_err());
            queue.extend(seen.insert(child).then_some(child));
            found.push((inode, name, child));
        }
    }
    found
}

fn change(it: &mut Standalone, found: &[Found], random: &mut Rng) -> Result<()> {
    // Half of the time, one that is not among the wide directory's many.
    let mut pick = || {
        let rare = found.iter().filter(|(_, name, _)| name.len() < 200).collect::<Vec<_>>();
        let any = &found[random.usize(..found.len())];
        random.choice(rare).filter(|_| random.bool()).unwrap_or(any)
    };
    let ((directory, name, inode), (other, other_name, _)) = (pick(), pick());
    let (directory, inode, fresh) = (*directory, *inode, long_name(random.usize(..800)));
    let (fresh, block, count) = (fresh.as_bytes(), random.u32(..3500), random.u32(1..900));
    let offset = u64::from(block) * 1000;
    let unlinked = match random.u8(..14) {
        0 => it.run(|it| it.unlink(directory, name, NOW))?,
        1 => it.run(|it| it.remove_directory(directory, name, NOW))?,
        2 | 3 => {
            let how = [Rename::Replace, Rename::Exchange][random.usize(..2)];
            let to = (*other, if random.bool() { fresh } else { other_name });
            let replaced = it.run(|it| it.rename((directory, name), to, how, SUPERUSER))?;
            replaced.ok_or(Errno::ENOENT)?
        }
        4 | 5 => {
            let content = [Content::Regular, Content::Directory][random.usize(..2)];
            return it.run(|it| it.create(directory, fresh, &new(content), SUPERUSER)).map(drop);
        }
        6 => return it.run(|it| it.link(*other, fresh, inode, SUPERUSER)),
        7 => return it.write(inode, offset, &pattern(0, 20 * count as usize)),
        8 => return it.resize(inode, offset * random.u64(..2)),
        9 => return it.finish(|it| it.punch(inode, block, count)),
        10 => {
            let request = Request { block, count, state: State::Unwritten, size: 0 };
            let privileged = random.bool();
            return it.run(|it| it.allocate(inode, &request, Funds::Free { privileged })).map(drop);
        }
        11 => {
            let value = vec![2; count as usize / 2];
            return it
                .run(|it| it.set_xattr(inode, b"user.a", &value, XattrMode::Either, SUPERUSER));
        }
        12 => return it.run(|it| it.remove_xattr(inode, b"user.b", NOW)),
        _ => {
            it.statistics();
            it.run(|it| it.update(inode, &Change { uid: Some(block), ..Change::default() }))?;
            return it.sync();
        }
    };
    if unlinked.links == 0 { it.finish(|it| it.release(unlinked.inode, NOW)) } else { Ok(()) }
}

/// Gives how many mounts and reads failed.
fn exercise(disk: Arc<Overlay>, random: &mut Rng, changes: usize) -> usize {
    let (mut failures, open) = (0, |replay| Volume::open(disk.clone(), 256 << 10, replay));
    let Ok(mut volume) = open(Replay::ToMemory) else { return 1 };
    let found = walk(&mut volume, &mut failures);
    let started = open(Replay::ToDisk).and_then(|volume| Standalone::start(volume, NOW));
    let Ok(mut it) = started else { return failures + 1 };
    for _ in 0..if found.is_empty() { 0 } else { changes } {
        let _ = change(&mut it, &found, random);
    }
    walk(&mut it, &mut failures);
    failures + usize::from(it.unmount(NOW).is_err())
}

/// The places that a mount reads, grouped by what they seem to hold, so that each structure gets
/// its share of the damage however few its blocks are.
fn targets(base: &Arc<Vec<u8>>) -> Vec<Vec<usize>> {
    let disk = Overlay::new(base);
    assert_eq!(exercise(disk.clone(), &mut Rng::with_seed(0), 40), 0, "the sound image fails");
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for &at in disk.read.lock().unwrap().iter() {
        let bytes = &base[at..][..UNIT];
        let kind = match bytes {
            _ if bytes.iter().all(|&byte| byte == 0 || byte == b'd') => continue,
            _ if at == 1024 => "superblock",
            _ if at <= 4096 => "descriptors",
            [0x0a, 0xf3, ..] => "extents",
            [0, 0, 2, 0xea, ..] => "attributes",
            [0xc0, 0x3b, 0x39, 0x98, ..] => "journal",
            [_, _, _, _, 12, 0, 1, 2, b'.', ..] | [0, 0, 0, 0, 0, 4, ..] => "index",
            _ if bytes[200..208] == *b"nnnnnnnn" => "leaf",
            _ if bytes.windows(4).any(|it| it == (NOW.seconds as u32).to_le_bytes()) => "inodes",
            _ if bytes.iter().filter(|&&byte| byte == 0xff).count() > 8 => "bitmap",
            _ => "other",
        };
        kinds.entry(kind).or_default().push(at);
    }
    assert!(kinds.len() >= 8, "{:?}", kinds.keys());
    kinds.into_values().collect()
}

fn spoil(disk: &Overlay, targets: &[Vec<usize>], random: &mut Rng) {
    let kind = &targets[random.usize(..targets.len())];
    let [at, other] = [(); 2].map(|()| kind[random.usize(..kind.len())]);
    let mut bytes = disk.base[at..][..UNIT].to_vec();
    let used: Vec<_> = (0..UNIT).filter(|&index| bytes[index] != 0).collect();
    for _ in 0..random.usize(1..4) {
        let width = 1 << random.usize(..3);
        let place = match random.u8(..4) {
            0 => random.usize(..48),
            1 => random.usize(..UNIT),
            _ => used[random.usize(..used.len())],
        };
        let field = &mut bytes[place / width * width..][..width];
        let old = field.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        let (bit, own) = (1 << random.usize(..8 * width), (at / UNIT) as u32);
        let near = old.wrapping_add_signed(random.i32(-4..=4));
        let values = [0, !0, bit, bit - 1, old ^ bit, near, own, random.u32(..40), random.u32(..)];
        field.copy_from_slice(&values[random.usize(..values.len())].to_le_bytes()[..width]);
    }
    if random.u8(..12) == 0 {
        bytes.copy_from_slice(&disk.base[other..][..UNIT]);
    }
    disk.changed.lock().unwrap().insert(at, bytes);
}

fn damage(seeds: Range<u64>) {
    let mut broken = Vec::new();
    for options in FORMATS {
        let (dirty, mut noticed) = (Arc::new(furnished(options)), 0);
        let clean = Arc::new(tessera_journal::host::MemoryDisk::new(dirty.to_vec()));
        Standalone::mount(clean.clone(), NOW).unwrap().unmount(NOW).unwrap();
        let clean = Arc::new(clean.bytes().clone());
        let bases = [dirty, clean].map(|base| (targets(&base), base));
        for seed in seeds.clone() {
            let (targets, base) = &bases[seed as usize % 2];
            let (disk, mut random) = (Overlay::new(base), Rng::with_seed(seed));
            (0..random.usize(1..4)).for_each(|_| spoil(&disk, targets, &mut random));
            let (send, receive) = mpsc::channel();
            std::thread::spawn(move || send.send(exercise(disk, &mut random, 40)));
            match receive.recv_timeout(PATIENCE) {
                Ok(failures) => noticed += usize::from(failures != 0),
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("seed {seed} hangs on {options}"),
                Err(_) => broken.push((options, seed)),
            }
        }
        assert!(noticed > seeds.clone().count() / 10, "the damage is not being met: {options}");
    }
    assert!(broken.is_empty(), "these panic: {broken:?}");
}

#[test]
fn damage_gives_errors_and_no_panic() {
    damage(tessera_mutator::seeds(20));
}

#[test]
#[ignore = "run by the crash suite"]
fn damage_from_many_seeds() {
    damage(20..20 + std::env::var("EXT4_SEEDS").map_or(500, |count| count.parse().unwrap()));
}
