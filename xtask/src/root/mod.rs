//! The guest's root file system. It is put together in memory, so owners and devices need no
//! privilege on the host, and file contents stay where they are until an image is written.

pub mod archive;
mod busybox;
mod bytecode;
mod configure;
pub mod cpio;
mod disk;
mod dpkg;
mod import;
mod overlay;
#[cfg(test)]
mod tests;
mod tree;
mod volume;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::disk::{RootDisk, make_lasting, room_for};
pub use self::tree::{Content, Kind, Node, Tree};
use crate::board::Arch;
use crate::debian::{Package, Selection};
use crate::options::{Addition, Contents};
use crate::system::Abi;

/// The launcher mounts other file systems over these.
const HIDDEN: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Default)]
pub struct Root {
    pub tree: Tree,
    /// The tree as it was before the additions.
    pub base: Tree,
    /// Every package that a file came from.
    pub packages: Vec<Package>,
}

impl Root {
    pub fn assemble(arch: Arch, contents: &Contents, abi: Abi) -> Result<Self> {
        let (mut root, has_busybox) =
            (Self::default(), contents.rootfs.is_none() && abi == Abi::Linux);
        match &contents.rootfs {
            Some(path) => {
                let imported = match path.is_dir() {
                    true => import::folder(&mut root.tree, path, Path::new("/")),
                    false => import::tar(&mut root.tree, path),
                };
                imported.with_context(|| format!("cannot use {} as the root", path.display()))?;
            }
            None => configure::skeleton(&mut root.tree)?,
        }
        if has_busybox {
            root.install(Selection::new(arch, ["busybox-static"]).alone())?;
        }

        let names: Vec<_> = contents.packages.iter().filter(|name| !name.is_empty()).collect();
        let own_root = contents.rootfs.is_some();
        let asked = Selection::new(arch, names.iter().copied());
        // BusyBox's shell runs its own applets whatever PATH holds, which would hide the packages'
        // programs. Debian's /bin/sh needs only the C library.
        if has_busybox && asked.fetch()?.iter().any(|package| package.name == "libc6") {
            root.install(Selection::new(arch, ["dash"]).alone())?;
        }
        root.install(asked)?;
        if !own_root && names.iter().any(|&name| name == "dpkg") {
            dpkg::prepare(&mut root, arch)?;
        }
        if !own_root || !names.is_empty() {
            configure::packages(&mut root, arch)?;
            bytecode::supply(&mut root)?;
        }
        if has_busybox {
            busybox::link_applets(&mut root.tree)?;
        }

        root.base = root.tree.clone();
        for Addition { host, guest } in &contents.add {
            let added = root.add(host, guest);
            added
                .with_context(|| format!("cannot add {} as {}", host.display(), guest.display()))?;
        }
        Ok(root)
    }

    /// Unpacks packages into the tree, and does nothing more.
    pub fn install(&mut self, selection: Selection) -> Result<()> {
        for package in selection.fetch()? {
            let imported = import::tar(&mut self.tree, &package.files()?);
            imported.with_context(|| format!("cannot unpack {}", package.name))?;
            if !self.packages.contains(&package) {
                self.packages.push(package);
            }
        }
        Ok(())
    }

    /// As with `cp`, a file that is sent to a folder goes inside it.
    fn add(&mut self, host: &Path, guest: &Path) -> Result<()> {
        let folder = guest.as_os_str().as_encoded_bytes().ends_with(b"/")
            || self.tree.get(guest).is_some_and(|node| node.is_folder());
        let guest = match host.file_name() {
            Some(name) if folder && !host.is_dir() => &guest.join(name),
            _ => guest,
        };
        let place = self.tree.locate(guest)?;
        let hidden = HIDDEN.iter().find(|&mount| place.starts_with(mount));
        ensure!(hidden.is_none(), "a mount on {} would hide it", hidden.unwrap_or(&""));
        // The folder that receives the files keeps its own mode.
        let kept = self.tree.get(guest).filter(|node| node.is_folder()).cloned();
        import::folder(&mut self.tree, host, guest)?;
        kept.map_or(Ok(()), |node| self.tree.insert(guest, node))
    }
}
