//! The Pi's SD card. QEMU takes only one whose size is a power of two, so an image of another size
//! is padded by a VMDK descriptor, which strings files together without changing them.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;

use super::disk::Disk;
use super::qemu::escape;
use crate::image::Input;

const SECTOR: u64 = 512;
const SMALLEST: u64 = 1 << 20;

/// What goes in the slot.
pub struct Card {
    /// The `-drive` options that say where its bytes are.
    pub source: String,
    /// QEMU opens these by name.
    _parts: Vec<Input>,
}

impl Card {
    pub fn new(disk: &Disk) -> Result<Self> {
        let size = disk.file.metadata()?.len();
        if size.is_power_of_two() && size >= SMALLEST {
            let source = format!("format=raw,file={}", escape(&disk.path));
            return Ok(Self { source, _parts: Vec::new() });
        }
        Self::join(vec![(Input::Unnamed(disk.file.try_clone()?), size / SECTOR)])
    }

    /// A card of these files, each for so many sectors, and then zeros.
    fn join(mut extents: Vec<(Input, u64)>) -> Result<Self> {
        let used: u64 = extents.iter().map(|(_, sectors)| sectors).sum();
        let rest = used.max(SMALLEST / SECTOR).next_power_of_two() - used;
        extents.push((Input::write(|zeros| Ok(zeros.set_len(rest * SECTOR)?))?, rest));

        let mut text = "# Disk DescriptorFile\nversion=1\nCID=fffffffe\nparentCID=ffffffff\n\
                        createType=\"monolithicFlat\"\n"
            .to_owned();
        for (file, sectors) in extents.iter().filter(|(_, sectors)| *sectors > 0) {
            writeln!(text, "RW {sectors} FLAT \"{}\" 0", file.path().display())?;
        }
        let descriptor = Input::write(|out| Ok(out.write_all(text.as_bytes())?))?;
        let source = format!("format=vmdk,file={}", escape(&descriptor.path()));
        let parts = extents.into_iter().map(|(file, _)| file).chain([descriptor]).collect();
        Ok(Self { source, _parts: parts })
    }
}
