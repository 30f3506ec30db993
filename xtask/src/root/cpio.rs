//! Writes a tree as a Linux initramfs, in cpio's `newc` format.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Content, Kind, Tree};

pub fn write(tree: &Tree, out: &mut impl Write) -> Result<()> {
    let nothing = Content::Bytes(Vec::new());
    for (index, item) in tree.list().into_iter().enumerate() {
        let (node, target) =
            (item.node, |path: &Path| Content::Bytes(path.as_os_str().as_bytes().into()));
        let (content, names, (major, minor)) = match &node.kind {
            // Linux joins the names of one inode number, and any of them may bring the contents.
            Kind::File(content) if item.first == index => (content, item.names, (0, 0)),
            Kind::Link(path) => (&target(path), 1, (0, 0)),
            Kind::Character(a, b) | Kind::Block(a, b) => (&nothing, item.names, (*a, *b)),
            _ => (&nothing, item.names, (0, 0)),
        };
        let size = u32::try_from(content.size());
        let size =
            size.ok().with_context(|| format!("{} is too big for cpio", item.path.display()))?;
        let (inode, mtime) = (item.first as u32 + 1, node.mtime.clamp(0, u32::MAX.into()) as u32);
        let fields =
            [inode, node.mode(), node.uid, node.gid, names as u32, mtime, size, 0, 0, major, minor];
        let name = if index == 0 { b"." } else { &item.path.as_os_str().as_bytes()[1..] };
        // Written so, a file of that name does not end the archive.
        let name = if name == TRAILER { &[b"./", name].concat() } else { name };
        header(out, fields, name)?;
        content.copy_to(out)?;
        pad(out, size as usize)?;
    }
    header(out, [0; 11], TRAILER)
}

const TRAILER: &[u8] = b"TRAILER!!!";

fn header(out: &mut impl Write, fields: [u32; 11], name: &[u8]) -> Result<()> {
    let mut bytes = b"070701".to_vec();
    for field in fields.into_iter().chain([name.len() as u32 + 1, 0]) {
        write!(bytes, "{field:08x}")?;
    }
    bytes.extend(name.iter().chain(&[0]));
    out.write_all(&bytes)?;
    pad(out, bytes.len())
}

fn pad(out: &mut impl Write, len: usize) -> Result<()> {
    Ok(out.write_all(&[0; 3][..len.wrapping_neg() % 4])?)
}
