//! Damaged device trees, ACPI tables and configuration spaces.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tessera_mutator::{Mutator, fuzz};
use zerocopy::IntoBytes;

use super::*;
use crate::iommu::tests::{dmar, tree_with_iommu, with_checksum};

fn policy() -> Policy {
    let names = ["sd", "timer", "mac", "arm,smmu-v3", "DMAR"];
    let named = (3..).zip(names).map(|(domain, name)| named(domain, name, ANYWHERE));
    Policy(named.chain([by_id(9, ID, ANYWHERE)]).collect())
}

/// A bus with a function, and a bridge to another that looks the same.
fn plain_bus() -> &'static Bus {
    let bus: &Bus = Box::leak(Box::default());
    bus.add(1, &ENDPOINT);
    bus.add(2, &BRIDGE);
    bus
}

/// Goes on as devmgr does once it has read firmware's description. Returns whether anyone got a device.
fn share_out((mut devices, hosts): (Vec<Device>, Vec<Host>), bus: &'static Bus) -> bool {
    for host in &hosts {
        assert!(host.buses.end <= 256);
        devices.extend(pci::enumerate(host, &policy(), &|_| Ok(bus)));
    }
    let containers = container::share_out(&policy(), devices);
    let mut pages: Vec<(u32, Range<u64>)> = Vec::new();
    for container in &containers {
        let devices = (0..).map_while(|unit| container.device(Unit(unit)).ok());
        for own in devices.flat_map(Device::registers) {
            let own = own.start >> 12..own.end.div_ceil(1 << 12);
            let meets = |it: &&(u32, Range<u64>)| it.1.start < own.end && own.start < it.1.end;
            assert!(pages.iter().filter(meets).all(|it| it.0 == container.domain), "{own:x?}");
            pages.push((container.domain, own));
        }
    }
    !pages.is_empty()
}

#[test]
fn no_device_tree_gives_two_containers_one_page() {
    let (trees, bus) = ([pi_like(), tree_with_iommu()], plain_bus());
    fuzz(1000, |mutator| {
        let mut blob = mutator.pick(&trees).clone();
        mutator.overwrite(&mut blob);
        tree::survey(&blob, &policy()).is_ok_and(|found| share_out(found, bus))
    });
}

#[test]
fn no_device_tree_puts_a_core_in_two_clusters() {
    let tree = crate::processors::tests::big_and_little();
    fuzz(1000, |mutator| {
        let mut blob = tree.clone();
        mutator.overwrite(&mut blob);
        let clusters = crate::processors::survey(&blob).unwrap_or_default();
        clusters.iter().fold(0, |taken, cluster| {
            assert!(cluster.cores != 0 && cluster.cores & taken == 0);
            assert!(cluster.points().is_sorted_by(|a, b| a.kilohertz < b.kilohertz));
            taken | cluster.cores
        }) != 0
    });
}

#[test]
fn no_acpi_table_gives_two_containers_one_page() {
    let host = [&0xb000_0000_u64.to_le_bytes()[..], &[0, 0, 0, 255, 0, 0, 0, 0]].concat();
    let (mcfg, bus) = ([&b"MCFG\x3c\0\0\0"[..], &[0; 36], &host].concat(), plain_bus());
    fuzz(500, |mutator| {
        let (mut tables, mut dmar) = (mutator.bytes(&mcfg), mutator.bytes(&dmar()));
        // Otherwise the reader would go no further than the header.
        if dmar.len() > 9 && !mutator.one_in(8) {
            let len = dmar.len() as u32;
            dmar[4..8].copy_from_slice(&len.to_le_bytes());
            dmar = with_checksum(dmar);
        }
        tables.extend(dmar);
        pc::survey(&tables, &policy()).is_some_and(|found| share_out(found, bus))
    });
}

/// Once it is fenced, only the function in slot 0 may be touched.
#[derive(Default)]
struct Fenced(Bus, AtomicBool);

impl Config for Fenced {
    fn read(&self, offset: u64) -> u32 {
        assert!(
            offset.is_multiple_of(4) && (offset < 4096 || !self.1.load(Relaxed)),
            "{offset:#x}"
        );
        self.0.read(offset)
    }

    fn write_sized(&self, offset: u64, size: u32, value: u32) {
        assert!(offset.is_multiple_of(size.into()) && offset < 4096, "{offset:#x}");
        self.0.write_sized(offset, size, value);
    }
}

/// The usual card, with other values in some registers, or other bits that can be written.
fn odd_card(mutator: &mut Mutator) -> &'static Fenced {
    let mut words = card::REGISTERS.map(|(_, value, mask)| [value, mask]);
    mutator.overwrite(words.as_mut_bytes());
    let bus: &Fenced = Box::leak(Box::default());
    for ((at, ..), [value, mask]) in card::REGISTERS.into_iter().zip(words) {
        bus.0.add(0, &[(at.into(), value, mask)]);
    }
    bus
}

#[test]
fn no_list_of_capabilities_leads_outside_its_function() {
    fuzz(300, |mutator| {
        let bus = odd_card(mutator);
        let window = mutator.bool().then_some(Window { free: 0x1000_0000..1 << 32, offset: 0 });
        let (lines, covers, dma) = (LineMap::default(), Vec::new(), DmaView::direct(true));
        let host = Host { config: 0, buses: 0..1, window, lines, dma, covers };
        let Some(device) = pci::enumerate(&host, &policy(), &|_| Ok(bus)).pop() else {
            return false;
        };
        bus.1.store(true, Relaxed);
        let mut control = pci::Control::new(device.function.unwrap(), &device.claim.regions);
        if let Some(table) = control.message_table() {
            assert!(device.registers().any(|it| it.start <= table.start && table.end <= it.end));
        }
        for _ in 0..20 {
            let (offset, size) = (mutator.pick(&card::REGISTERS).0, 1 << mutator.u32(..3));
            let _ = control.write(offset + mutator.u32(..4), size, mutator.number(32) as u32);
        }
        let _ =
            (control.use_plain_message(pci::Message { address: 8, data: 1 }), control.use_line());
        control.stop();
        while let Some(until) = control.recover() {
            kernel::core(|core| core.now = until.0);
        }
        true
    });
}
