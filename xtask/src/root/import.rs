//! Brings tar archives and the host's folders into a tree.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{major, minor};
use tar::EntryType;

use super::{Content, Kind, Node, Tree};
use crate::cache;

/// Adds the tar archive at `path`, which may be gzipped.
pub fn tar(tree: &mut Tree, path: &Path) -> Result<()> {
    let mut file = File::open(path)?;
    let mut magic = [0; 2];
    file.read_exact_at(&mut magic, 0).context("it is not a tar archive")?;
    if magic == [0x1f, 0x8b] {
        let unpack = |plain: &Path| {
            (&file).rewind()?;
            let mut packed = flate2::bufread::MultiGzDecoder::new(BufReader::new(&file));
            io::copy(&mut packed, &mut File::create(plain)?).context("its gzip data is damaged")?;
            Ok(())
        };
        let name = format!("{}.tar", cache::key([cache::version(&file.metadata()?)]));
        file = cache::bulky_entry("roots", &name, unpack)?;
    }
    let (end, file) = (file.metadata()?.len(), Rc::new(file));

    for (index, entry) in tar::Archive::new(&*file).entries_with_seek()?.enumerate() {
        let mut entry = match entry {
            Err(_) if index == 0 => bail!("it is not a tar archive, plain or gzipped"),
            other => other.context("the archive is damaged")?,
        };
        let path = entry.path()?.into_owned();
        let header = entry.header().clone();
        let target = entry.link_name()?.map(|target| target.into_owned());
        let target = target.with_context(|| format!("the link {} has no target", path.display()));
        let device = || -> Result<_> {
            Ok((header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)))
        };
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular | EntryType::Continuous => {
                let (offset, len) = (entry.raw_file_position(), entry.size());
                ensure!(
                    offset.saturating_add(len) <= end,
                    "the archive ends inside {}",
                    path.display()
                );
                Kind::File(Content::Part { archive: file.clone(), offset, len })
            }
            EntryType::GNUSparse => {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Kind::File(Content::Bytes(bytes))
            }
            EntryType::Symlink => Kind::Link(target?),
            EntryType::Link => {
                let node = tree.entry(target?).filter(|node| !node.is_folder()).cloned();
                let lost = || format!("the hard link {} has no file", path.display());
                tree.insert(&path, node.with_context(lost)?)?;
                continue;
            }
            EntryType::Char => device().map(|(major, minor)| Kind::Character(major, minor))?,
            EntryType::Block => device().map(|(major, minor)| Kind::Block(major, minor))?,
            EntryType::Fifo => Kind::Fifo,
            EntryType::XGlobalHeader => continue,
            other => bail!("{} is of an unknown type, {other:?}", path.display()),
        };
        let (uid, gid) = (header.uid()?.try_into()?, header.gid()?.try_into()?);
        let (permissions, mtime) = (header.mode()?, header.mtime()? as i64);
        tree.insert(path, Node { kind, permissions, uid, gid, mtime, mtime_nanos: 0 })?;
    }
    Ok(())
}

/// Adds the host's file or folder as `guest`. A link is followed only if it is `host` itself. What
/// belongs to the user who runs xtask belongs to root in the guest.
pub fn folder(tree: &mut Tree, host: &Path, guest: &Path) -> Result<()> {
    Walk { tree, inodes: HashMap::new() }.visit(host, guest, &fs::metadata(host)?)
}

struct Walk<'a> {
    tree: &'a mut Tree,
    /// Files with several names.
    inodes: HashMap<(u64, u64), Rc<Node>>,
}

impl Walk<'_> {
    fn visit(&mut self, host: &Path, guest: &Path, about: &Metadata) -> Result<()> {
        let device = (major(about.rdev()), minor(about.rdev()));
        let kind = match about.file_type() {
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_file() => {
                Kind::File(Content::Host { path: host.into(), len: about.len() })
            }
            kind if kind.is_symlink() => Kind::Link(fs::read_link(host)?),
            kind if kind.is_char_device() => Kind::Character(device.0, device.1),
            kind if kind.is_block_device() => Kind::Block(device.0, device.1),
            kind if kind.is_fifo() => Kind::Fifo,
            // A socket means nothing without its server.
            _ => return Ok(()),
        };
        let ours = |id, own| if id == own { 0 } else { id };
        let mut node = Rc::new(Node {
            kind,
            permissions: about.mode(),
            uid: ours(about.uid(), rustix::process::getuid().as_raw()),
            gid: ours(about.gid(), rustix::process::getgid().as_raw()),
            mtime: about.mtime(),
            mtime_nanos: about.mtime_nsec() as u32,
        });
        if about.is_file() && about.nlink() > 1 {
            node = self.inodes.entry((about.dev(), about.ino())).or_insert(node).clone();
        }
        self.tree.insert(guest, node)?;
        if about.is_dir() {
            for entry in
                fs::read_dir(host).with_context(|| format!("cannot read {}", host.display()))?
            {
                let entry = entry?;
                self.visit(&entry.path(), &guest.join(entry.file_name()), &entry.metadata()?)?;
            }
        }
        Ok(())
    }
}
