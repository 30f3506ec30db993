//! A root on an ext4 disk, from which the guest pages it in.
//!
//! The cache keeps an image of the tree as it was before `--add`. The additions go in an overlay,
//! and each run's own changes in another.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tessera_abi::Errno;
use tessera_journal::host::FileDisk;
use tessera_journal::{Disk, Write};

use super::overlay::Overlay;
use super::{Tree, volume};
use crate::image::Input;
use crate::{cache, host, tools};

/// Changes whenever the same tree would give another image.
const FORMAT: &str = "1";
/// Sizes are multiples of this, so that additions seldom change them.
const STEP: u64 = 4 << 30;
const FREE_SPACE: u64 = 8 << 30;
/// What `mkfs.ext4` counts on for each inode.
const BYTES_PER_INODE: u64 = 16 << 10;

/// The host's mke2fs.conf has no say.
const FEATURES: &str = "none,sparse_super,large_file,filetype,dir_index,ext_attr,extent,huge_file,\
                        flex_bg,metadata_csum,dir_nlink,extra_isize";

pub struct RootDisk {
    /// In bytes.
    pub size: u64,
    /// Open, since the cache may drop it.
    _base: Input,
    additions: Input,
}

impl RootDisk {
    /// A disk with `tree` on it, which is `base` after some insertions.
    pub fn new(base: &Tree, tree: &Tree) -> Result<Self> {
        let needed = tree.size().max(base.size()) + tree.names() as u64 * BYTES_PER_INODE;
        let size = needed.next_multiple_of(STEP) + FREE_SPACE;
        let key = cache::key([FORMAT, &size.to_string(), &base.fingerprint()?]);
        let make = |path: &Path| make(base, size, path).context("cannot put the root on a disk");
        let image = cache::bulky_entry("roots", &format!("{key}.ext4"), make)?;

        let overlay = Mutex::new(Overlay::new(size)?);
        let layered = Arc::new(Layered { image: image.try_clone()?, overlay, size });
        volume::update(layered.clone(), base, tree).context("cannot add to the root's disk")?;
        let layered = Arc::into_inner(layered).context("the root's disk is still in use")?;
        let (base, overlay) = (Input::Unnamed(image), layered.overlay.into_inner());
        let additions = overlay.expect("nothing has panicked").finish(&base.path(), "raw")?;
        Ok(Self { size, _base: base, additions: Input::Unnamed(additions) })
    }

    /// A qcow2 file for one run to write to.
    pub fn snapshot(&self) -> Result<Input> {
        Overlay::new(self.size)?.finish(&self.additions.path(), "qcow2").map(Input::Unnamed)
    }
}

fn format(path: &Path, features: &str, more: &[&str]) -> Result<()> {
    let ratio = BYTES_PER_INODE.to_string();
    tools::e2fs::format(path, &[&["-O", features, "-b4096", "-I256", "-i", &ratio], more].concat())
}

fn make(tree: &Tree, size: u64, path: &Path) -> Result<()> {
    host::note(format_args!("putting the root ({}M) on a disk", tree.size() >> 20));
    let image = File::create_new(path)?;
    image.set_len(size)?;
    // Nothing on it has to survive a power cut.
    format(path, FEATURES, &["-m0"])?;
    let disk = FileDisk::open(path, true)?;
    volume::fill(Arc::new(disk), tree)
}

/// Enough bytes for [`make_lasting`], with its journal.
pub fn room_for(tree: &Tree) -> u64 {
    tree.size() / 8 * 9 + tree.names() as u64 * BYTES_PER_INODE + (32 << 20)
}

/// A root that a board keeps, so it has a journal.
pub fn make_lasting(tree: &Tree, uuid: u128, size: u64, path: &Path) -> Result<()> {
    File::create_new(path)?.set_len(size)?;
    let digits = format!("{uuid:032x}");
    let uuid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-");
    format(path, &format!("{FEATURES},has_journal"), &["-U", &uuid, "-L", "root", "-m1"])?;
    volume::update(Arc::new(FileDisk::open(path, true)?), &Tree::default(), tree)
}

/// An image as it looks through an overlay.
struct Layered {
    image: File,
    overlay: Mutex<Overlay>,
    size: u64,
}

impl Layered {
    fn with(&self, work: impl FnOnce(&mut Overlay) -> io::Result<()>) -> Result<(), Errno> {
        let done = work(&mut self.overlay.lock().expect("nothing has panicked"));
        done.map_err(|error| {
            host::note(format_args!("cannot use the cache: {error}"));
            Errno::EIO
        })
    }
}

impl Disk for Layered {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.with(|overlay| overlay.read(&self.image, offset, into))
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno> {
        self.with(|overlay| {
            batch.iter().try_for_each(|write| overlay.write(&self.image, write.offset, write.bytes))
        })
    }

    /// The overlay has no name, so a power cut loses it anyway.
    fn flush(&self) -> Result<(), Errno> {
        Ok(())
    }
}
