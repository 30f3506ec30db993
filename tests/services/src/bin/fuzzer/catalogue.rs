//! The methods that the fuzzer's routes lead to.

use alloc::format;
use alloc::vec::Vec;

use tessera_interfaces::*;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::info;
use tessera_runtime::rpc::{Interface, Method};
use tessera_runtime::sync::Once;

use crate::rules::{self, Rule};
use crate::tally::Tally;

macro_rules! interfaces {
    ($($path:path),* $(,)?) => { &[$(
        (<dyn $path as Interface>::ID, <dyn $path as Interface>::NAME, <dyn $path as Interface>::METHODS)
    ),*] };
}

/// The suite names any interface that is missing here.
const INTERFACES: &[(u32, &str, &[Method])] = interfaces![
    blocks::BlockAccess,
    blocks::Blocks,
    blocks::Shadows,
    clocks::Clocks,
    clocks::HardwareClock,
    containers::ContainerEnds,
    containers::Relief,
    control_groups::ControlGroups,
    debugging::Debugging,
    device::Device,
    disks::Disks,
    files::Files,
    hardware::BoardFirmware,
    hardware::Hardware,
    hardware::LinkList,
    hardware::Nodes,
    iommu::Iommu,
    jobs::Jobs,
    jobs::Terminals,
    links::Links,
    linux::Linux,
    memory::Memory,
    memory::PageFaults,
    memory::Victims,
    message_queues::MessageQueues,
    network_info::NetworkInfo,
    nvme_twin::NvmeTwin,
    page_cache::Frames,
    page_cache::Pager,
    ping::Ping,
    power::CoreClock,
    power::CoreModel,
    power::Power,
    process_handles::ProcessHandles,
    process_info::ProcessInfo,
    processes::Processes,
    readiness::Readiness,
    recovery::Keepsakes,
    recovery::Recovery,
    signals::Signals,
    sockets::Sockets,
    supervisor::Supervisor,
    sysv::Callers,
    sysv::SystemV,
    timers::Timers,
];

/// A method of one server.
pub struct Entry {
    pub slot: Slot,
    pub interface: &'static str,
    pub number: u8,
    pub method: &'static Method,
    pub rule: Rule,
    pub tally: &'static Tally,
}

/// Stands for every number past an interface's last method.
pub static UNKNOWN: Method = Method { name: "unknown", parameters: &[] };

pub fn entries() -> &'static [Entry] {
    static ENTRIES: Once<Vec<Entry>> = Once::new();
    ENTRIES.get_or_init(|| {
        let routes = info().routes[..info().route_count as usize].iter().zip(Slot::FIRST_ROUTE.0..);
        let mut entries = Vec::new();
        for (route, slot) in
            routes.filter(|(it, _)| !["fuzzer", "heaps"].contains(&it.server.as_str()))
        {
            for &(_, interface, methods) in INTERFACES.iter().filter(|it| it.0 == route.interface) {
                entries.extend(methods.iter().chain([&UNKNOWN]).zip(0..).filter_map(
                    |(method, number)| {
                        let name = format!("{interface}.{}", method.name);
                        let rule = Some(rules::of(&name)).filter(|&rule| rule != Rule::Never)?;
                        Some(Entry {
                            slot: Slot(slot),
                            interface,
                            number,
                            method,
                            rule,
                            tally: Tally::new(name),
                        })
                    },
                ));
            }
        }
        entries
    })
}

/// A method of the same server and interface as `entry`.
pub fn sibling(entry: &Entry, name: &str) -> &'static Entry {
    let found = entries().iter().find(|it| it.slot == entry.slot && it.method.name == name);
    found.expect("a rule names a method that exists")
}
