//! Writes a tree as Tessera's [root archive](tessera_abi::archive).

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use tessera_abi::archive::{Entry, Header, MAGIC};
use tessera_abi::layout::PAGE_SIZE;
use zerocopy::IntoBytes;

use super::{Content, Kind, Tree};

const PAGE: u64 = PAGE_SIZE as u64;

/// An archive that is laid out, so that its size is known, but not yet written.
pub struct Archive<'a> {
    index: Vec<u8>,
    contents: Vec<&'a Content>,
}

impl<'a> Archive<'a> {
    pub fn new(tree: &'a Tree) -> Result<Self> {
        let listed = tree.list();
        let (mut entries, mut names, mut contents) = (Vec::<Entry>::new(), Vec::new(), Vec::new());
        let (mut folders, mut files, mut offset) = (HashMap::new(), Vec::new(), 0);
        for (index, item) in listed.iter().enumerate() {
            let (node, name) = (item.node, item.path.file_name().unwrap_or_default().as_bytes());
            let name_offset = names.len().try_into()?;
            names.extend(name);
            if let Kind::File(_) = node.kind {
                files.push(index);
            }
            let (size, data) = match &node.kind {
                _ if item.first != index => (entries[item.first].size, entries[item.first].data),
                Kind::File(content) => {
                    contents.push(content);
                    let start = offset;
                    offset += content.size().next_multiple_of(PAGE);
                    (content.size(), start)
                }
                Kind::Link(target) => {
                    let start = names.len();
                    names.extend(target.as_os_str().as_bytes());
                    ((names.len() - start) as u64, start as u64)
                }
                Kind::Character(major, minor) | Kind::Block(major, minor) => {
                    (0, u64::from(*major) << 32 | u64::from(*minor))
                }
                Kind::Folder => {
                    folders.insert(item.path, index as u32);
                    (0, 0)
                }
                Kind::Fifo => (0, 0),
            };
            entries.push(Entry {
                parent: item.path.parent().map_or(0, |parent| folders[parent]),
                link: if item.first == index { 0 } else { item.first as u32 },
                name_offset,
                name_len: name.len() as u32,
                mode: node.mode(),
                uid: node.uid,
                gid: node.gid,
                mtime_nanos: node.mtime_nanos,
                mtime: node.mtime,
                size,
                data,
            });
        }

        let header = Header {
            magic: MAGIC,
            entries: entries.len().try_into()?,
            names_len: names.len().try_into()?,
        };
        let start = (size_of::<Header>() + entries.as_bytes().len() + names.len())
            .next_multiple_of(PAGE_SIZE);
        for index in files {
            entries[index].data += start as u64;
        }
        let mut index = [header.as_bytes(), entries.as_bytes(), &names].concat();
        index.resize(start, 0);
        Ok(Self { index, contents })
    }

    pub fn size(&self) -> u64 {
        let contents = self.contents.iter().map(|content| content.size().next_multiple_of(PAGE));
        self.index.len() as u64 + contents.sum::<u64>()
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        out.write_all(&self.index)?;
        for content in &self.contents {
            content.copy_to(out)?;
            out.write_all(&[0; PAGE_SIZE][..(content.size().wrapping_neg() % PAGE) as usize])?;
        }
        Ok(())
    }
}
