//! Which IOMMU each function is found to be behind, and what that is told.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::{format, vec};

use tessera_runtime::abi::bundle::DeviceRule;
use tessera_runtime::sync::Mutex;

use super::dmar::{Remappers, parse};
use super::*;
use crate::device::Policy;
use crate::tests::{named, node};

const GRAPHICS: u64 = 0xfed9_0000;
const REST: u64 = 0xfed9_2000;

fn remapper(address: u64, flags: u8, scopes: &[&[u8]]) -> Vec<u8> {
    let (scopes, address) = (scopes.concat(), address.to_le_bytes());
    [&[0, 0, 16 + scopes.len() as u8, 0, flags, flags, 0, 0], &address[..], &scopes].concat()
}

pub fn with_checksum(mut table: Vec<u8>) -> Vec<u8> {
    table[9] = 0;
    table[9] = table.iter().fold(0, |rest: u8, &byte| rest.wrapping_sub(byte));
    table
}

/// One unit has 00:02.0, what is below 00:1c.0, one function below 00:1d.0 and an I/O APIC. Another has
/// the rest, and a reserved range lies between them.
pub fn dmar() -> Vec<u8> {
    let scopes: [&[u8]; 4] = [
        &[1, 8, 0, 0, 0, 0, 2, 0],
        &[2, 8, 0, 0, 0, 0, 0x1c, 0],
        &[1, 10, 0, 0, 0, 0, 0x1d, 0, 0, 1],
        &[3, 8, 0, 0, 0, 0, 0x1f, 0],
    ];
    let mut reserved = vec![0; 24];
    (reserved[0], reserved[2]) = (1, 24);
    let header = [&b"DMAR"[..], &[0; 44]].concat();
    let records = [header, remapper(GRAPHICS, 0, &scopes), reserved, remapper(REST, 1, &[])];
    with_checksum(records.concat())
}

fn everywhere(name: &str) -> Policy {
    Policy(vec![named(7, name, DeviceRule::ANYWHERE)])
}

fn port(location: u32) -> Hop {
    Hop { location, is_port: true }
}

fn found(covers: &[Cover], bridges: &[Hop], location: u32) -> Option<(u64, Vec<u32>)> {
    locate(covers, bridges, location).map(|path| (path.unit.address, path.requesters))
}

#[test]
fn device_scopes_decide_which_unit_has_a_function() {
    let policy = everywhere("DMAR");
    let remappers = Remappers::new(Some(&dmar()), &policy);
    let registers = remappers.devices().flat_map(|it| Vec::from_iter(it.registers()));
    assert!(registers.eq([GRAPHICS..GRAPHICS + 0x1000, REST..REST + 0x2000]));
    let cases: [(&[Hop], u32, u64); 7] = [
        (&[], 0x10, GRAPHICS),
        (&[], 0x11, REST),
        (&[], 0xf8, REST),
        (&[port(0xe0), port(0x100)], 0x200, GRAPHICS),
        (&[port(0xe8)], 0x301, GRAPHICS),
        (&[port(0xe8)], 0x300, REST),
        (&[port(0xe9)], 0x410, REST),
    ];
    for (bridges, location, unit) in cases {
        assert_eq!(found(&remappers.covers(0), bridges, location), Some((unit, vec![location])));
    }
    assert_eq!(remappers.covers(1), []);
}

#[test]
fn a_unit_that_is_given_to_nobody_confines_nothing() {
    let policy = Policy(vec![named(7, "DMAR", REST)]);
    let covers = Remappers::new(Some(&dmar()), &policy).covers(0);
    assert_eq!((found(&covers, &[], 0x10), found(&covers, &[], 8)), (None, Some((REST, vec![8]))));
    assert_eq!(Remappers::new(Some(&dmar()), &everywhere("other")).covers(0), []);
}

#[test]
fn a_damaged_table_leaves_no_function_free() {
    let (whole, policy) = (dmar(), everywhere("DMAR"));
    for at in 0..whole.len() {
        for byte in [0, 1, 0xff].into_iter().filter(|&byte| byte != whole[at]) {
            let mut table = whole.clone();
            table[at] = byte;
            let covers = Remappers::new(Some(&table), &policy).covers(0);
            let mut path = locate(&covers, &[], 0x10).unwrap();
            assert_eq!(path.open(3, Name::default(), &[], None, true), Err(Errno::EIO));
            // With the sum put right, it need only be read without a panic.
            parse(&with_checksum(table));
        }
    }
    assert_eq!(parse(&with_checksum(whole[..whole.len() - 1].to_vec())), None);
}

#[test]
fn functions_behind_a_conventional_bridge_share_its_ids() {
    let covers = [Cover { unit: Some(Unit { address: 1, domain: 7 }), scope: Scope::ALL }];
    let bridges = [port(0x10), Hop { location: 0x100, is_port: false }];
    assert_eq!(found(&covers, &bridges, 0x208), Some((1, vec![0x100, 0x200, 0x208])));
    assert_eq!(found(&covers, &bridges, 0x200), Some((1, vec![0x100, 0x200])));
}

/// A PCI host and an Ethernet device, and the SMMU that they are behind.
pub fn tree_with_iommu() -> Vec<u8> {
    let mut tree = dtoolkit::model::DeviceTree::new();
    let map = [0, 9, 0x1000, 0x100, 0x100, 8, 0, 0x100];
    let host = [
        ("reg", &[0, 0x3000_0000, 0x100_0000][..]),
        ("#address-cells", &[3]),
        ("ranges", &[0x200_0000, 0, 0x1000_0000, 0, 0x1000_0000, 0x100_0000]),
        ("iommu-map", &map),
        ("iommu-map-mask", &[0xfff8]),
        ("bus-range", &[0, 15]),
        ("interrupt-map", &[0x800, 0, 0, 1, 9, 0, 3, 4]),
    ];
    tree.root.add_child(node("pcie", "pci-host-ecam-generic", &host));
    let interface = [("reg", &[0, 0x8000, 0x100][..]), ("iommus", &[9, 0x20, 9, 0x21])];
    tree.root.add_child(node("ethernet", "mac", &interface));
    let smmu = [
        ("reg", &[0, 0x905_0000, 0x2_0000][..]),
        ("phandle", &[9]),
        ("#iommu-cells", &[1]),
        ("interrupts", &[0, 77, 1, 0, 74, 1]),
    ];
    let mut smmu = node("smmu", "arm,smmu-v3", &smmu);
    let names = dtoolkit::model::DeviceTreeProperty::new_unchecked;
    smmu.add_property(names("interrupt-names", b"gerror\0eventq\0".to_vec()));
    tree.root.add_child(smmu);
    tree.to_dtb()
}

#[test]
fn a_device_tree_maps_functions_and_devices_to_streams() {
    let mut policy = everywhere("arm,smmu-v3");
    policy.0.push(named(3, "mac", DeviceRule::ANYWHERE));

    let (devices, hosts) = crate::tree::survey(&tree_with_iommu(), &policy).unwrap();
    assert_eq!(found(&hosts[0].covers, &[], 0x11), Some((0x905_0000, vec![0x1010])));
    assert_eq!(found(&hosts[0].covers, &[port(8)], 0x100), None);
    let path = devices[0].iommu.as_ref().unwrap();
    assert_eq!((path.unit.domain, &path.requesters[..]), (7, &[0x20, 0x21][..]));
    assert_eq!(devices[1].line.map(|line| line.number), Some(106));
}

/// It fails once it is `None`.
struct Recorder(Mutex<Option<Vec<String>>>);

impl Recorder {
    fn note(&self, call: String) -> Result<()> {
        self.0.lock().as_mut().map(|calls| calls.push(call)).ok_or(Errno::EIO)
    }
}

impl Iommu for Recorder {
    fn attach(&self, _: &Table, requester: u32, _: &Names) -> Result<()> {
        self.note(format!("attach {requester}"))
    }

    fn map(&self, _: &Table, start: u64, end: u64, target: Target) -> Result<()> {
        self.note(format!("map {:x?} {target:?}", start..end))
    }

    fn unmap(&self, _: &Table, start: u64, end: u64) -> Result<()> {
        self.note(format!("unmap {:x?}", start..end))
    }
}

#[test]
fn opening_tells_the_iommu_everything_and_fails_if_that_has() {
    let recorder: &'static Recorder = Box::leak(Box::new(Recorder(Mutex::new(Some(vec![])))));
    let mut path = Path::new(Unit { address: 1, domain: 7 }, vec![4, 5], "x");
    path.server = Some(recorder);
    let own = [0x1000..0x2000, 0x3000..0x4000];
    let open = |path: &mut Path| path.open(3, Name::default(), &own, Some(0x9040), false);
    path.share(3, 0x5000..0x6000, false).unwrap();
    path.unmap(3, 0x2000..0x3000).unwrap();
    open(&mut path).unwrap();
    path.unmap(3, 0x1000..0x2000).unwrap();
    let expected = [
        "attach 4",
        "attach 5",
        "map 9000..a000 Doorbell",
        "map 1000..2000 Uncached",
        "map 3000..4000 Uncached",
        "map 5000..6000 Uncached",
        "unmap 1000..2000",
    ];
    assert_eq!(recorder.0.lock().take().unwrap(), expected);
    assert_eq!([open(&mut path), path.unmap(3, 0x3000..0x4000)], [Err(Errno::EIO); 2]);
}
