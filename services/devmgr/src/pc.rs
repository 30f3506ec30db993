//! A PC's devices: PCI and its IOMMUs by ACPI's tables, and those that are always at the same ports.

use alloc::vec::Vec;
use core::ops::Range;

use crate::device::{Device, DmaView, Policy};
use crate::iommu::dmar::{self, Remappers};
use crate::pci::Host;

/// ACPI ids, and their ports.
const FIXED: [(&str, Range<u64>); 1] = [("PNP0B00", 0x70..0x72)];
const MCFG: &[u8] = b"MCFG";

fn fixed_devices(policy: &Policy) -> impl Iterator<Item = Device> {
    let granted = |(id, ports): (&str, Range<u64>)| {
        let rule = policy.for_name(id.as_bytes(), ports.start)?;
        Some(Device { has_ports: true, ..Device::named(rule, &[ports], DmaView::direct(true)) })
    };
    FIXED.into_iter().filter_map(granted)
}

/// One of the tables that follow one another in `all`.
fn table<'a>(mut all: &'a [u8], signature: &[u8]) -> Option<&'a [u8]> {
    loop {
        let len = u32::from_le_bytes(*all.get(4..)?.first_chunk()?);
        let table = all.split_off(..len.max(8) as usize)?;
        if table.starts_with(signature) {
            return Some(table);
        }
    }
}

/// `None` if the description is not a PC's. One with no PCI Express has an empty one.
pub fn survey(tables: &[u8], policy: &Policy) -> Option<(Vec<Device>, Vec<Host>)> {
    // PCI Firmware Specification 3.2, section 4.1.2.
    const HEADER: usize = 44;
    if !tables.is_empty() && !tables.starts_with(MCFG) && !tables.starts_with(dmar::NAME) {
        return None;
    }
    let remappers = Remappers::new(table(tables, dmar::NAME), policy);
    let entries = table(tables, MCFG).and_then(|it| it.get(HEADER..)).unwrap_or_default();
    let host = |&[base @ .., low, high, first, last, _, _, _, _]: &[u8; 16]| Host {
        config: u64::from_le_bytes(base).wrapping_add(u64::from(first) << 20),
        buses: first.into()..u32::from(last) + 1,
        window: None,
        lines: Default::default(),
        dma: DmaView::direct(true),
        covers: remappers.covers(u16::from_le_bytes([low, high])),
    };
    let hosts = entries.as_chunks().0.iter().map(host).collect();
    Some((fixed_devices(policy).chain(remappers.devices()).collect(), hosts))
}
