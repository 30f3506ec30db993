//! procfs: its tree.

mod maps;
mod memory;
mod mounts;
mod process;
mod scheduling;
mod settings;
mod status;
pub mod system;

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;

use linux_raw_sys::general::PROC_SUPER_MAGIC;
pub use memory::reach_memory;
use process::inspection;
use tessera_interfaces::Result;
use tessera_runtime::abi::layout::PAGE_SIZE;

use crate::block::listing;
use crate::filesystem::Link;
use crate::inode::NANOS_PER_SECOND;
use crate::mount::Volume;
use crate::synthetic::{self, Family, Item};
use crate::{Fs, cgroupfs};

/// `USER_HZ` is 100.
const NANOS_PER_TICK: u64 = NANOS_PER_SECOND / 100;
pub const KIB_PER_PAGE: u64 = PAGE_SIZE as u64 / 1024;

fn path(text: String) -> Link<'static> {
    Link::Path(text.into_bytes().into())
}

static ROOT: Item = Item::family("proc", SYSTEM, &PROCESSES);

static SYSTEM: &[Item] = &[
    Item::file("cpuinfo", system::cpuinfo),
    Item::file("diskstats", listing::diskstats),
    Item::file("filesystems", mounts::filesystems),
    Item::file("loadavg", system::loadavg),
    Item::file("meminfo", system::meminfo),
    Item::link("mounts", |_, _| Ok(Link::Path(Cow::Borrowed(b"self/mounts")))),
    Item::link("net", |_, _| Ok(Link::Path(Cow::Borrowed(b"self/net")))),
    Item::file("partitions", listing::partitions),
    Item::link("self", |fs, _| fs.processes.current().map(|(pid, _)| path(format!("{}", pid.0)))),
    Item::file("stat", system::stat),
    Item::file("swaps", system::swaps),
    Item::directory("sys", settings::ALL),
    Item::directory("tessera", OWN),
    Item::link("thread-self", |fs, _| {
        fs.processes.current().map(|(pid, tid)| path(format!("{}/task/{tid}", pid.0)))
    }),
    Item::file("uptime", system::uptime),
    Item::file("version", system::version),
    Item::file("vmstat", system::vmstat),
];

static OWN: &[Item] = &[
    Item::file("cores", scheduling::cores),
    Item::file("counters", system::counters),
    Item::setting("locks", scheduling::locks, scheduling::count_locks).private(),
];

static PROCESSES: Family = Family {
    level: 0,
    list: process::list,
    owner: process::owner,
    member: Item::merged("", TASK, &[Item::family("task", &[], &THREADS)]),
};

static THREADS: Family = Family {
    level: 1,
    list: process::threads,
    owner: process::thread_owner,
    member: Item::merged("", TASK, &[Item::file("children", process::children)]),
};

/// What processes and threads both have.
static TASK: &[Item] = &[
    Item::file("auxv", process::auxv).private().guarded(inspection),
    Item::file("cgroup", |_, ids, text| cgroupfs::describe_membership(process::subject(ids), text)),
    Item::file("charges", status::charges),
    Item::file("cmdline", process::cmdline),
    Item::setting("comm", process::comm, process::set_comm).open_to_insiders(),
    Item::link("cwd", process::cwd).guarded(inspection),
    Item::file("energy", scheduling::energy),
    Item::file("environ", process::environ).private().guarded(inspection),
    Item::link("exe", process::exe).guarded(inspection),
    Item::family("fd", &[], &DESCRIPTORS).private().open_to_insiders(),
    Item::family("fdinfo", &[], &DESCRIPTOR_FACTS),
    Item::file("limits", status::limits),
    Item::file("maps", maps::maps).guarded(inspection),
    Item::memory("mem", memory::space),
    Item::file("mountinfo", mounts::mountinfo),
    Item::file("mounts", mounts::mounts),
    Item::directory("net", crate::network::TABLES),
    Item::file("oom_score", status::oom_score),
    Item::setting("oom_score_adj", process::oom_score_adj, process::set_oom_score_adj),
    Item::setting("qos", scheduling::class, scheduling::set_class),
    Item::link("root", process::root).guarded(inspection),
    Item::file("smaps", maps::smaps).guarded(inspection),
    Item::file("smaps_rollup", maps::smaps_rollup).guarded(inspection),
    Item::file("stat", status::stat),
    Item::file("statm", status::statm),
    Item::file("status", status::status),
];

static DESCRIPTORS: Family = Family {
    level: 2,
    list: process::descriptors,
    owner: process::descriptor_owner,
    member: Item::link("", process::descriptor).private().guarded(inspection),
};

static DESCRIPTOR_FACTS: Family = Family {
    level: 2,
    list: |fs, ids, from, into| {
        inspection(fs, ids).and_then(|()| process::descriptors(fs, ids, from, into))
    },
    owner: process::descriptor_owner,
    member: Item::file("", process::fdinfo).guarded(inspection),
};

pub fn mount(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    synthetic::mount(&ROOT, PROC_SUPER_MAGIC, options)
}
