//! ACPI's `DMAR` table, which lists VT-d's remapping units (VT-d specification, chapter 8).

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::log;

use super::{Cover, Scope, Unit};
use crate::device::{Device, DmaView, Policy};
use crate::kernel;
use crate::pci::Message;

/// The table's signature, which also names its units in a system file.
pub const NAME: &[u8] = b"DMAR";

#[derive(Debug, PartialEq, Eq)]
pub struct Remapper {
    pub registers: Range<u64>,
    pub segment: u16,
    /// It has every function of the segment that no other has.
    pub has_the_rest: bool,
    pub branches: Vec<Scope>,
}

/// Splits `bytes` into records of at least `least` bytes, whose lengths `len` reads.
fn records(mut bytes: &[u8], least: usize, len: fn(&[u8]) -> usize) -> Option<Vec<&[u8]>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let len = Some(len(bytes.get(..least)?)).filter(|&len| len >= least)?;
        all.push(bytes.split_off(..len)?);
    }
    Some(all)
}

fn remapper(record: &[u8]) -> Option<Remapper> {
    const ENDPOINT: u8 = 1;
    const BRIDGE: u8 = 2;
    let (&[_, _, _, _, flags, size, low, high, ref address @ ..], scopes) =
        record.split_first_chunk::<16>()?;
    let start = Some(u64::from_le_bytes(*address)).filter(|&it| it != 0 && it % 4096 == 0)?;
    let branch = |scope: &[u8]| {
        let step = |&[slot, function]: &[u8; 2]| u32::from(slot) << 3 | u32::from(function);
        let steps = scope[6..].as_chunks().0.iter().map(step).collect();
        matches!(scope[0], ENDPOINT | BRIDGE).then(|| Scope::Branch { bus: scope[5].into(), steps })
    };
    let scopes = records(scopes, 8, |scope| scope[1].into())?;
    Some(Remapper {
        registers: start..start.checked_add(4096 << (size & 15))?,
        segment: u16::from_le_bytes([low, high]),
        has_the_rest: flags & 1 != 0,
        branches: scopes.into_iter().filter_map(branch).collect(),
    })
}

/// `None` if the table is damaged.
pub fn parse(table: &[u8]) -> Option<Vec<Remapper>> {
    const HEADER: usize = 48;
    const REMAPPER: [u8; 2] = [0, 0];
    if table.iter().fold(0, |sum, &byte| byte.wrapping_add(sum)) != 0 {
        return None;
    }
    let all = records(table.get(HEADER..)?, 4, |it| u16::from_le_bytes([it[2], it[3]]).into())?;
    all.into_iter().filter(|record| record.starts_with(&REMAPPER)).map(remapper).collect()
}

/// What a table and the system file come to.
pub struct Remappers<'a> {
    all: Option<Vec<Remapper>>,
    policy: &'a Policy,
}

impl<'a> Remappers<'a> {
    pub fn new(table: Option<&[u8]>, policy: &'a Policy) -> Self {
        let all = table.filter(|_| policy.mentions(NAME)).map_or(Some(Vec::new()), parse);
        if all.is_none() {
            log!("the DMAR table is damaged, so no PCI function gets DMA");
        }
        Self { all, policy }
    }

    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.all.iter().flatten().filter_map(|Remapper { registers, .. }| {
            let rule = self.policy.for_name(NAME, registers.start)?;
            Some(Device::named(rule, core::slice::from_ref(registers), DmaView::direct(true)))
        })
    }

    pub fn covers(&self, segment: u16) -> Vec<Cover> {
        let Some(all) = &self.all else {
            return [Cover { unit: Some(Unit { address: 0, domain: 0 }), scope: Scope::ALL }]
                .into();
        };
        let cover = |remapper: &Remapper, scope| {
            let address = remapper.registers.start;
            let rule = self.policy.for_name(NAME, address);
            Cover { unit: rule.map(|rule| Unit { address, domain: rule.domain }), scope }
        };
        let here = || all.iter().filter(|it| it.segment == segment);
        let named = here().flat_map(|it| it.branches.iter().map(|scope| cover(it, scope.clone())));
        named.chain(here().filter(|it| it.has_the_rest).map(|it| cover(it, Scope::ALL))).collect()
    }
}

pub fn is_unit(device: &Device) -> bool {
    device.claim.compatible.split(|&byte| byte == 0).next() == Some(NAME)
}

/// Tells a unit the message by which it says that it has recorded a fault. It is no PCI function, and has
/// registers for that in place of a capability.
pub fn set_message(unit: &Device, Message { address, data }: Message) -> Result<()> {
    const DATA: u64 = 0x3c;
    let start = unit.claim.regions[0].physical + DATA;
    let registers = kernel::map_own(&(start..start + 12))?;
    for (offset, word) in [(0, data), (4, address as u32), (8, (address >> 32) as u32)] {
        registers.write(offset, word);
    }
    Ok(())
}
