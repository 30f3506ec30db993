//! Extended attributes: after an inode's fields while they fit, and then in one block, which other
//! inodes may share. Access control lists are kept, but not shown.

mod table;

use alloc::vec::Vec;

use table::Attribute;
use tessera_journal::{Block, Checksum, crc32c};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::format::features::compat;
use crate::format::inode::{BASE, Stamp};
use crate::format::{crc_without, view, view_mut};
use crate::inode::Inode;
use crate::{Caller, Errno, Ino, Result, Time, Volume, checksummed, require, sound};

const MAGIC: u32 = 0xea02_0000;
const PREFIXES: [(u8, &[u8]); 3] = [(1, b"user."), (4, b"trusted."), (6, b"security.")];

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
struct Header {
    magic: u32,
    references: u32,
    blocks: u32,
    hash: u32,
    checksum: u32,
    _reserved: [u32; 3],
}

/// Whether the attribute to be set must be there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrMode {
    Either,
    /// `EEXIST` if it is.
    Create,
    /// `ENODATA` if it is not.
    Replace,
}

/// The bytes that hold an inode's attributes, as they were.
struct Stored {
    /// What follows the inode's fields, as words so that it is aligned.
    body: Vec<u32>,
    block: Option<Block>,
}

impl Stored {
    /// Those in the inode, and those in the block.
    fn parse(&self) -> Result<[Vec<Attribute<'_>>; 2]> {
        let inside = match &self.body[..] {
            [MAGIC, area @ ..] if !area.is_empty() => table::parse(area.as_bytes(), 0)?,
            _ => Vec::new(),
        };
        let outside = self.block.as_ref().map(|block| table::parse(block, size_of::<Header>()));
        Ok([inside, outside.transpose()?.unwrap_or_default()])
    }
}

fn attribute<'a>(name: &'a [u8], value: &'a [u8]) -> Result<Attribute<'a>> {
    let known =
        PREFIXES.iter().find_map(|&(code, prefix)| Some((code, name.strip_prefix(prefix)?)));
    let (prefix, name) = known.ok_or(Errno::EOPNOTSUPP)?;
    require(!name.is_empty() && !name.contains(&0), Errno::EINVAL)?;
    require(name.len() <= u8::MAX.into(), Errno::ERANGE)?;
    Ok(Attribute { prefix, name, value })
}

fn block_checksum(bytes: &[u8], seed: u32, block: u64) -> u32 {
    crc_without(
        crc32c(seed, &block.to_le_bytes()),
        bytes,
        core::mem::offset_of!(Header, checksum),
        4,
    )
}

fn update_checksum(bytes: &mut [u8], how: &Checksum) {
    let sum = block_checksum(bytes, how.seed, how.context);
    if let Ok(header) = view_mut::<Header>(bytes, 0) {
        header.checksum = sum;
    }
}

impl Volume {
    fn xattr_block(&mut self, block: u64) -> Result<&Block> {
        let Self { store, geometry, space, .. } = self;
        space.zones.admit(block, 1)?;
        let bytes = store.read_verified(block, |bytes| {
            let sum = view::<Header>(bytes, 0)?.checksum;
            let matches = !geometry.checksums || sum == block_checksum(bytes, geometry.seed, block);
            checksummed(matches, "an attribute block's checksum is wrong")
        })?;
        let Header { magic, blocks, references, .. } = *view(bytes, 0)?;
        let valid = magic == MAGIC && blocks == 1 && references != 0;
        sound(valid, "an attribute block has a bad header").map(|()| bytes)
    }

    fn xattr_checksum(&self, block: u64) -> Option<Checksum> {
        Some(Checksum {
            update: update_checksum,
            seed: self.geometry.seed,
            context: block,
            parts: 0,
        })
    }

    fn stored_xattrs(&mut self, inode: &Inode) -> Result<Stored> {
        let (slot, extra) = (self.slot(inode.number), usize::from(inode.record.extra_size));
        // Without the field that gives their size, the inode's other fields have no known end.
        let body =
            self.store.read(slot.block)?[slot.bytes].get(BASE + extra..).filter(|_| extra != 0);
        let body = crate::format::array(body.unwrap_or_default()).to_vec();
        let block = inode.xattr_block(&self.geometry).map(|block| self.xattr_block(block).cloned());
        Ok(Stored { body, block: block.transpose()? })
    }

    /// The value of an attribute in `user.`, `trusted.` or `security.`, or `ENODATA`.
    pub fn xattr(&mut self, inode: Ino, name: &[u8]) -> Result<Vec<u8>> {
        let (sought, inode) = (attribute(name, b"")?, self.inode(inode)?);
        let stored = self.stored_xattrs(&inode)?;
        let found = stored.parse()?.into_iter().flatten().find(|it| it.key() == sought.key());
        Ok(found.ok_or(Errno::ENODATA)?.value.to_vec())
    }

    /// The whole name and the value of each attribute that [`xattr`](Self::xattr) can give.
    pub fn xattrs(&mut self, inode: Ino) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let inode = self.inode(inode)?;
        let stored = self.stored_xattrs(&inode)?;
        let named = stored.parse()?.into_iter().flatten().filter_map(|attribute| {
            let (_, prefix) = PREFIXES.iter().find(|(code, _)| *code == attribute.prefix)?;
            Some(([prefix, attribute.name].concat(), attribute.value.to_vec()))
        });
        Ok(named.collect())
    }

    /// Sets an attribute and the time of change. `ENOSPC` if they do not all fit.
    pub fn set_xattr(
        &mut self,
        inode: Ino,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
        caller: Caller,
    ) -> Result<()> {
        self.operate(|volume| volume.change_xattr(inode, name, Some(value), mode, caller))
    }

    /// Removes an attribute, and sets the time of change.
    pub fn remove_xattr(&mut self, inode: Ino, name: &[u8], now: Time) -> Result<()> {
        let caller = Caller { now, privileged: true };
        self.operate(|volume| volume.change_xattr(inode, name, None, XattrMode::Replace, caller))
    }

    fn change_xattr(
        &mut self,
        inode: Ino,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
        caller: Caller,
    ) -> Result<()> {
        let (new, mut inode) = (attribute(name, value.unwrap_or_default())?, self.inode(inode)?);
        let stored = self.stored_xattrs(&inode)?;
        let [mut inside, mut outside] = stored.parse()?;
        let before = (inside.len(), outside.len());
        inside.retain(|it| it.key() != new.key());
        outside.retain(|it| it.key() != new.key());
        let mut block_changes = outside.len() != before.1;
        let existed = block_changes || inside.len() != before.0;
        require(existed || mode != XattrMode::Replace, Errno::ENODATA)?;
        require(!existed || mode != XattrMode::Create, Errno::EEXIST)?;
        let body = stored.body.len() * 4;
        if value.is_some() {
            inside.push(new);
            if !table::fits(&inside, body.saturating_sub(4)) {
                outside.extend(inside.pop());
                outside.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
                let room = self.block_size() - size_of::<Header>();
                require(table::fits(&outside, room), Errno::ENOSPC)?;
                block_changes = true;
            }
        }
        if block_changes {
            self.store_xattr_block(&mut inode, &outside, caller)?;
        }
        let slot = self.slot_mut(inode.number)?;
        let start = slot.len() - body;
        slot[start..].fill(0);
        if !inside.is_empty() {
            slot[start..][..4].copy_from_slice(MAGIC.as_bytes());
            table::pack(&mut slot[start + 4..], 0, &inside);
        }
        if !self.geometry.has_compat(compat::EXT_ATTR) {
            self.superblock_mut()?.compat |= compat::EXT_ATTR;
        }
        inode.record.set_time(Stamp::Changed, caller.now);
        self.save(&inode)
    }

    fn is_shared(&mut self, block: u64) -> Result<bool> {
        Ok(view::<Header>(self.xattr_block(block)?, 0)?.references > 1)
    }

    /// Gives an inode a block of its own with these attributes, or no block if there are none.
    fn store_xattr_block(
        &mut self,
        inode: &mut Inode,
        attributes: &[Attribute<'_>],
        caller: Caller,
    ) -> Result<()> {
        if attributes.is_empty() {
            return self.drop_xattr_block(inode);
        }
        let block = match inode.xattr_block(&self.geometry) {
            Some(block) if !self.is_shared(block)? => block,
            _ => {
                require(self.spare_blocks(caller.privileged) != 0, Errno::ENOSPC)?;
                self.drop_xattr_block(inode)?;
                self.take_block(inode)?
            }
        };
        inode.record.set_xattr_block(block);
        let bytes = self.overwrite(block, self.xattr_checksum(block))?;
        let hash = table::pack(bytes, size_of::<Header>(), attributes);
        *view_mut(bytes, 0)? =
            Header { magic: MAGIC, references: 1, blocks: 1, hash, checksum: 0, _reserved: [0; 3] };
        Ok(())
    }

    /// Takes away an inode's block of attributes, if it has one, and frees it unless it is shared.
    #[inline]
    pub(crate) fn drop_xattr_block(&mut self, inode: &mut Inode) -> Result<()> {
        let Some(block) = inode.xattr_block(&self.geometry) else { return Ok(()) };
        inode.record.set_xattr_block(0);
        if !self.is_shared(block)? {
            return self.free_metadata(inode, block);
        }
        view_mut::<Header>(self.modify(block, self.xattr_checksum(block))?, 0)?.references -= 1;
        inode.charge(&self.geometry, -1);
        Ok(())
    }
}
