//! Finding things in the device tree.

use core::ops::Range;

use dtoolkit::fdt::{Fdt, FdtNode};
use dtoolkit::standard::NodeStandard;
use dtoolkit::{Node, Property};

/// A node, and the bus that it is on if that is not the root.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub node: FdtNode<'a>,
    bus: Option<FdtNode<'a>>,
}

/// A property's bytes; none if it is missing.
pub fn bytes<'a>(node: FdtNode<'a>, name: &str) -> &'a [u8] {
    node.property(name).and_then(|property| property.value_as().ok()).unwrap_or_default()
}

/// The 32-bit cells of a property.
pub fn cells<'a>(node: FdtNode<'a>, name: &str) -> impl Iterator<Item = u32> + 'a {
    bytes(node, name).as_chunks().0.iter().map(|&cell| u32::from_be_bytes(cell))
}

/// A property that is one number, of any width.
pub fn number(node: FdtNode, name: &str) -> Option<u64> {
    cells(node, name).map(u64::from).reduce(|high, low| high << 32 | low)
}

/// The ranges in a node's `reg`.
pub fn regions(node: FdtNode<'_>) -> impl Iterator<Item = Range<u64>> + '_ {
    node.reg().into_iter().flatten().flatten().filter_map(|region| {
        let start: u64 = region.address().ok()?;
        Some(start..start + region.size::<u64>().ok()?)
    })
}

/// The children of the node at `path`, if there is one.
pub fn children<'a>(tree: Fdt<'a>, path: &str) -> impl Iterator<Item = FdtNode<'a>> + 'a {
    tree.find_node(path).into_iter().flat_map(|node| node.children())
}

/// The first enabled device, on the root or one bus below it, that is compatible with one of `names`.
pub fn find<'a>(tree: Fdt<'a>, names: &[&str]) -> Option<Device<'a>> {
    let matches = |node: &FdtNode| {
        node.compatible().into_iter().flatten().any(|name| names.contains(&name))
            && matches!(bytes(*node, "status"), [] | [b'o', b'k', ..])
    };
    tree.root().children().find_map(|node| {
        if matches(&node) {
            return Some(Device { node, bus: None });
        }
        node.property("ranges")?;
        node.children().find(matches).map(|child| Device { node: child, bus: Some(node) })
    })
}

impl Device<'_> {
    /// Its first child that is compatible with `name`. The device itself must be on the root.
    pub fn child(&self, name: &str) -> Option<Self> {
        let is = |node: &FdtNode| node.compatible().into_iter().flatten().any(|own| own == name);
        let node = self.node.children().find(is).filter(|_| self.bus.is_none())?;
        Some(Self { node, bus: Some(self.node) })
    }

    /// The physical addresses of its `index`th block of registers.
    pub fn registers(&self, index: usize) -> Option<Range<u64>> {
        let region = regions(self.node).nth(index)?;
        let Some(bus) = self.bus.filter(|&bus| !bytes(bus, "ranges").is_empty()) else {
            return Some(region);
        };
        bus.ranges().ok()??.find_map(|range| {
            let child: u64 = range.child_bus_address().ok()?;
            let parent: u64 = range.parent_bus_address().ok()?;
            (child..child + range.length::<u64>().ok()?)
                .contains(&region.start)
                .then(|| region.start - child + parent..region.end - child + parent)
        })
    }

    /// The GIC's number for its first interrupt, which is a shared one.
    pub fn interrupt(&self) -> Option<u32> {
        cells(self.node, "interrupts").nth(1).map(|number| number + 32)
    }

    /// In hertz, if its first clock is a fixed one on the root.
    pub fn clock(&self, tree: Fdt) -> Option<u32> {
        let handle = cells(self.node, "clocks").next()?;
        let clock = tree.root().children().find(|node| node.phandle() == Ok(Some(handle)))?;
        cells(clock, "clock-frequency").next()
    }
}
