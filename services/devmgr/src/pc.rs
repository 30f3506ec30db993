//! A PC's devices: PCI by ACPI's `MCFG` table, and those that are always at the same ports.

use alloc::vec::Vec;
use core::ops::Range;

use crate::device::{Device, DmaView, Policy};
use crate::pci::Host;

/// ACPI ids, and their ports.
const FIXED: [(&str, Range<u64>); 1] = [("PNP0B00", 0x70..0x72)];

pub fn fixed_devices(policy: &Policy) -> Vec<Device> {
    let granted = |(id, ports): (&str, Range<u64>)| {
        let rule = policy.for_name(id.as_bytes(), ports.start)?;
        Some(Device { has_ports: true, ..Device::named(rule, &[ports], DmaView::direct(true)) })
    };
    FIXED.into_iter().filter_map(granted).collect()
}

/// `None` if the description is not a PC's. One with no PCI Express has an empty one.
pub fn hosts(mcfg: &[u8]) -> Option<Vec<Host>> {
    // PCI Firmware Specification 3.2, section 4.1.2.
    const HEADER: usize = 44;
    let entries = mcfg.get(HEADER..).unwrap_or_default().as_chunks::<16>().0;
    let host = |&[base @ .., _, _, first, last, _, _, _, _]: &[u8; 16]| Host {
        config: u64::from_le_bytes(base).wrapping_add(u64::from(first) << 20),
        buses: first.into()..u32::from(last) + 1,
        window: None,
        lines: Default::default(),
        dma: DmaView::direct(true),
    };
    (mcfg.is_empty() || mcfg.starts_with(b"MCFG")).then(|| entries.iter().map(host).collect())
}
