//! The Pi's SD card. There is one slot, and QEMU takes only a card whose size is a power of two. A
//! VMDK descriptor pads an image, or strings several together, without changing them.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::{Context, Result};

use super::disk::Disk;
use super::partitions::{self, SECTOR};
use super::qemu::escape;
use crate::image::Input;
use crate::root::RootDisk;

/// In sectors. It is the smallest card, and partitions start at multiples of it.
const MIB: u64 = (1 << 20) / SECTOR;

/// What goes in the slot.
pub struct Card {
    /// The `-drive` options that say where its bytes are.
    pub source: String,
    /// QEMU opens these by name.
    _parts: Vec<Input>,
}

/// Some sectors of a file.
struct Extent {
    file: Input,
    format: &'static str,
    first: u64,
    sectors: u64,
}

impl Extent {
    /// The rest of `disk`, from the sector `first`.
    fn of(disk: &Disk, first: u64) -> Result<Self> {
        let sectors = disk.file.metadata()?.len() / SECTOR - first;
        Ok(Self { file: Input::Unnamed(disk.file.try_clone()?), format: "raw", first, sectors })
    }

    /// `start`, and then zeros.
    fn blank(start: &[u8], sectors: u64) -> Result<Self> {
        let file = Input::write(|out| {
            out.write_all(start)?;
            Ok(out.set_len(sectors * SECTOR)?)
        })?;
        Ok(Self { file, format: "raw", first: 0, sectors })
    }
}

impl Card {
    pub fn new(data: Option<&Disk>, root: Option<&RootDisk>) -> Result<Option<Self>> {
        let extents = match (data, root) {
            (None, None) => return Ok(None),
            (Some(disk), None) => {
                let size = disk.file.metadata()?.len();
                if size.is_power_of_two() && size >= MIB * SECTOR {
                    let source = format!("format=raw,file={}", escape(&disk.path));
                    return Ok(Some(Self { source, _parts: Vec::new() }));
                }
                vec![Extent::of(disk, 0)?]
            }
            (data, Some(root)) => Self::partition(data, root)?,
        };
        Self::join(extents).map(Some)
    }

    /// The root is the first partition, and the user's file system the second.
    fn partition(data: Option<&Disk>, root: &RootDisk) -> Result<Vec<Extent>> {
        let (file, sectors) = (root.snapshot()?, root.size / SECTOR);
        let mut extents = vec![Extent { file, format: "qcow2", first: 0, sectors }];
        if let Some(disk) = data {
            extents.push(Extent::of(disk, partitions::first_ext(&disk.file).unwrap_or(0))?);
        }
        let (mut entries, mut next) = (Vec::new(), MIB);
        for Extent { sectors, .. } in &extents {
            u32::try_from(next + sectors).ok().context("the disks are too big for one SD card")?;
            entries.push((next as u32, *sectors as u32));
            next += sectors;
        }
        extents.insert(0, Extent::blank(&partitions::table(&entries), MIB)?);
        Ok(extents)
    }

    fn join(mut extents: Vec<Extent>) -> Result<Self> {
        let used: u64 = extents.iter().map(|extent| extent.sectors).sum();
        extents.push(Extent::blank(&[], used.max(MIB).next_power_of_two() - used)?);
        extents.retain(|extent| extent.sectors > 0);

        let mut text = "# Disk DescriptorFile\nversion=1\nCID=fffffffe\nparentCID=ffffffff\n\
                        createType=\"monolithicFlat\"\n"
            .to_owned();
        let mut source = "format=vmdk".to_owned();
        for (index, Extent { file, format, first, sectors }) in extents.iter().enumerate() {
            writeln!(text, "RW {sectors} FLAT \"{}\" {first}", file.path().display())?;
            write!(source, ",extents.{index}.driver={format}")?;
        }
        let descriptor = Input::write(|out| Ok(out.write_all(text.as_bytes())?))?;
        write!(source, ",file={}", escape(&descriptor.path()))?;
        let parts = extents.into_iter().map(|extent| extent.file).chain([descriptor]).collect();
        Ok(Self { source, _parts: parts })
    }
}
