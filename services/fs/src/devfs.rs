//! devtmpfs: a tmpfs that is filled with device nodes.

use alloc::sync::Arc;

use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;

use crate::copy::unpadded;
use crate::devices::{BUILTINS, MEMORY_MAJOR};
use crate::devpts::TERMINALS;
use crate::filesystem::{Content, Slot};
use crate::inode::{Attributes, Kind};
use crate::mount::Volume;
use crate::tmpfs::Tmpfs;
use crate::{Fs, options};

const CONSOLE: DeviceNumber = DeviceNumber { major: 5, minor: 1 };
const NULL: DeviceNumber = DeviceNumber { major: MEMORY_MAJOR, minor: 3 };

pub fn device(permissions: u32, gid: u32) -> Attributes {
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
                volume.system.create(
                    Slot { directory: &directory, name, user: None },
                    attributes,
                    content,
                )?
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

fn volume(fs: &Fs) -> &Arc<Volume> {
    fs.devices.volume.get_or_init(|| {
        Volume::new("devtmpfs", Tmpfs::new(fs.cache, Attributes::new(Kind::Directory, 0o755)))
    })
}

/// Adds a node, whether or not devtmpfs is mounted yet.
pub fn add_node(fs: &Fs, name: &str, kind: Kind, mode: u32, number: DeviceNumber) -> Result<()> {
    add(fs, volume(fs), name.as_bytes(), Attributes::new(kind, mode & 0o777), number)
}

/// Removes a node from the top directory, unless something else has taken its name.
pub fn remove_node(fs: &Fs, name: &str, number: DeviceNumber) {
    let (volume, name) = (volume(fs), name.as_bytes());
    let (_names, directory) = (volume.names.lock(), volume.system.root());
    if let Ok(child) = directory.node.lookup(fs, directory, name)
        && child.node.device() == number
    {
        // A tmpfs cannot fail to.
        let _ = volume.system.unlink(Slot { directory, name, user: None }, &child);
    }
}

pub fn mount(fs: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    options::parse(options, &mut [])?;
    let volume = volume(fs);
    for (name, minor, _) in BUILTINS {
        let number = DeviceNumber { major: MEMORY_MAJOR, minor };
        add(fs, volume, name.as_bytes(), device(0o666, 0), number)?;
    }
    for node in fs.devices.nodes()?.iter().filter(|node| !node.name.starts_with(TERMINALS)) {
        add(fs, volume, unpadded(&node.name), device(node.mode, node.gid), node.number)?;
    }
    Ok(volume.clone())
}
