//! sysfs, which describes block devices, services, the cores and their one node of memory. Each
//! core is shown as one of its own in one package.

use alloc::sync::Arc;
use core::fmt;

use linux_raw_sys::general::SYSFS_MAGIC;
use tessera_interfaces::Result;
use tessera_runtime::abi::layout::MAX_CPUS;
use tessera_runtime::{Errno, info};

use crate::Fs;
use crate::block::listing;
use crate::generated::Text;
use crate::mount::Volume;
use crate::procfs::{self, KIB_PER_PAGE};
use crate::synthetic::{self, Family, Ids, Item, Owner};

static ROOT: Item = Item::directory(
    "sysfs",
    &[
        Item::family("block", &[], &listing::DISK_LINKS),
        Item::directory("class", CLASSES),
        Item::directory("dev", &[Item::family("block", &[], &listing::NUMBER_LINKS)]),
        Item::directory("devices", DEVICES),
        Item::directory("fs", &[Item::mount_point("cgroup")]),
        Item::family("services", &[], &crate::services::SERVICES),
    ],
);

static CLASSES: &[Item] = &[
    Item::family("block", &[], &listing::NAME_LINKS),
    Item::family("net", &[], &crate::network::INTERFACES),
];

static DEVICES: &[Item] = &[
    Item::directory("system", SYSTEM),
    Item::directory("virtual", &[Item::family("block", &[], &listing::DISKS)]),
];

static SYSTEM: &[Item] = &[Item::family("cpu", CPU, &CORES), Item::directory("node", NODES)];

static CPU: &[Item] = &[
    Item::family("cpufreq", &[], &crate::power::POLICIES),
    Item::file("isolated", |_, _, text| writeln!(text)),
    Item::file("kernel_max", |_, _, text| writeln!(text, "{}", MAX_CPUS - 1)),
    Item::file("offline", |_, _, text| writeln!(text)),
    Item::file("online", all_list),
    Item::file("possible", all_list),
    Item::file("present", all_list),
];

static CORES: Family = Family {
    level: 0,
    list: |_, _, from, into| {
        Ok(into.iter_mut().zip(from..info().cpus).map(|(slot, core)| *slot = core).count())
    },
    owner: |_, [core, ..]| (core < info().cpus).then(Owner::default).ok_or(Errno::ENOENT),
    member: Item::directory(
        "cpu",
        &[
            Item::file("cpu_capacity", crate::power::capacity),
            Item::link("cpufreq", crate::power::policy_link),
            Item::file("online", |_, _, text| writeln!(text, "1")),
            Item::directory("topology", TOPOLOGY),
        ],
    ),
};

static TOPOLOGY: &[Item] = &[
    Item::file("core_cpus", own_mask),
    Item::file("core_cpus_list", own_number),
    Item::file("core_id", own_number),
    Item::file("core_siblings", all_mask),
    Item::file("core_siblings_list", all_list),
    Item::file("package_cpus", all_mask),
    Item::file("package_cpus_list", all_list),
    Item::file("physical_package_id", zero),
    Item::file("thread_siblings", own_mask),
    Item::file("thread_siblings_list", own_number),
];

static NODES: &[Item] = &[
    Item::file("has_cpu", zero),
    Item::file("has_memory", zero),
    Item::directory("node0", NODE),
    Item::file("online", zero),
    Item::file("possible", zero),
];

static NODE: &[Item] = &[
    Item::file("cpulist", all_list),
    Item::file("cpumap", all_mask),
    Item::file("distance", |_, _, text| writeln!(text, "10")),
    Item::file("meminfo", node_memory),
];

pub fn mount(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    synthetic::mount(&ROOT, SYSFS_MAGIC, options)
}

/// A mask of cores, which is displayed as a list of ranges.
#[derive(Clone, Copy)]
pub struct CoreSet(pub u32);

impl CoreSet {
    fn all() -> Self {
        Self((1 << info().cpus) - 1)
    }
}

impl fmt::Display for CoreSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut rest, mut separator) = (u64::from(self.0), "");
        while rest != 0 {
            let first = rest.trailing_zeros();
            let last = first + (rest >> first).trailing_ones() - 1;
            write!(f, "{separator}{first}")?;
            if last != first {
                write!(f, "-{last}")?;
            }
            (rest, separator) = (rest & u64::MAX << (last + 1), ",");
        }
        Ok(())
    }
}

impl fmt::LowerHex for CoreSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:01$x}", self.0, info().cpus.div_ceil(4) as usize)
    }
}

fn all_list(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", CoreSet::all())
}

fn all_mask(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{:x}", CoreSet::all())
}

fn own_number(_: &Fs, [core, ..]: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{core}")
}

fn own_mask(_: &Fs, [core, ..]: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{:x}", CoreSet(1 << core))
}

fn zero(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "0")
}

fn node_memory(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    let usage = procfs::system::memory(fs)?;
    [("MemTotal:", usage.total), ("MemFree:", usage.free), ("MemUsed:", usage.total - usage.free)]
        .iter()
        .try_for_each(|(name, pages)| {
            writeln!(text, "Node 0 {name:<16}{:>8} kB", pages * KIB_PER_PAGE)
        })
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn a_set_of_cores_is_listed_in_ranges() {
        let lists = [0, 1, 0b1110_1011, u32::MAX].map(|mask| CoreSet(mask).to_string());
        assert_eq!(lists, ["", "0", "0-1,3,5-7", "0-31"]);
    }
}
