//! A device tree's references to IOMMUs, by the bindings `iommu.txt` and `pci-iommu.txt`.

use alloc::format;
use alloc::vec::Vec;

use super::{Cover, Path, Scope, Unit};
use crate::device::Device;

/// The IOMMUs that someone has, by their handles. Each takes one cell, a stream's id.
pub struct Handles(Vec<(u32, Unit)>);

fn cells(value: &[u8]) -> Vec<u32> {
    value.as_chunks().0.iter().map(|&cell| u32::from_be_bytes(cell)).collect()
}

fn property(device: &Device, name: &[u8]) -> Vec<u32> {
    let value = device.properties.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix(&[0]));
    cells(value.unwrap_or_default())
}

impl Handles {
    pub fn among(devices: &[Device]) -> Self {
        let handle = |device: &Device| {
            property(device, b"#iommu-cells").first()?;
            let unit = Unit { address: device.claim.regions[0].physical, domain: device.owner };
            Some((*property(device, b"phandle").first()?, unit))
        };
        Self(devices.iter().filter_map(handle).collect())
    }

    fn unit(&self, handle: u32) -> Option<Unit> {
        self.0.iter().find(|it| it.0 == handle).map(|it| it.1)
    }

    /// From a PCI host's `iommu-map` and `iommu-map-mask`.
    pub fn covers(&self, map: &[u8], mask: &[u8]) -> Vec<Cover> {
        let mask = cells(mask).first().copied().unwrap_or(!0);
        let cover = |&[first, handle, base, len]: &[u32; 4]| Cover {
            unit: self.unit(handle),
            scope: Scope::Locations { mask, range: first..first.saturating_add(len), base },
        };
        cells(map).as_chunks().0.iter().map(cover).collect()
    }

    /// From another device's `iommus`. Streams on a second IOMMU stay blocked.
    pub fn path(&self, device: &Device) -> Option<Path> {
        let all = property(device, b"iommus");
        let streams = all.as_chunks::<2>().0;
        let handle = streams.first()?[0];
        let own = streams.iter().filter(|it| it[0] == handle).map(|it| it[1]).collect();
        let name = format!("device {:#x}", device.claim.regions[0].physical);
        Some(Path::new(self.unit(handle)?, own, &name))
    }
}
