//! Adds the fuzzing services, and their routes, to the system under test.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Kind;
use crate::system::Layout;
use crate::test::matrix::Target;

/// A domain has too few routes for every interface. These pass handles among themselves, or are
/// served beside those that do.
const CENTRAL: &[&str] = &[
    "files",
    "pager",
    "frames",
    "memory",
    "faults",
    "victims",
    "blocks",
    "block-access",
    "shadows",
    "processes",
    "process-handles",
    "process-info",
    "debugging",
    "signals",
    "jobs",
    "timers",
    "linux",
];
/// The servers of the interfaces that no standard system has.
const OTHER_SERVERS: &str = r#"
[shim]
serves = ["ping"]

[services.drivers]
serves = ["board-firmware"]

[services.twin]
class = "ic2"
image = "nvme-twin"
serves = ["nvme-twin", "disks"]
uses = ["hardware"]
"#;
/// Every grant but `console` and `power`, with which one call could end the run.
const GRANTS: &[&str] = &[
    "services", "threads", "memory", "counters", "clock", "devices", "accounts", "energy",
    "delegate",
];

fn service(name: &str, class: &str, uses: &[String], grants: &[&str]) -> String {
    format!(
        "[services.{name}]\nclass = \"{class}\"\npackage = \"tessera-test-services\"\n\
         serves = [\"device\"]\nuses = {uses:?}\ngrants = {grants:?}\nrestart = \"panic\"\n"
    )
}

/// The interfaces that a case of this kind must call.
pub fn is_wanted(kind: Kind, interface: &str) -> bool {
    CENTRAL.contains(&interface) == matches!(kind, Kind::Central(_))
}

pub fn with_fuzzer(kind: Kind, target: &Target) -> Result<Target> {
    let is_peripheral = matches!(kind, Kind::Peripheral(_));
    let target = target.with_services(if is_peripheral { OTHER_SERVERS } else { "" })?;
    let layout = Layout::resolve(&target.options()?.system)?;

    // The core tells of its own heap.
    let routes =
        layout.domains.iter().flat_map(|domain| &domain.routes).filter(|it| it.domain != 0);
    let one_each: BTreeMap<_, _> =
        routes.map(|it| (it.domain, format!("{}.{}", it.server, it.interface))).collect();
    let mut tables = service("heaps", "ic2", &Vec::from_iter(one_each.into_values()), &["memory"]);
    tables += &match kind {
        Kind::Linux | Kind::LinuxOnDisk => String::new(),
        Kind::Native(class) => {
            service("fuzzer", &class.to_string(), &[], GRANTS) + "channels = [\"heaps.device\"]\n"
        }
        Kind::Central(class) | Kind::Peripheral(class) => {
            let mut uses = Vec::from_iter(layout.served.iter().cloned());
            uses.retain(|interface| is_wanted(kind, interface));
            service("fuzzer", &class.to_string(), &uses, &["threads"])
        }
    };
    target.with_services(&tables)
}
