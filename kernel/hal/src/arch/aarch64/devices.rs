//! Finding things in the device tree.

use core::ops::Range;

use fdt::Fdt;
use fdt::node::FdtNode;

/// A node, and the bus that it is on if that is not the root.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub node: FdtNode<'a, 'a>,
    bus: Option<FdtNode<'a, 'a>>,
}

/// The 32-bit cells of a property; none if it is missing.
pub fn cells<'a>(node: FdtNode<'a, 'a>, name: &str) -> impl Iterator<Item = u32> + 'a {
    let value = node.property(name).map_or(&[][..], |property| property.value);
    value.as_chunks().0.iter().map(|&cell| u32::from_be_bytes(cell))
}

/// Takes a number of `count` cells.
pub fn number(cells: &mut impl Iterator<Item = u32>, count: usize) -> Option<u64> {
    (0..count).try_fold(0, |high, _| Some(high << 32 | u64::from(cells.next()?)))
}

/// The ranges in a node's `reg`.
pub fn regions<'a>(node: FdtNode<'a, 'a>) -> impl Iterator<Item = Range<u64>> + 'a {
    node.reg().into_iter().flatten().map(|region| {
        let start = region.starting_address as u64;
        start..start + region.size.unwrap_or(0) as u64
    })
}

/// The first enabled device, on the root or one bus below it, that is compatible with one of `names`.
pub fn find<'a>(tree: &'a Fdt<'a>, names: &[&str]) -> Option<Device<'a>> {
    let matches = |node: &FdtNode| {
        node.compatible()
            .is_some_and(|compatible| compatible.all().any(|name| names.contains(&name)))
            && node
                .property("status")
                .and_then(|status| status.as_str())
                .is_none_or(|status| status.starts_with("ok"))
    };
    tree.find_node("/")?.children().find_map(|node| {
        if matches(&node) {
            return Some(Device { node, bus: None });
        }
        node.property("ranges")?;
        node.children().find(matches).map(|child| Device { node: child, bus: Some(node) })
    })
}

impl Device<'_> {
    /// The physical addresses of its `index`th block of registers.
    pub fn registers(&self, tree: &Fdt, index: usize) -> Option<Range<u64>> {
        let region = regions(self.node).nth(index)?;
        let Some(bus) = self.bus.filter(|&bus| cells(bus, "ranges").next().is_some()) else {
            return Some(region);
        };
        let (sizes, mut ranges) = (bus.cell_sizes(), cells(bus, "ranges"));
        loop {
            let child = number(&mut ranges, sizes.address_cells)?;
            let parent = number(&mut ranges, tree.root().cell_sizes().address_cells)?;
            if (child..child + number(&mut ranges, sizes.size_cells)?).contains(&region.start) {
                return Some(region.start - child + parent..region.end - child + parent);
            }
        }
    }

    /// The GIC's number for its first interrupt, which is a shared one.
    pub fn interrupt(&self) -> Option<u32> {
        cells(self.node, "interrupts").nth(1).map(|number| number + 32)
    }
}
