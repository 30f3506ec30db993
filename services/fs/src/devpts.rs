//! devpts, whose nodes follow tty's pseudo-terminals.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::DEVPTS_SUPER_MAGIC;
use linux_raw_sys::ioctl::TIOCGPTN;
use tessera_interfaces::Result;
use tessera_interfaces::files::{DeviceNumber, FileId, OpenFlags, StatFs};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::IntoBytes;

use crate::devfs::device;
use crate::file::OpenFile;
use crate::filesystem::{Emit, Entry, FileSystem, Node};
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;
use crate::options::{self, Ownership};
use crate::{Fs, tmpfs};

/// How the names of its nodes start.
pub const TERMINALS: &[u8] = b"pts/";
const KIND: &str = "devpts";
const MASTER: DeviceNumber = DeviceNumber { major: 5, minor: 2 };
const MASTER_NAME: &[u8] = b"ptmx";
const SLAVE_MAJOR: u32 = 136;
const TTY_GROUP: u32 = 5;

pub fn mount(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    let (mut ownership, mut master_mode) = (Ownership::default(), None);
    let [mode, uid, gid] = ownership.fields();
    options::parse(options, &mut [mode, uid, gid, ("ptmxmode", 8, &mut master_mode)])?;
    let master = tmpfs::device_node(device(master_mode.unwrap_or(0), 0), MASTER);
    let terminals =
        Terminals { master: Mutex::new(Some(master.clone())), slaves: Mutex::default(), ownership };
    let root = Inode::detached(Attributes::new(Kind::Directory, 0o755), terminals);
    adopt(&root, MASTER_NAME, &master);
    Ok(Volume::new(KIND, Devpts(root)))
}

fn adopt(directory: &Arc<Inode>, name: &[u8], child: &Inode) {
    child.links.store(1, Relaxed);
    child.set_home(directory, name.into());
}

struct Devpts(Arc<Inode>);

impl FileSystem for Devpts {
    fn root(&self) -> &Arc<Inode> {
        &self.0
    }

    fn describe(&self, _: &Fs, stat: &mut StatFs) -> Result<()> {
        stat.magic = DEVPTS_SUPER_MAGIC.into();
        Ok(())
    }
}

struct Terminals {
    /// `None` once the volume is going away.
    master: Mutex<Option<Arc<Inode>>>,
    /// By number, each with its generation. They are kept so that owners and modes can be changed.
    slaves: Mutex<BTreeMap<u32, (u32, Arc<Inode>)>>,
    ownership: Ownership,
}

impl Terminals {
    fn slave(&self, fs: &Fs, this: &Arc<Inode>, minor: u32) -> Option<Arc<Inode>> {
        let number = DeviceNumber { major: SLAVE_MAJOR, minor };
        let (origin, mut slaves) = (fs.devices.origin(number), self.slaves.lock());
        if let Some((known, inode)) = slaves.get(&minor) {
            if origin.is_some_and(|(generation, _)| generation == *known) {
                return Some(inode.clone());
            }
            this.forget_child(inode);
            slaves.remove(&minor);
        }
        let (generation, uid) = origin?;
        let attributes = self.ownership.apply(Attributes { uid, ..device(0o620, TTY_GROUP) });
        let inode = tmpfs::device_node(attributes, number);
        adopt(this, format!("{minor}").as_bytes(), &inode);
        slaves.insert(minor, (generation, inode.clone()));
        Some(inode)
    }
}

impl Node for Terminals {
    fn lookup(&self, fs: &Fs, this: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        let found = match name {
            MASTER_NAME => self.master.lock().clone(),
            [b'0'] | [b'1'..=b'9', ..] => {
                str::from_utf8(name).ok().and_then(|name| self.slave(fs, this, name.parse().ok()?))
            }
            _ => None,
        };
        found.ok_or(Errno::ENOENT)
    }

    /// The master is at position 0, and each slave at its number plus 1.
    fn list(&self, fs: &Fs, this: &Arc<Inode>, from: u64, emit: Emit<'_>) -> Result<()> {
        let nodes = fs.devices.nodes()?;
        let slaves = nodes.iter().filter(|node| node.name.starts_with(TERMINALS));
        let slaves = slaves
            .map(|it| (crate::copy::unpadded(&it.name[TERMINALS.len()..]), it.number.minor + 1));
        for (name, position) in [(MASTER_NAME, 0)].into_iter().chain(slaves) {
            let next = u64::from(position) + 1;
            if next > from
                && let Ok(inode) = self.lookup(fs, this, name)
                && !emit(Entry { name, number: inode.number, kind: Kind::Character, next })
            {
                break;
            }
        }
        Ok(())
    }

    fn evict(&self) -> Option<Arc<Inode>> {
        let slave = self.slaves.lock().pop_last().map(|(_, (_, inode))| inode);
        slave.or_else(|| self.master.lock().take())
    }
}

impl Fs {
    /// Having the master is permission enough. Its devpts holds its node, or is `pts` beside that.
    pub(crate) fn open_slave(&self, master: &OpenFile, flags: OpenFlags) -> Result<FileId> {
        let mut minor = 0u32;
        master.ioctl(TIOCGPTN, 0, Lease::new(&[]), LeaseMut::new(minor.as_mut_bytes()))?;
        let mut place = master.place.beside(master.place.inode.parent().ok_or(Errno::ENODEV)?);
        if place.mount.volume.kind != KIND {
            place.inode = place.inode.node.lookup(self, &place.inode, b"pts")?;
            self.mounts.cross(&mut place);
        }
        if place.mount.volume.kind != KIND {
            return Err(Errno::ENODEV);
        }
        place.inode = place.inode.node.lookup(self, &place.inode, format!("{minor}").as_bytes())?;
        let backing = self.backing(&place, flags)?;
        self.install(OpenFile::new(place, backing, flags, false))
    }
}
