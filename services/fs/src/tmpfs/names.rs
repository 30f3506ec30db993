//! Changes of names in RAM, with the link counts and times that follow from them.

use alloc::sync::Arc;
use core::any::Any;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::Directory;
use crate::filesystem::{Rename, Slot};
use crate::inode::{Inode, Name};

fn entries(inode: &Inode) -> Result<&Directory> {
    (&inode.node as &dyn Any).downcast_ref().ok_or(Errno::ENOTDIR)
}

fn check_empty(inode: &Inode) -> Result<()> {
    if inode.is_directory() && !entries(inode)?.is_empty() { Err(Errno::ENOTEMPTY) } else { Ok(()) }
}

/// Gives `child` one more name, and leaves times alone.
pub fn add(Slot { directory, name, .. }: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
    let name = Name::from(name);
    entries(directory)?.insert(name.clone(), child.clone())?;
    if child.links.fetch_add(1, Relaxed) == 0 || child.is_directory() {
        child.set_home(directory, name);
    } else {
        child.set_aliased();
    }
    if child.is_directory() {
        directory.links.fetch_add(1, Relaxed);
    }
    Ok(())
}

pub fn unlink(Slot { directory, name, .. }: Slot<'_>, child: &Inode) -> Result<()> {
    check_empty(child)?;
    entries(directory)?.remove(name)?;
    directory.forget_child(child);
    directory.mark_modified();
    Ok(())
}

/// Gives the name `to` to `inode`, which leaves the directory `from`.
fn arrive(inode: &Arc<Inode>, from: &Inode, to: Slot<'_>) -> Result<()> {
    let name = Name::from(to.name);
    entries(to.directory)?.insert(name.clone(), inode.clone())?;
    inode.set_home(to.directory, name);
    inode.mark_changed();
    if inode.is_directory() {
        to.directory.links.fetch_add(1, Relaxed);
        from.links.fetch_sub(1, Relaxed);
    }
    Ok(())
}

/// Only the first step can fail, since the rest replace or remove a name.
pub fn rename(Rename { from, to, source, target, exchange }: Rename<'_>) -> Result<()> {
    target.filter(|_| !exchange).map_or(Ok(()), |replaced| check_empty(replaced))?;
    arrive(source, from.directory, to)?;
    match target {
        Some(target) if exchange => arrive(target, to.directory, from)?,
        replaced => {
            entries(from.directory)?.remove(from.name)?;
            replaced.into_iter().for_each(|replaced| to.directory.forget_child(replaced));
        }
    }
    from.directory.mark_modified();
    to.directory.mark_modified();
    Ok(())
}
