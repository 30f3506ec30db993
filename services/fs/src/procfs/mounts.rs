//! The files of procfs that describe mounts.

use alloc::vec::Vec;

use linux_raw_sys::general::{
    MS_NOATIME, MS_NODEV, MS_NODIRATIME, MS_NOEXEC, MS_NOSUID, MS_NOSYMFOLLOW, MS_RDONLY,
    MS_RELATIME, MS_STRICTATIME,
};
use tessera_interfaces::Result;

use super::process::context_of;
use crate::Fs;
use crate::generated::Text;
use crate::mount::{KINDS, Mount, OWN_READ_ONLY, Sharing};
use crate::synthetic::Ids;
use crate::walk::path_to;

const SEPARATORS: &[u8] = b" \t\n\\";

/// Visits the mounts that a process can reach, with their paths.
fn each_mount(fs: &Fs, ids: Ids, mut each: impl FnMut(&Mount, &[u8]) -> Result<()>) -> Result<()> {
    let context = context_of(fs, ids)?;
    fs.mounts.all().iter().try_for_each(|mount| match path_to(&context.root, &mount.top()) {
        Ok((path, true)) => each(mount, &path),
        _ => Ok(()),
    })
}

fn access(read_only: bool) -> &'static str {
    if read_only { "ro" } else { "rw" }
}

/// It is shown as read-only if it has the flag `read_only`.
fn options(mount: &Mount, read_only: u32, text: &mut Text) -> Result<()> {
    let flags = mount.shown_flags();
    write!(text, " {}", access(flags & read_only != 0))?;
    let names = [
        (MS_NOSUID, "nosuid"),
        (MS_NODEV, "nodev"),
        (MS_NOEXEC, "noexec"),
        (MS_NOATIME, "noatime"),
        (MS_NODIRATIME, "nodiratime"),
        (MS_RELATIME, "relatime"),
        (MS_NOSYMFOLLOW, "nosymfollow"),
    ];
    let flags =
        if flags & (MS_NOATIME | MS_STRICTATIME) == 0 { flags | MS_RELATIME } else { flags };
    names
        .iter()
        .filter(|(flag, _)| flags & flag != 0)
        .try_for_each(|(_, name)| write!(text, ",{name}"))
}

pub fn mounts(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    each_mount(fs, ids, |mount, path| {
        text.escaped(&mount.source, SEPARATORS)?;
        text.bytes(b" ")?;
        text.escaped(path, SEPARATORS)?;
        write!(text, " {}", mount.volume.kind)?;
        options(mount, MS_RDONLY, text)?;
        mount.volume.system.show_options(text)?;
        writeln!(text, " 0 0")
    })
}

/// Writes the path of a mount's root within its volume.
fn root_path(mount: &Mount, text: &mut Text) -> Result<()> {
    let top = mount.volume.system.root().number;
    let (mut names, mut inode) = (Vec::new(), mount.root.clone());
    while let Some((parent, name)) = inode.home().filter(|_| inode.number != top) {
        names.push(name);
        inode = parent;
    }
    if names.is_empty() {
        return text.bytes(b"/");
    }
    names
        .iter()
        .rev()
        .try_for_each(|name| text.bytes(b"/").and_then(|()| text.escaped(name, SEPARATORS)))
}

pub fn mountinfo(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    each_mount(fs, ids, |mount, path| {
        let parent = if mount.parent() == 0 { mount.id } else { mount.parent() };
        let (device, kind) = (mount.volume.device, mount.volume.kind);
        write!(text, "{} {parent} {}:{} ", mount.id, device.major, device.minor)?;
        root_path(mount, text)?;
        text.bytes(b" ")?;
        text.escaped(path, SEPARATORS)?;
        options(mount, OWN_READ_ONLY, text)?;
        let Sharing { group, master, unbindable } = mount.sharing();
        let mut groups =
            [("shared", group), ("master", master)].into_iter().filter(|&(_, id)| id != 0);
        groups.try_for_each(|(name, id)| write!(text, " {name}:{id}"))?;
        write!(text, "{} - {kind} ", if unbindable { " unbindable" } else { "" })?;
        text.escaped(&mount.source, SEPARATORS)?;
        write!(text, " {}", access(mount.volume.is_read_only()))?;
        mount.volume.system.show_options(text)?;
        writeln!(text)
    })
}

pub fn filesystems(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    KINDS.iter().try_for_each(|(name, _)| writeln!(text, "nodev\t{name}"))?;
    crate::ext4::KINDS.iter().try_for_each(|(name, _)| writeln!(text, "\t{name}"))
}
