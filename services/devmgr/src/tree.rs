//! Devices and PCI hosts in a device tree. Sections are those of the Devicetree Specification 0.4.

use alloc::vec::Vec;
use core::ops::Range;

use dtoolkit::fdt::{Fdt, FdtNode};
use dtoolkit::{Node, Property};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::device::{Device, DmaView, Line, Policy};
use crate::iommu::tree::Handles;
use crate::pci::{Host, LineMap, Window};

const PCI_HOST: &[u8] = b"pci-host-ecam-generic";
/// The cells of an interrupt, as a GIC has them.
const INTERRUPT_CELLS: usize = 3;
const MAX_DEPTH: usize = 4;
/// How much of its window goes with a host bridge that a container drives. An area has little room for registers.
const BRIDGE_WINDOW: u64 = 8 << 20;

pub type Cells<'a> = &'a [[u8; 4]];

pub fn bytes<'a>(node: FdtNode<'a>, name: &str) -> Option<&'a [u8]> {
    node.property(name)?.value_as().ok()
}

pub fn cells<'a>(node: FdtNode<'a>, name: &str) -> Cells<'a> {
    bytes(node, name).unwrap_or_default().as_chunks().0
}

/// The low 64 bits of a number.
pub fn number(cells: Cells) -> u64 {
    cells.iter().fold(0, |high, &cell| high << 32 | u64::from(u32::from_be_bytes(cell)))
}

fn count(node: FdtNode, name: &str, default: usize) -> usize {
    bytes(node, name).map_or(default, |value| number(value.as_chunks().0).min(4) as usize)
}

/// Splits cells into rows of fields that are `widths` wide.
fn rows<'a, const N: usize>(
    cells: Cells<'a>,
    widths: [usize; N],
) -> impl Iterator<Item = [Cells<'a>; N]> {
    cells
        .chunks_exact(widths.iter().sum::<usize>().max(1))
        .map(move |mut row| widths.map(|width| row.split_off(..width).unwrap_or_default()))
}

/// A shared interrupt of the GIC, which has them from 32 on.
fn line(cells: Cells) -> Option<Line> {
    let [kind, index, flags] = cells.first_chunk()?.map(u32::from_be_bytes);
    (kind == 0).then_some(Line { number: index.checked_add(32)?, edge: flags & 3 != 0 })
}

fn properties(node: FdtNode) -> impl Iterator<Item = Vec<u8>> {
    node.properties().map(|property| {
        let value: &[u8] = property.value_as().unwrap_or_default();
        [property.name().as_bytes(), &[0], value].concat()
    })
}

fn describe_children(node: FdtNode, depth: usize, into: &mut Vec<Vec<u8>>) {
    for child in node.children().filter(|_| depth < MAX_DEPTH) {
        into.push([b"/\0", child.name().as_bytes(), &[0]].concat());
        into.extend(properties(child));
        describe_children(child, depth + 1, into);
        into.push(b"..\0".to_vec());
    }
}

/// A node that has children with addresses.
struct Bus<'a> {
    node: FdtNode<'a>,
    parent: Option<&'a Bus<'a>>,
    address_cells: usize,
    size_cells: usize,
}

impl<'a> Bus<'a> {
    fn new(node: FdtNode<'a>, parent: Option<&'a Self>) -> Self {
        let (address_cells, size_cells) =
            (count(node, "#address-cells", 2), count(node, "#size-cells", 1));
        Self { node, parent, address_cells, size_cells }
    }

    /// The rows of `ranges` or `dma-ranges` (2.3.8): an address here, one on the parent, and a length.
    fn ranges(&self, name: &str) -> impl Iterator<Item = [Cells<'a>; 3]> + use<'a> {
        let above = self.parent.map_or(self.address_cells, |parent| parent.address_cells);
        rows(cells(self.node, name), [self.address_cells, above, self.size_cells])
    }

    fn physical(&self, address: u64) -> Option<u64> {
        let Some(parent) = self.parent else { return Some(address) };
        if cells(self.node, "ranges").is_empty() {
            return parent.physical(address);
        }
        let above =
            self.ranges("ranges").map(|row| row.map(number)).find_map(|[here, above, len]| {
                above.checked_add(address.checked_sub(here).filter(|&offset| offset < len)?)
            });
        parent.physical(above?)
    }

    fn regions(&self, child: FdtNode) -> Option<Vec<Range<u64>>> {
        let region = |[address, len]: [Cells; 2]| {
            let start = self.physical(number(address))?;
            Some(start..start.checked_add(number(len))?)
        };
        rows(cells(child, "reg"), [self.address_cells, self.size_cells]).map(region).collect()
    }

    /// A PCI host's first window of 32-bit memory.
    fn window(&self) -> Option<Window> {
        const SPACE: u64 = 3 << 24;
        const MEMORY_32: u64 = 2 << 24;
        let is_memory = |row: &[Cells; 3]| {
            row[0].first().is_some_and(|&high| number(&[high]) & SPACE == MEMORY_32)
        };
        let [on_bus, above, len] = self.ranges("ranges").find(is_memory)?.map(number);
        let offset = self.parent?.physical(above)?.wrapping_sub(on_bus);
        Some(Window { free: on_bus..on_bus.checked_add(len)?.min(1 << 32), offset })
    }

    fn dma(&self) -> DmaView {
        let mut view = self.parent.map_or(DmaView::direct(false), Self::dma);
        view.coherent |= bytes(self.node, "dma-coherent").is_some();
        if let Some([here, above, len]) = self.ranges("dma-ranges").next().map(|it| it.map(number))
        {
            view.limit = view.limit.min(above.saturating_add(len).wrapping_sub(view.offset));
            view.offset = view.offset.wrapping_add(here).wrapping_sub(above);
        }
        view
    }
}

struct Survey<'a> {
    root: FdtNode<'a>,
    policy: &'a Policy,
    devices: Vec<Device>,
    hosts: Vec<Host>,
    /// Each host's `iommu-map` and its mask, which may name an IOMMU that comes later.
    iommu_maps: Vec<[Vec<u8>; 2]>,
}

pub fn survey(blob: &[u8], policy: &Policy) -> Result<(Vec<Device>, Vec<Host>)> {
    let root = Fdt::new(blob).map_err(|_| Errno::EINVAL)?.root();
    let (devices, hosts, iommu_maps) = Default::default();
    let mut survey = Survey { root, policy, devices, hosts, iommu_maps };
    survey.visit(&Bus::new(root, None), 0);
    let handles = Handles::among(&survey.devices);
    for (host, [map, mask]) in survey.hosts.iter_mut().zip(&survey.iommu_maps) {
        host.covers = handles.covers(map, mask);
    }
    survey.devices.iter_mut().for_each(|device| device.iommu = handles.path(device));
    Ok((survey.devices, survey.hosts))
}

impl<'a> Survey<'a> {
    fn visit(&mut self, bus: &Bus, depth: usize) {
        // `__symbols__` and its like are long, and are not devices.
        for node in bus.node.children().filter(|node| !node.name().starts_with("__")) {
            let names = bytes(node, "compatible").unwrap_or_default().split(|&byte| byte == 0);
            let is_enabled =
                || bytes(node, "status").is_none_or(|status| status.starts_with(b"ok"));
            for name in names.filter(|name| !name.is_empty()) {
                let taken = match name {
                    b"simple-bus" if depth < MAX_DEPTH && is_enabled() => {
                        self.visit(&Bus::new(node, Some(bus)), depth + 1);
                        Some(())
                    }
                    _ if self.policy.mentions(name) && is_enabled() => self.add(bus, node, name),
                    PCI_HOST if is_enabled() => self.add_host(&Bus::new(node, Some(bus))),
                    _ => None,
                };
                if taken.is_some() {
                    break;
                }
            }
        }
    }

    /// A child of the root, by its handle.
    fn referent(&self, handle: &[u8; 4]) -> Option<FdtNode<'a>> {
        self.root.children().find(|node| bytes(*node, "phandle") == Some(handle))
    }

    fn add(&mut self, bus: &Bus, node: FdtNode, name: &[u8]) -> Option<()> {
        let (mut regions, own) = (bus.regions(node)?, Bus::new(node, Some(bus)));
        let rule = self.policy.for_name(name, regions.first()?.start)?;
        let mut dma = bus.dma();
        let mut all_lines: Vec<_> =
            cells(node, "interrupts").chunks(INTERRUPT_CELLS).map(line).collect();
        if bytes(node, "device_type") == Some(b"pci\0") {
            let Window { free, offset } = own.window()?;
            let start = free.start.wrapping_add(offset);
            regions.push(
                start..start.checked_add(BRIDGE_WINDOW.min(free.end.checked_sub(free.start)?))?,
            );
            // Its driver shows RAM to the bus at the physical addresses, where the window must not hide it.
            dma.limit = dma.limit.min(own.dma().limit);
            if offset != 0 {
                dma.limit = dma.limit.min(free.start);
            }
            all_lines.extend(self.line_map(node).entries.iter().take(4).map(|it| Some(it.1)));
        }
        let mut device = Device::named(rule, &regions, dma);
        device.dma.coherent |= bytes(node, "dma-coherent").is_some();
        // A device gets its first line, but an SMMU that of its queue of faults.
        let mut lines = bytes(node, "interrupt-names").unwrap_or_default().split(|&it| it == 0);
        let nth = lines.position(|it| it == b"eventq").unwrap_or(0);
        // Another parent would be a controller that some driver runs.
        if bytes(node, "interrupt-parent").is_none() {
            (device.line, device.lines) = (all_lines.get(nth).copied().flatten(), all_lines);
        }
        // A fixed clock takes no argument, so `clocks` is then as long as `clock-names`.
        let names = bytes(node, "clock-names").unwrap_or_default().iter().filter(|&&it| it == 0);
        let clocks = cells(node, "clocks");
        if clocks.len() == names.count().max(1)
            && let Some(clock) = self.referent(&clocks[0])
        {
            device.claim.clock_hz = number(cells(clock, "clock-frequency")) as u32;
        }
        device.properties.extend(properties(node));
        describe_children(node, 0, &mut device.children);
        self.devices.push(device);
        Some(())
    }

    /// A PCI host's `interrupt-map` (2.4.3).
    fn line_map(&self, node: FdtNode) -> LineMap {
        let map = cells(node, "interrupt-map");
        let controller = map.get(4).and_then(|handle| self.referent(handle));
        let skipped = 1 + controller.map_or(0, |it| count(it, "#address-cells", 0));
        let key = |cells: Cells| Some(number(cells.get(..1)?) << 32 | number(cells.get(3..4)?));
        let entry = |[child, _, interrupt]: [Cells; 3]| key(child).zip(line(interrupt));
        LineMap {
            mask: key(cells(node, "interrupt-map-mask")).unwrap_or(u64::MAX),
            entries: rows(map, [4, skipped, INTERRUPT_CELLS]).filter_map(entry).collect(),
        }
    }

    /// By the binding for generic PCI hosts.
    fn add_host(&mut self, host: &Bus) -> Option<()> {
        let (node, parent) = (host.node, host.parent?);
        let config = parent.regions(node)?.into_iter().next()?;
        let [first, last] = cells(node, "bus-range")
            .first_chunk()
            .map_or([0, 255], |range| range.map(u32::from_be_bytes));
        let buses = first
            ..last.min(255).min(
                first.saturating_add((((config.end - config.start) >> 20) as u32).checked_sub(1)?),
            ) + 1;
        self.hosts.push(Host {
            config: config.start,
            buses,
            window: Some(host.window()?),
            lines: self.line_map(node),
            dma: host.dma(),
            covers: Vec::new(),
        });
        let property = |name| bytes(node, name).unwrap_or_default().to_vec();
        self.iommu_maps.push(["iommu-map", "iommu-map-mask"].map(property));
        Some(())
    }
}
