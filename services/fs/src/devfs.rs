//! devtmpfs, a tmpfs that is filled with device nodes, and devpts, which follows the terminals.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::DEVPTS_SUPER_MAGIC;
use tessera_interfaces::Result;
use tessera_interfaces::files::{DeviceNumber, StatFs};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use crate::Fs;
use crate::copy::unpadded;
use crate::devices::{BUILTINS, MEMORY_MAJOR};
use crate::filesystem::{Content, Emit, FileSystem, Node};
use crate::inode::{Attributes, Inode, Kind, Name};
use crate::mount::Volume;
use crate::options::{self, Ownership};
use crate::tmpfs::{self, Directory, Tmpfs};

const CONSOLE: DeviceNumber = DeviceNumber { major: 5, minor: 1 };
const NULL: DeviceNumber = DeviceNumber { major: MEMORY_MAJOR, minor: 3 };
const MASTER: DeviceNumber = DeviceNumber { major: 5, minor: 2 };
const MASTER_NAME: &[u8] = b"ptmx";
const TERMINALS: &[u8] = b"pts/";

fn device(permissions: u32, gid: u32) -> Attributes {
    Attributes { gid, ..Attributes::new(Kind::Character, permissions & 0o777) }
}

/// Makes a node and the directories above it in a tmpfs, unless something is in the way.
fn add(
    fs: &Fs,
    volume: &Volume,
    path: &[u8],
    attributes: Attributes,
    number: DeviceNumber,
) -> Result<()> {
    let _names = volume.names.lock();
    let mut directory = volume.system.root().clone();
    let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = names.next()
        && directory.is_directory()
    {
        directory = match directory.node.lookup(fs, &directory, name) {
            Ok(child) => child,
            Err(_) => {
                let (attributes, content) = match names.peek() {
                    Some(_) => (Attributes::new(Kind::Directory, 0o755), Content::Empty),
                    None => (attributes, Content::Device(number)),
                };
                let child = volume.system.create(attributes, content)?;
                directory.add_child(name, &child)?;
                child
            }
        };
    }
    Ok(())
}

/// Gives the root what the first program needs before it can mount anything.
pub fn add_boot_nodes(fs: &Fs, root: &Volume) -> Result<()> {
    add(fs, root, b"dev/console", device(0o600, 0), CONSOLE)?;
    add(fs, root, b"dev/null", device(0o666, 0), NULL)
}

pub fn mount(fs: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    options::parse(options, &mut [])?;
    let volume = fs.devices.volume.get_or_init(|| {
        Volume::new("devtmpfs", Tmpfs::new(fs.frames, Attributes::new(Kind::Directory, 0o755)))
    });
    for (name, minor, _) in BUILTINS {
        let number = DeviceNumber { major: MEMORY_MAJOR, minor };
        add(fs, volume, name.as_bytes(), device(0o666, 0), number)?;
    }
    for node in fs.devices.nodes()?.iter().filter(|node| !node.name.starts_with(TERMINALS)) {
        add(fs, volume, unpadded(&node.name), device(node.mode, node.gid), node.number)?;
    }
    Ok(volume.clone())
}

pub fn mount_terminals(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    let (mut ownership, mut master_mode) = (Ownership::default(), None);
    let [mode, uid, gid] = ownership.fields();
    options::parse(options, &mut [mode, uid, gid, ("ptmxmode", 8, &mut master_mode)])?;
    let master = device(master_mode.unwrap_or(0), 0);
    let master = tmpfs::device_node(master, MASTER);
    let terminals = Terminals { known: Mutex::default(), ownership };
    let root = Inode::detached(Attributes::new(Kind::Directory, 0o755), terminals);
    root.add_child(MASTER_NAME, &master)?;
    Ok(Volume::new("devpts", Devpts(root)))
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
    /// Kept between uses, so that owners and modes can be changed.
    known: Mutex<Directory>,
    ownership: Ownership,
}

impl Terminals {
    fn refresh(&self, fs: &Fs, this: &Arc<Inode>) -> Result<()> {
        let nodes = fs.devices.nodes()?;
        let current = || {
            nodes
                .iter()
                .filter_map(|node| Some((unpadded(&node.name).strip_prefix(TERMINALS)?, node)))
        };
        let known = self.known.lock();
        for name in known.names() {
            if *name != *MASTER_NAME
                && !current().any(|(other, _)| *other == *name)
                && let Some(gone) = known.get(&name)
            {
                known.remove(&name)?;
                this.forget_child(&gone);
            }
        }
        for (name, node) in current().filter(|(name, _)| known.get(name).is_none()) {
            let attributes = self.ownership.apply(device(node.mode, node.gid));
            let inode = tmpfs::device_node(attributes, node.number);
            inode.links.store(1, Relaxed);
            inode.set_home(this, name.into());
            known.insert(name.into(), inode)?;
        }
        Ok(())
    }
}

impl Node for Terminals {
    fn lookup(&self, fs: &Fs, this: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        self.refresh(fs, this)?;
        self.known.lock().get(name).ok_or(Errno::ENOENT)
    }

    fn list(&self, fs: &Fs, this: &Arc<Inode>, from: u64, emit: Emit<'_>) -> Result<()> {
        self.refresh(fs, this)?;
        self.known.lock().list(fs, this, from, emit)
    }

    /// Only mounting gets this far.
    fn insert(&self, name: Name, inode: Arc<Inode>) -> Result<()> {
        self.known.lock().insert(name, inode)
    }

    fn evict(&self) -> Option<Arc<Inode>> {
        self.known.lock().evict()
    }
}
