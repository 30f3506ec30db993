//! The cores' capacities and operating points in a device tree, by Linux's bindings `cpu-capacity`,
//! `opp-v2` and, for `dynamic-power-coefficient`, `arm/cpus`.

use alloc::vec::Vec;

use dtoolkit::Node;
use dtoolkit::fdt::{Fdt, FdtNode};
use tessera_interfaces::power::{Cluster, Point};
use tessera_runtime::abi::layout::MAX_CPUS;

use crate::tree::{bytes, cells, number};

/// The first of a property's values, each of which is so many cells.
fn first(node: FdtNode, name: &str, width: usize) -> Option<u64> {
    cells(node, name).get(..width).map(number)
}

/// Tables lie on the root, or among the cores.
fn table_of<'a>(core: FdtNode, parents: [FdtNode<'a>; 2]) -> Option<FdtNode<'a>> {
    let handle = bytes(core, "operating-points-v2")?.get(..4)?;
    let mut nodes = parents.into_iter().flat_map(|parent| parent.children());
    nodes.find(|node| bytes(*node, "phandle") == Some(handle))
}

fn point(node: FdtNode, coefficient: Option<u64>) -> Option<Point> {
    bytes(node, "status").is_none_or(|status| status.starts_with(b"ok")).then_some(())?;
    let kilohertz = u32::try_from(first(node, "opp-hz", 2)? / 1000).ok().filter(|&it| it != 0)?;
    // The coefficient is in microwatts for each megahertz and square volt.
    let by_voltage = || {
        let millivolts = u128::from(first(node, "opp-microvolt", 1)? / 1000);
        let product = u128::from(coefficient?) * u128::from(kilohertz) * millivolts * millivolts;
        u64::try_from(product / 1_000_000_000).ok()
    };
    let microwatts = first(node, "opp-microwatt", 1).or_else(by_voltage).unwrap_or(0);
    Some(Point { kilohertz, microwatts: microwatts.try_into().ok()? })
}

/// Cores are numbered in the tree's order. It is empty if the tree says nothing of them.
pub fn survey(blob: &[u8]) -> Option<Vec<Cluster>> {
    let root = Fdt::new(blob).ok()?.root();
    let parent = root.children().find(|node| node.name() == "cpus")?;
    let cores = parent.children().filter(|node| node.name_without_address() == "cpu");
    let mut clusters: Vec<(Option<&[u8]>, Cluster)> = Vec::new();
    for (core, index) in cores.zip(0..MAX_CPUS) {
        let (table, coefficient) =
            (table_of(core, [root, parent]), first(core, "dynamic-power-coefficient", 1));
        let nodes = table.into_iter().flat_map(|table| table.children());
        let mut points: Vec<_> = nodes.filter_map(|node| point(node, coefficient)).collect();
        points.sort_by_key(|point| point.kilohertz);
        points.dedup_by_key(|point| point.kilohertz);
        let megahertz = points.last().map_or(1, |point| point.kilohertz.div_ceil(1000));
        let capacity = first(core, "capacity-dmips-mhz", 1).unwrap_or(1) as u32;
        let mut own =
            Cluster { capacity: capacity.saturating_mul(megahertz), ..Cluster::default() };
        // Of too many, both ends are kept, and others evenly between them.
        let (count, kept) = (points.len(), points.len().min(Cluster::MAX_POINTS));
        (0..kept).for_each(|nth| own.points[nth] = points[nth * (count - 1) / (kept - 1).max(1)]);

        // Without `opp-shared`, each core has a clock of its own.
        let clock = table.and_then(|table| bytes(table, "phandle"));
        let shares = table.is_none_or(|table| bytes(table, "opp-shared").is_some());
        let is_alike =
            |it: &(_, Cluster)| shares && (it.0, Cluster { cores: 0, ..it.1 }) == (clock, own);
        match clusters.iter().position(is_alike) {
            Some(place) => clusters[place].1.cores |= 1 << index,
            None => clusters.push((clock, Cluster { cores: 1 << index, ..own })),
        }
    }
    Some(clusters.into_iter().map(|(_, cluster)| cluster).collect())
}

#[cfg(test)]
pub mod tests {
    use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};

    use super::*;

    fn node(name: &str, properties: &[(&str, &[u32])]) -> DeviceTreeNode {
        let mut node = DeviceTreeNode::new(name).unwrap();
        for (name, cells) in properties {
            let value: Vec<_> = cells.iter().flat_map(|cell| cell.to_be_bytes()).collect();
            node.add_property(DeviceTreeProperty::new(*name, value).unwrap());
        }
        node
    }

    /// Two little cores with one clock, and two big ones with a clock each.
    pub fn big_and_little() -> Vec<u8> {
        let (mut tree, mut cores) = (DeviceTree::new(), node("cpus", &[]));
        for index in 0..4 {
            let [table, dmips] = if index < 2 { [1, 500] } else { [2, 1000] };
            let properties: [(_, &[_]); 3] = [
                ("operating-points-v2", &[table]),
                ("capacity-dmips-mhz", &[dmips]),
                ("dynamic-power-coefficient", &[100]),
            ];
            cores.add_child(node(&format!("cpu@{index}"), &properties));
        }
        let mut little = node("opp-table-0", &[("phandle", &[1]), ("opp-shared", &[])]);
        for (hertz, microvolts) in [(1_000_000_000, 1_000_000), (500_000_000, 800_000)] {
            let properties: [(_, &[_]); 2] =
                [("opp-hz", &[0, hertz]), ("opp-microvolt", &[microvolts, 0, 0])];
            little.add_child(node(&format!("opp-{hertz}"), &properties));
        }
        let mut big = node("opp-table-1", &[("phandle", &[2])]);
        for step in 1..=20 {
            let properties: [(_, &[_]); 2] =
                [("opp-hz", &[0, step * 100_000_000]), ("opp-microwatt", &[step])];
            big.add_child(node(&format!("opp-{step}"), &properties));
        }
        cores.add_child(big);
        [cores, little].into_iter().for_each(|child| tree.root.add_child(child));
        tree.to_dtb()
    }

    #[test]
    fn cores_form_clusters_by_their_tables() {
        let clusters = survey(&big_and_little()).unwrap();
        let shapes: Vec<_> = clusters.iter().map(|it| (it.cores, it.capacity)).collect();
        assert_eq!(shapes, [(0b11, 500_000), (0b100, 2_000_000), (0b1000, 2_000_000)]);
        let pairs = |nth: usize| -> Vec<_> {
            clusters[nth].points().iter().map(|it| (it.kilohertz, it.microwatts)).collect()
        };
        assert_eq!(pairs(0), [(500_000, 32_000), (1_000_000, 100_000)]);
        assert_eq!(
            (pairs(1).len(), pairs(1)[0], pairs(1)[14]),
            (15, (100_000, 1), (2_000_000, 20))
        );
    }
}
