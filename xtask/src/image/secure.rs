//! A TEE's image, and the firmware that boots it on `virt` before the normal world.

use std::fs;
use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::{Input, Programs, bundle, pad_to};
use crate::debian::Package;
use crate::options::Options;
use crate::system::{Layout, Tee};
use crate::tools::firmware::{self, STAGES};

/// What Trusted Firmware's platform `qemu` lets BL32 have, and where it finds its package in the flash.
const SECURE_RAM: Range<u64> = 0x0e10_0000..0x0f00_0000;
const PACKAGE_OFFSET: u64 = 0x4_0000;
const MAX_PACKAGE: usize = 4 << 20;
const MAX_CORES: usize = 4;
/// Those of BL2, BL31, BL32 and BL32's first extra image.
const UUIDS: [u128; 4] = [
    0x5ff9ec0b_4d22_3e4d_a544_c39d81c73f0a,
    0x47d4086d_4cfe_9846_9b95_2950cbbd5a00,
    0x05d0e189_53dc_1347_8d2b_500a4b7a3e38,
    0x0b70c29b_2a5a_7840_9f65_0a5682738288,
];

pub struct Firmware {
    pub tee: Tee,
    pub flash: Input,
    pub package: Package,
}

/// The TEE by itself.
pub fn image(options: &Options, layout: &Layout, tee: &Tee, hosted: bool) -> Result<Input> {
    let (programs, header) =
        (Programs::build(options.system.board.arch(), layout)?, bundle::header(options, hosted)?);
    Input::write(|out| programs.write_secure(layout, tee, header, out))
}

/// OP-TEE's header, in version 2. As BL32, it has Trusted Firmware load the extra image at the TEE's own address.
pub fn header(tee: &Tee, len: u64) -> Vec<u8> {
    const VERSION_2_OF_AARCH64: u32 = 0x0102;
    let (high, low) = ((tee.load_address >> 32) as u32, tee.load_address as u32);
    let words = [u32::from_le_bytes(*b"OPTE"), VERSION_2_OF_AARCH64, 1, high, low, 0, len as u32];
    words.map(u32::to_le_bytes).concat()
}

/// A firmware image package: a table of contents, and then the parts.
fn package(parts: [Vec<u8>; 4]) -> Vec<u8> {
    const ENTRY_LEN: usize = 40;
    let mut table = [0xaa64_0001_u32, 1, 0, 0].map(u32::to_le_bytes).concat();
    let mut offset = table.len() + (parts.len() + 1) * ENTRY_LEN;
    for (uuid, len) in UUIDS.into_iter().zip(parts.iter().map(Vec::len)).chain([(0, 0)]) {
        table.extend(uuid.to_be_bytes());
        table.extend([offset as u64, len as u64, 0].map(u64::to_le_bytes).concat());
        offset += len;
    }
    [table, parts.concat()].concat()
}

impl Firmware {
    pub fn build(options: &Options, layout: &Layout, tee: &Tee) -> Result<Self> {
        let (machine, Range { start, end }) = (&options.machine, SECURE_RAM);
        ensure!(
            tee.ram.lies_in(&SECURE_RAM),
            "the TEE's `ram` is {}, and virt has {start:#x} to {end:#x} for it",
            tee.ram
        );
        ensure!(
            machine.smp <= MAX_CORES,
            "--smp {}: virt's Trusted Firmware takes up to {MAX_CORES} cores",
            machine.smp
        );
        ensure!(!machine.trace, "--trace: the system {} has no shim", layout.name);
        let image = image(options, layout, tee, true).and_then(|it| Ok(fs::read(it.path())?))?;
        let (source, folder) = firmware::build(machine.gic.unwrap_or(3))?;
        let [first, second, third] = STAGES.map(|name| fs::read(folder.join(name)));
        let contents = package([second?, third?, header(tee, image.len() as u64), image]);
        ensure!(
            contents.len() <= MAX_PACKAGE,
            "the TEE's image is too large for virt's Trusted Firmware"
        );
        let flash = Input::write(|out| {
            out.write_all(&first?)?;
            pad_to(out, PACKAGE_OFFSET)?;
            Ok(out.write_all(&contents)?)
        })?;
        Ok(Self { tee: *tee, flash, package: source })
    }
}
