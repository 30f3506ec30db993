//! Seeded random operations on each kind of image, against the model.
//!
//! `EXT4_SEEDS=N` runs N seeds on each in place of one.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use tessera_ext4::{
    Content, Device, Errno, Funds, Ino, Kind, Rename, Replay, Request, Standalone, State, XattrMode,
};

use crate::image::{EXT2_1K, EXT3, EXT4, EXT4_1K, Image};
use crate::model::{Model, Name};
use crate::{NOW, ROOT, SUPERUSER, errno, new, pattern};

const ROUNDS: usize = 3;
const STEPS: usize = 1500;
/// The most blocks in a file.
const SPAN: usize = 600;

struct Walk {
    volume: Standalone,
    model: Model,
    random: ChaCha8Rng,
}

impl Walk {
    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    /// More often small than large, so that a few files and directories get most of the work.
    fn skewed(&mut self, limit: usize) -> usize {
        let limit = self.below(limit) + 1;
        let limit = self.below(limit) + 1;
        self.below(limit)
    }

    fn pick(&mut self, wanted: impl Fn(Ino, &crate::model::Node) -> bool) -> Option<Ino> {
        let found = self.model.0.iter().filter(|(inode, node)| wanted(**inode, node));
        let found: Vec<_> = found.map(|(&inode, _)| inode).collect();
        (!found.is_empty()).then(|| found[self.skewed(found.len())])
    }

    /// A directory and a name, which is there with about the given chance in 10.
    fn place(&mut self, chance: usize) -> (Ino, Name) {
        let live = |inode, node: &crate::model::Node| {
            inode == ROOT || node.kind == Kind::Directory && node.names != 0
        };
        let directory = self.pick(live).unwrap();
        let count = self.model.node(directory).children.len();
        if count != 0 && self.below(10) < chance {
            let index = self.below(count);
            let name = self.model.node(directory).children.keys().nth(index).unwrap();
            if name != b"lost+found" {
                return (directory, name.clone());
            }
        }
        let mut name = format!("{}\u{e9}", self.below(100_000)).into_bytes();
        name.resize(name.len() + self.skewed(3) * self.below(125), b'n');
        (directory, name)
    }

    fn create(&mut self) {
        let (directory, name) = self.place(1);
        let target = vec![b't'; 1 + self.skewed(1000)];
        let (content, data) = match self.below(12) {
            0 => (Content::Directory, vec![]),
            1 | 2 => (Content::Symlink(&target), target.clone()),
            3 => (Content::Character(Device { major: 300, minor: 70_000 }), vec![]),
            4 => (Content::Fifo, vec![]),
            _ => (Content::Regular, vec![]),
        };
        let made = self.volume.run(|it| it.create(directory, &name, &new(content), SUPERUSER));
        assert_eq!(errno(made), self.model.child((directory, &name)).map(|_| Errno::EEXIST));
        if let Ok((inode, _)) = made {
            self.model.add(inode, content.kind(), data);
            self.model.set((directory, &name), Some(inode));
        }
    }

    fn create_unnamed(&mut self) {
        let made = self.volume.run(|it| it.create_unnamed(ROOT, &new(Content::Regular), NOW));
        self.model.add(made.unwrap().0, Kind::Regular, vec![]);
    }

    fn link(&mut self) {
        let Some(inode) = self.pick(|_, node| node.kind != Kind::Directory) else { return };
        let (directory, name) = self.place(1);
        let linked = self.volume.run(|it| it.link(directory, &name, inode, SUPERUSER));
        assert_eq!(errno(linked), self.model.child((directory, &name)).map(|_| Errno::EEXIST));
        if linked.is_ok() {
            self.model.set((directory, &name), Some(inode));
        }
    }

    fn remove(&mut self) {
        let ((directory, name), as_directory) = (self.place(9), self.below(4) == 0);
        let removed = self.volume.run(|it| match as_directory {
            true => it.remove_directory(directory, &name, NOW),
            false => it.unlink(directory, &name, NOW),
        });
        let child = self.model.child((directory, &name));
        let refusal = |child| self.model.refusal_to_remove(child, as_directory);
        assert_eq!(errno(removed), child.map_or(Some(Errno::ENOENT), refusal));
        if let Ok(unlinked) = removed {
            assert_eq!(self.model.set((directory, &name), None), Some(unlinked.inode));
            assert_eq!(self.model.node(unlinked.inode).names, unlinked.links);
        }
    }

    fn release(&mut self) {
        if let Some(inode) = self.pick(|inode, node| node.names == 0 && inode != ROOT) {
            self.volume.finish(|it| it.release(inode, NOW)).unwrap();
            self.model.0.remove(&inode);
        }
    }

    fn rename(&mut self) {
        let (from, to) = (self.place(9), self.place(5));
        let (from, to) = ((from.0, &from.1[..]), (to.0, &to.1[..]));
        let how = [Rename::Replace, Rename::Exchange, Rename::NoReplace][self.skewed(4) % 3];
        let renamed = self.volume.run(|it| it.rename(from, to, how, SUPERUSER));
        assert_eq!(errno(renamed), self.model.refusal_to_rename(from, to, how));
        let (moved, other) = (self.model.child(from), self.model.child(to));
        if let (Ok(replaced), true) = (renamed, moved != other) {
            self.model.set(from, other.filter(|_| how == Rename::Exchange));
            self.model.set(to, moved);
            assert_eq!(replaced.map(|it| it.inode), other.filter(|_| how == Rename::Replace));
        }
    }

    fn change_data(&mut self) {
        let Some(inode) = self.pick(|_, node| node.kind == Kind::Regular) else { return };
        let (unit, roll) = (self.volume.block_size(), self.below(20));
        let span = if inode.0 % 8 == 5 { SPAN } else { 20 };
        let (offset, count) = (self.below(span * unit), 1 + self.skewed(40));
        let bytes = pattern(offset, 1 + self.skewed(8 * unit));
        let (volume, data, block) =
            (&mut self.volume, &mut self.model.node(inode).data, offset / unit);
        match roll {
            0 => {
                volume.resize(inode, offset as u64).unwrap();
                data.resize(offset, 0);
            }
            1..4 => {
                volume.finish(|it| it.punch(inode, block as u32, count as u32)).unwrap();
                let len = data.len();
                data[len.min(block * unit)..len.min((block + count) * unit)].fill(0);
            }
            4..7 => {
                let (block, count) = (block as u32, count as u32);
                let request = Request { block, count, state: State::Unwritten, size: 0 };
                let done =
                    volume.run(|it| it.allocate(inode, &request, Funds::Free { privileged: true }));
                assert!(matches!(errno(done), None | Some(Errno::EOPNOTSUPP)), "{done:?}");
            }
            _ => {
                volume.write(inode, offset as u64, &bytes).unwrap();
                data.resize(data.len().max(offset + bytes.len()), 0);
                data[offset..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
    }

    fn change_xattr(&mut self) {
        let inode = self.pick(|_, _| true).unwrap();
        let name = format!("user.{}", "k".repeat(1 + self.below(4))).into_bytes();
        let (value, remove) = (pattern(inode.0 as usize, self.skewed(220)), self.below(3) == 0);
        let xattrs = &mut self.model.node(inode).xattrs;
        if remove {
            let removed = self.volume.run(|it| it.remove_xattr(inode, &name, NOW));
            assert_eq!(errno(removed), xattrs.remove(&name).is_none().then_some(Errno::ENODATA));
        } else {
            let mode = XattrMode::Either;
            self.volume.run(|it| it.set_xattr(inode, &name, &value, mode, SUPERUSER)).unwrap();
            xattrs.insert(name, value);
        }
    }

    fn step(&mut self) {
        match self.below(100) {
            0..22 => self.create(),
            22 => self.create_unnamed(),
            23..28 => self.link(),
            28..38 => self.remove(),
            38..45 => self.release(),
            45..57 => self.rename(),
            57..63 => self.change_xattr(),
            63 => self.volume.sync().unwrap(),
            _ => self.change_data(),
        }
    }
}

fn walk(options: &str, seed: u64) {
    let image = Image::new(&format!("-N 2000 {options}"), 64);
    let mount = || Standalone::start(image.open(Replay::ToDisk).unwrap(), NOW).unwrap();
    let random = ChaCha8Rng::seed_from_u64(seed);
    let mut walk = Walk { volume: mount(), model: Model::default(), random };
    let lost = walk.volume.lookup(ROOT, b"lost+found").unwrap();
    [ROOT, lost].into_iter().for_each(|inode| walk.model.add(inode, Kind::Directory, vec![]));
    walk.model.set((ROOT, b"lost+found"), Some(lost));
    for round in 0..ROUNDS {
        (0..STEPS).for_each(|_| walk.step());
        walk.model.compare(&mut walk.volume);
        // Mounting must free the orphans, after a power cut or an unmount.
        match round % 2 == 1 && walk.volume.has_journal() {
            true => walk.volume.sync().unwrap(),
            false => walk.volume.unmount(NOW).unwrap(),
        }
        image.finish(mount());
        walk.model.0.retain(|&inode, node| node.names != 0 || inode == ROOT);
        walk.volume = mount();
        walk.model.compare(&mut walk.volume);
    }
    image.finish(walk.volume);
    std::fs::create_dir(image.folder.path().join("copy")).unwrap();
    image.debugfs("rdump / copy");
    walk.model.compare_copy(ROOT, &image.folder.path().join("copy"));
}

macro_rules! walks {
    ($($name:ident: $options:expr,)*) => {$(
        #[test]
        fn $name() {
            let seeds = std::env::var("EXT4_SEEDS").map_or(1, |count| count.parse().unwrap());
            for seed in 0..seeds {
                println!("seed {seed}");
                walk($options, seed << 8 | $options.len() as u64);
            }
        }
    )*};
}

walks! {
    ext4_agrees_with_the_model: EXT4,
    ext4_with_1k_blocks_agrees_with_the_model: EXT4_1K,
    ext4_with_uninit_bg_agrees_with_the_model:
        "-t ext4 -b 2048 -I 128 -g 1024 -O ^metadata_csum,^metadata_csum_seed,uninit_bg,^64bit,^flex_bg",
    ext4_with_meta_bg_agrees_with_the_model:
        "-t ext4 -b 1024 -I 512 -g 512 -O meta_bg,^resize_inode,large_dir,sparse_super2",
    ext3_agrees_with_the_model: EXT3,
    ext2_agrees_with_the_model: EXT2_1K,
    ext2_with_no_features_agrees_with_the_model: "-t ext2 -b 1024 -I 128 -O none",
}
