//! The device tree that a kernel is given.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use tessera_runtime::random;

use crate::Machine;
use crate::bus::*;

const GIC_HANDLE: u32 = 1;
const CLOCK_HANDLE: u32 = 2;
const EDGE: u32 = 1;
const LEVEL: u32 = 4;

fn cells(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_be_bytes()).collect()
}

fn wide(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_be_bytes()).collect()
}

fn shared(number: u32, trigger: u32) -> Vec<u8> {
    cells(&[0, number - 32, trigger])
}

fn node(name: &str, properties: &[(&str, &[u8])]) -> DeviceTreeNode {
    let mut node = DeviceTreeNode::new(name).expect("the name is well formed");
    describe(&mut node, properties);
    node
}

fn describe(node: &mut DeviceTreeNode, properties: &[(&str, &[u8])]) {
    for &(name, value) in properties {
        node.add_property(DeviceTreeProperty::new(name, value).expect("the name is well formed"));
    }
}

/// `ranges` has the start and the length of each of its sets of registers.
fn device(name: &str, compatible: &str, ranges: &[u64], rest: &[(&str, &[u8])]) -> DeviceTreeNode {
    let (compatible, reg) = (format!("{compatible}\0"), wide(ranges));
    let usual = [("compatible", compatible.as_bytes()), ("reg", &reg)];
    node(&format!("{name}@{:x}", ranges[0]), &[&usual[..], rest].concat())
}

fn pci() -> DeviceTreeNode {
    const MEMORY_32: u32 = 2 << 24;
    let (Range { start, end }, window) = (PCI_CONFIGURATION, PCI_REGISTERS);
    let ranges =
        [cells(&[MEMORY_32]), wide(&[window.start, window.start, window.end - window.start])]
            .concat();
    let every_pin = [cells(&[0, 0, 0, 0, GIC_HANDLE]), shared(PCI_INTERRUPT, LEVEL)].concat();
    let properties: [(_, &[u8]); _] = [
        ("device_type", b"pci\0"),
        ("#address-cells", &cells(&[3])),
        ("#size-cells", &cells(&[2])),
        ("#interrupt-cells", &cells(&[1])),
        ("bus-range", &cells(&[0, 0])),
        ("ranges", &ranges),
        ("interrupt-map-mask", &cells(&[0; 4])),
        ("interrupt-map", &every_pin),
        ("dma-coherent", &[]),
    ];
    device("pci", "pci-host-ecam-generic", &[start, end - start], &properties)
}

impl Machine {
    fn processors(&self) -> [DeviceTreeNode; 4] {
        let (count, one, none) = (self.vcpus.len() as u32, cells(&[1]), cells(&[0]));
        let mut cpus = node("cpus", &[("#address-cells", &one), ("#size-cells", &none)]);
        for number in 0..count {
            let kind: [(_, &[u8]); _] = [
                ("device_type", b"cpu\0"),
                ("compatible", b"arm,armv8\0"),
                ("enable-method", b"psci\0"),
            ];
            cpus.add_child(node(
                &format!("cpu@{number}"),
                &[&kind[..], &[("reg", &cells(&[number]))]].concat(),
            ));
        }
        let (compatible, second) = match self.gic.version {
            3 => ("arm,gic-v3", [REDISTRIBUTORS, u64::from(count) * REDISTRIBUTOR_SIZE]),
            _ => ("arm,cortex-a15-gic", [CPU_INTERFACE, 0x2000]),
        };
        let controller: [(_, &[u8]); _] = [
            ("interrupt-controller", &[]),
            ("#interrupt-cells", &cells(&[3])),
            ("#address-cells", &none),
            ("phandle", &cells(&[GIC_HANDLE])),
        ];
        let timers = cells([13, 14, 11, 10].map(|number| [1, number, LEVEL]).as_flattened());
        [
            cpus,
            node("psci", &[("compatible", b"arm,psci-1.0\0arm,psci-0.2\0"), ("method", b"hvc\0")]),
            device(
                "interrupt-controller",
                compatible,
                &[DISTRIBUTOR, 0x1_0000, second[0], second[1]],
                &controller,
            ),
            node(
                "timer",
                &[
                    ("compatible", b"arm,armv8-timer\0"),
                    ("interrupts", &timers),
                    ("always-on", &[]),
                ],
            ),
        ]
    }

    pub fn device_tree(&self, initrd: Range<u64>) -> Vec<u8> {
        let (mut tree, mut seed, two) = (DeviceTree::new(), [0; 64], cells(&[2]));
        random::fill(&mut seed);
        let root: [(_, &[u8]); _] = [
            ("compatible", b"linux,dummy-virt\0"),
            ("model", b"Tessera virtual machine\0"),
            ("#address-cells", &two),
            ("#size-cells", &two),
            ("interrupt-parent", &cells(&[GIC_HANDLE])),
        ];
        describe(&mut tree.root, &root);
        let chosen: [(_, &[u8]); _] = [
            ("bootargs", &[self.parts[2], &[0]].concat()),
            ("rng-seed", &seed),
            ("linux,pci-probe-only", &cells(&[1])),
            ("linux,initrd-start", &wide(&[initrd.start])),
            ("linux,initrd-end", &wide(&[initrd.end])),
        ];
        let (start, handle) = (self.memory.start, cells(&[CLOCK_HANDLE]));
        let fixed: [(_, &[u8]); _] = [
            ("compatible", b"fixed-clock\0"),
            ("#clock-cells", &cells(&[0])),
            ("clock-frequency", &cells(&[24_000_000])),
            ("phandle", &handle),
        ];
        let uart: [(_, &[u8]); _] =
            [("interrupts", &shared(UART_INTERRUPT, LEVEL)), ("current-speed", &cells(&[115_200]))];
        let usual = [
            node("chosen", &chosen[..if initrd.is_empty() { 3 } else { 5 }]),
            node(
                &format!("memory@{start:x}"),
                &[("device_type", b"memory\0"), ("reg", &wide(&[start, self.memory.len()]))],
            ),
            node("clock", &fixed),
            device("serial", "arm,sbsa-uart", &[UART, 0x1000], &uart),
            device(
                "rtc",
                "arm,pl031\0arm,primecell",
                &[CLOCK, 0x1000],
                &[("clocks", &handle), ("clock-names", b"apb_pclk\0")],
            ),
        ];
        let virtio = (0..self.virtio.len() as u32).map(|nth| {
            let rest: [(_, &[u8]); _] = [
                ("interrupts", &shared(FIRST_VIRTIO_INTERRUPT + nth, EDGE)),
                ("dma-coherent", &[]),
            ];
            device(
                "virtio",
                "virtio,mmio",
                &[VIRTIO + u64::from(nth) * VIRTIO_SIZE, VIRTIO_SIZE],
                &rest,
            )
        });
        let all = self
            .processors()
            .into_iter()
            .chain(usual)
            .chain(virtio)
            .chain(self.function.as_ref().map(|_| pci()));
        all.for_each(|it| tree.root.add_child(it));
        tree.to_dtb()
    }
}
