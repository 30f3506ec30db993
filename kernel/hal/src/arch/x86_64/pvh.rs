//! What a PVH loader passes: `hvm_start_info`, from Xen's public `start_info.h`.

use core::ops::Range;

#[repr(C)]
pub struct StartInfo {
    magic: u32,
    version: u32,
    _flags_modules_and_command_line: [u64; 3],
    /// The physical address of ACPI's root pointer.
    pub rsdp: u64,
    regions: u64,
    region_count: u32,
}

#[repr(C, packed)]
struct Region {
    start: u64,
    size: u64,
    kind: u32,
    _reserved: u32,
}

const MAGIC: u32 = 0x336e_c578;
const RAM: u32 = 1;

impl StartInfo {
    pub fn check(&self) {
        assert!(self.magic == MAGIC && self.version >= 1, "the loader passed no PVH memory map");
    }

    /// The regions that are RAM, or those that are not.
    pub fn regions(&self, ram: bool) -> impl Iterator<Item = Range<u64>> {
        // SAFETY: `self` is borrowed from the identity map, which has the loader's array too.
        let all: &[Region] =
            unsafe { core::slice::from_raw_parts(self.regions as _, self.region_count as usize) };
        all.iter()
            .filter(move |region| (region.kind == RAM) == ram)
            .map(|region| region.start..region.start.saturating_add(region.size))
    }
}
