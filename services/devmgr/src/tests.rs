//! Discovery and naming, on made-up machines.

mod card;
mod fuzz;
mod restarts;
mod switching;
mod twins;
mod writes;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec;

use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use tessera_runtime::abi::bundle::Name;
use zerocopy::FromZeros;

use super::*;
use crate::device::{DmaView, Line};
use crate::pci::{Config, Host, LineMap, Window};

const ANYWHERE: u64 = DeviceRule::ANYWHERE;

pub fn named(domain: u32, name: &str, place: u64) -> DeviceRule {
    let mut rule = DeviceRule { domain, place, ..DeviceRule::new_zeroed() };
    rule.name[..name.len()].copy_from_slice(name.as_bytes());
    rule
}

fn by_id(domain: u32, pci_id: u32, place: u64) -> DeviceRule {
    DeviceRule { pci_id, ..named(domain, "", place) }
}

pub fn node(name: &str, compatible: &str, numbers: &[(&str, &[u32])]) -> DeviceTreeNode {
    let mut node = DeviceTreeNode::new_unchecked(name);
    node.add_property(DeviceTreeProperty::new_unchecked("compatible", compatible));
    for (name, cells) in numbers {
        let bytes: Vec<u8> = cells.iter().flat_map(|cell| cell.to_be_bytes()).collect();
        node.add_property(DeviceTreeProperty::new_unchecked(*name, bytes));
    }
    node
}

/// A bus like a Raspberry Pi's, whose two timers share a page.
fn pi_like() -> Vec<u8> {
    let mut bus = node(
        "soc",
        "simple-bus",
        &[
            ("#address-cells", &[1]),
            ("ranges", &[0x7e00_0000, 0, 0xfe00_0000, 0x180_0000]),
            ("dma-ranges", &[0xc000_0000, 0, 0, 0x4000_0000]),
        ],
    );
    let sd = [("reg", &[0x7e30_0000, 0x100][..]), ("interrupts", &[0, 126, 4])];
    bus.add_child(node("mmc@7e300000", "sd", &sd));
    let mut off = node("mmc@7e200000", "sd", &[("reg", &[0x7e20_0000, 0x100])]);
    off.add_property(DeviceTreeProperty::new_unchecked("status", "disabled"));
    bus.add_child(off);
    bus.add_child(node("timer@7e000000", "timer", &[("reg", &[0x7e00_0000, 0x10])]));
    bus.add_child(node("timer@7e000800", "timer", &[("reg", &[0x7e00_0800, 0x10])]));
    let mut tree = DeviceTree::new();
    tree.root.add_child(bus);
    tree.to_dtb()
}

#[test]
fn a_device_is_seen_through_its_bus_and_only_if_it_is_enabled_and_named() {
    let (found, _) = tree::survey(&pi_like(), &Policy(vec![named(3, "sd", ANYWHERE)])).unwrap();
    let [sd] = &found[..] else { panic!("found {}", found.len()) };
    assert!(sd.registers().eq(core::iter::once(0xfe30_0000..0xfe30_0100)));
    assert_eq!((sd.owner, sd.line), (3, Some(Line { number: 158, edge: false })));
    assert_eq!(sd.dma, DmaView { offset: 0xc000_0000, limit: 1 << 30, coherent: false });
}

#[test]
fn a_devices_properties_come_one_by_one() {
    let (found, _) = tree::survey(&pi_like(), &Policy(vec![named(3, "sd", ANYWHERE)])).unwrap();
    let property = |nth, room| {
        let mut bytes = vec![0; room];
        found[0].property(nth, &mut bytes).map(|len| bytes[..len].to_vec())
    };
    assert_eq!(property(0, 14), Ok(b"compatible\0sd\0".to_vec()));
    assert_eq!(property(1, 99), Ok(b"reg\0\x7e\x30\0\0\0\0\x01\0".to_vec()));
    assert_eq!([property(0, 13), property(3, 99)], [Err(Errno::E2BIG), Err(Errno::ENOENT)]);
}

#[test]
fn a_bridge_comes_with_its_window_its_pins_and_its_children() {
    let pins = Vec::from_iter((1..=4).flat_map(|pin| [0, 0, 0, pin, 1, 0, 142 + pin, 4]));
    let mut bridge = node(
        "pcie@fd500000",
        "bridge",
        &[
            ("reg", &[0, 0xfd50_0000, 0x9310]),
            ("#address-cells", &[3]),
            ("#size-cells", &[2]),
            ("interrupts", &[0, 147, 4, 0, 148, 4]),
            ("interrupt-map", &pins),
            ("ranges", &[2 << 24, 0, 0xf800_0000, 6, 0, 0, 0x400_0000]),
            ("dma-ranges", &[2 << 24, 4, 0, 0, 0, 2, 0]),
        ],
    );
    bridge.add_property(DeviceTreeProperty::new_unchecked("device_type", "pci"));
    bridge.add_child(node("port@0", "port", &[]));
    let mut tree = DeviceTree::new();
    tree.root.add_child(bridge);
    let policy = Policy(vec![named(3, "bridge", ANYWHERE)]);
    let found = tree::survey(&tree.to_dtb(), &policy).unwrap().0.remove(0);
    assert!(found.registers().eq([0xfd50_0000..0xfd50_9310, 0x6_0000_0000..0x6_0080_0000]));
    assert!(found.lines.iter().map(|it| it.unwrap().number).eq([179, 180, 175, 176, 177, 178]));
    assert_eq!(found.dma, DmaView { offset: 0, limit: 0xf800_0000, coherent: false });
    assert_eq!(found.children, [&b"/\0port@0\0"[..], b"compatible\0port\0", b"..\0"]);
}

#[test]
fn a_place_comes_before_a_product_and_that_before_a_class() {
    let by_class = |domain, class, class_mask, place| DeviceRule {
        class,
        class_mask,
        ..by_id(domain, 0, place)
    };
    let policy = Policy(vec![
        by_class(3, 0x01_0802, 0xff_ffff, ANYWHERE),
        by_id(4, ID, ANYWHERE),
        by_class(5, 0x01_0800, 0xff_ff00, ANYWHERE),
        by_class(6, 0x01_0800, 0xff_ff00, 8),
    ]);
    let functions = [
        (1, 0x01_0802, 0),
        (ID, 0x01_0802, 0),
        (1, 0x01_0801, 0),
        (ID, 0x01_0802, 8),
        (1, 0x01_0601, 8),
    ];
    let owner = |(id, class, place)| policy.for_function(id, class, place).map(|rule| rule.domain);
    assert_eq!(functions.map(owner), [Some(3), Some(4), Some(5), Some(6), None]);
}

#[test]
fn two_containers_never_get_the_same_page() {
    let policy = Policy(vec![named(3, "timer", ANYWHERE), named(4, "timer", 0xfe00_0800)]);
    let (found, _) = tree::survey(&pi_like(), &policy).unwrap();
    assert!(found.iter().map(|device| device.owner).eq([3, 4]));
    assert!(container::share_out(&policy, found).iter().map(|it| it.domain).eq([3]));
}

#[test]
fn a_damaged_tree_is_refused_or_read_without_a_panic() {
    let (whole, policy) = (pi_like(), Policy(vec![named(3, "sd", ANYWHERE)]));
    let damaged = (0..whole.len()).flat_map(|at| [0, 1, 0xff].map(|byte| (at, byte)));
    let refused = damaged.filter(|&(at, byte)| {
        let mut blob = whole.clone();
        blob[at] = byte;
        tree::survey(&blob, &policy).is_err()
    });
    assert!(refused.count() > 0);
}

/// Each register's value, and the bits of it that can be written.
#[derive(Default)]
struct Bus(Mutex<BTreeMap<u64, (u32, u32)>>);

impl Config for Bus {
    fn read(&self, offset: u64) -> u32 {
        let registers = self.0.lock();
        let absent = if registers.contains_key(&(offset & !0xfff)) { 0 } else { u32::MAX };
        registers.get(&offset).map_or(absent, |register| register.0)
    }

    fn write_sized(&self, offset: u64, size: u32, value: u32) {
        if let Some((held, mask)) = self.0.lock().get_mut(&(offset & !3)) {
            let shift = 8 * (offset & 3);
            let mask = *mask & u32::MAX >> (32 - 8 * size) << shift;
            *held = *held & !mask | value << shift & mask;
        }
    }
}

impl Bus {
    fn add(&self, slot: u64, registers: &[(u64, u32, u32)]) {
        let placed = registers.iter().map(|&(at, value, mask)| (slot << 15 | at, (value, mask)));
        self.0.lock().extend(placed);
    }
}

const ID: u32 = 0x0010_1b36;
/// INTA, I/O ports, 16 KiB of 64-bit memory, and a list of capabilities that loops.
const ENDPOINT: [(u64, u32, u32); 8] = [
    (0, ID, 0),
    (4, 1 << 20 | 4, 0xffff),
    (0x10, 1, !0x1f),
    (0x18, 4, !0x3fff),
    (0x1c, 0, !0),
    (0x34, 0x40, 0),
    (0x3c, 0x100, 0),
    (0x40, 0x4009, 0),
];
const BRIDGE: [(u64, u32, u32); 5] =
    [(0, 0x000c_1b36, 0), (4, 0, 0xffff), (0xc, 1 << 16, 0), (0x18, 0, !0), (0x20, 0, !0)];

/// Slot 1 holds a function, and slot 2 a bridge with another in its slot 1.
fn enumerate(policy: Vec<DeviceRule>, room: u64) -> (Vec<Device>, &'static [Bus; 2]) {
    let buses: &'static [Bus; 2] = Box::leak(Box::default());
    buses.iter().for_each(|bus| bus.add(1, &ENDPOINT));
    buses[0].add(2, &BRIDGE);
    let wire = |(slot, pin): (u64, u64)| {
        (slot << 43 | pin, Line { number: (10 * slot + pin) as u32, edge: false })
    };
    let host = Host {
        config: 0,
        buses: 0..2,
        window: Some(Window { free: 0x1000_0000..0x1000_0000 + room, offset: 1 << 32 }),
        lines: LineMap { mask: !0, entries: [(1, 1), (2, 1), (2, 2)].map(wire).into() },
        dma: DmaView::direct(true),
        covers: Vec::new(),
    };
    (pci::enumerate(&host, &Policy(policy), &|at| Ok(&buses[(at >> 20) as usize])), buses)
}

#[test]
fn functions_get_registers_and_lines_through_bridges() {
    let (found, [root, _]) = enumerate(vec![by_id(3, ID, ANYWHERE), by_id(4, ID, 0x108)], 1 << 24);
    let facts = |it: &Device| (it.owner, it.registers().collect(), it.line.map(|line| line.number));
    let at = |start: u64| Vec::from_iter(core::iter::once(start..start + 0x4000));
    let expected = [(3, at(0x1_1000_0000), Some(11)), (4, at(0x1_1010_0000), Some(22))];
    assert_eq!(found.iter().map(facts).collect::<Vec<_>>(), expected);
    assert_eq!([0x18, 0x20].map(|at| root.read(2 << 15 | at)), [0x01_01_00, 0x1010_1010]);
    // Memory is on; ports, DMA and the line are off.
    assert_eq!(root.read(1 << 15 | 4) & 0xffff, 0x402);
    assert_eq!(
        pci::Control::new(found[0].function.unwrap(), &found[0].claim.regions).message_table(),
        None
    );
}

#[test]
fn a_function_that_is_not_named_or_does_not_fit_is_left_out() {
    let (found, [root, _]) = enumerate(vec![by_id(3, ID + 1, ANYWHERE)], 1 << 24);
    assert_eq!((found.len(), root.read(1 << 15 | 4) & 0xffff), (0, 4));
    assert_eq!(enumerate(vec![by_id(3, ID, ANYWHERE)], 0x4000).0.len(), 1);
}

#[test]
fn exports_take_the_first_free_name_and_keep_it() {
    let mut exports = Exports::default();
    let mut add = |role, pattern, domain, index| {
        let (name, number) = (Name::new(pattern).unwrap().0, DeviceNumber { major: 254, minor: 0 });
        let added = exports.add(role, &Export { name, number, minors: 16, mode: 0, index, domain });
        added.map(|(it, is_new)| (Name(it.name), it.number.minor, is_new))
    };
    let got = |name, minor, is_new| Ok((Name::new(name).unwrap(), minor, is_new));
    assert_eq!(add(Role::Disk, "vd?", 3, 0), got("vda", 0, true));
    assert_eq!(add(Role::Disk, "vd?", 4, 0), got("vdb", 16, true));
    assert_eq!(add(Role::Disk, "vd?", 3, 0), got("vda", 0, false));
    assert_eq!(add(Role::Disk, "mmcblk#", 3, 1), got("mmcblk2", 32, true));
    assert_eq!(add(Role::Link, "eth#", 3, 0), got("eth0", 0, true));
    assert_eq!(add(Role::Character, "vda", 3, 0), Err(Errno::EEXIST));
    for wrong in ["", "../x", "/x", "a//b", "a b"] {
        assert_eq!(add(Role::Character, wrong, 3, 0), Err(Errno::EINVAL), "{wrong}");
    }
}
