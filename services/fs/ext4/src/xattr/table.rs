//! A table of extended attributes, in an inode or in a block: entries from the front, a zero word,
//! and values from the back.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::format::view;
use crate::{Result, corrupt, sound};

const BAD: &str = "an extended attribute is malformed";

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
struct Entry {
    name_len: u8,
    prefix: u8,
    value_offset: u16,
    value_inode: u32,
    value_len: u32,
    hash: u32,
}

#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    /// The code of the name's beginning, which is not stored.
    pub prefix: u8,
    pub name: &'a [u8],
    pub value: &'a [u8],
}

impl Attribute<'_> {
    /// What a block's table is sorted by.
    pub fn key(&self) -> (u8, usize, &[u8]) {
        (self.prefix, self.name.len(), self.name)
    }

    fn entry_size(&self) -> usize {
        (size_of::<Entry>() + self.name.len()).next_multiple_of(4)
    }

    fn hash(&self) -> u32 {
        let named =
            self.name.iter().fold(0u32, |hash, &byte| hash.rotate_left(5) ^ u32::from(byte));
        self.value.chunks(4).fold(named, |hash, bytes| {
            let mut word = [0; 4];
            word[..bytes.len()].copy_from_slice(bytes);
            hash.rotate_left(16) ^ u32::from_le_bytes(word)
        })
    }
}

/// The attributes whose entries start at `offset`. Values are placed from the area's start.
pub fn parse(area: &[u8], mut offset: usize) -> Result<Vec<Attribute<'_>>> {
    let (mut attributes, first) = (Vec::new(), offset);
    while *view::<u32>(area, offset)? != 0 {
        let entry: &Entry = view(area, offset)?;
        let part = |start: usize, len: usize| area.get(start..start + len).ok_or(corrupt(BAD));
        let name = part(offset + size_of::<Entry>(), entry.name_len.into())?;
        let value = match entry.value_len {
            0 => &[],
            len => part(entry.value_offset.into(), len as usize)?,
        };
        sound(entry.value_inode == 0 && !name.contains(&0), BAD)?;
        let attribute = Attribute { prefix: entry.prefix, name, value };
        offset += attribute.entry_size();
        attributes.push(attribute);
    }
    sound(fits(&attributes, area.len() - first), BAD).map(|()| attributes)
}

pub fn fits(attributes: &[Attribute<'_>], room: usize) -> bool {
    let sizes = attributes.iter().map(|it| it.entry_size() + it.value.len().next_multiple_of(4));
    attributes.is_empty() || sizes.sum::<usize>() + 4 <= room
}

/// Writes attributes that fit to a zeroed area, and returns the hash of them all.
pub fn pack(area: &mut [u8], mut offset: usize, attributes: &[Attribute<'_>]) -> u32 {
    let (mut end, mut whole) = (area.len(), Some(0u32));
    for attribute in attributes {
        let &Attribute { prefix, name, value } = attribute;
        end -= value.len().next_multiple_of(4);
        area[end..][..value.len()].copy_from_slice(value);
        let entry = Entry {
            name_len: name.len() as u8,
            prefix,
            value_offset: if value.is_empty() { 0 } else { end as u16 },
            value_inode: 0,
            value_len: value.len() as u32,
            hash: attribute.hash(),
        };
        area[offset..][..size_of::<Entry>()].copy_from_slice(entry.as_bytes());
        area[offset + size_of::<Entry>()..][..name.len()].copy_from_slice(name);
        offset += attribute.entry_size();
        whole = whole.filter(|_| entry.hash != 0).map(|hash| hash.rotate_left(16) ^ entry.hash);
    }
    whole.unwrap_or(0)
}
