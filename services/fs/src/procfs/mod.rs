//! procfs: its tree.

mod process;
mod system;

use alloc::borrow::Cow;
use alloc::string::ToString;
use alloc::sync::Arc;

use linux_raw_sys::general::PROC_SUPER_MAGIC;
use tessera_interfaces::Result;
use tessera_runtime::abi::layout::PAGE_SIZE;

use crate::Fs;
use crate::filesystem::Link;
use crate::inode::NANOS_PER_SECOND;
use crate::mount::Volume;
use crate::synthetic::{self, Family, Item};

/// `USER_HZ` is 100.
const NANOS_PER_TICK: u64 = NANOS_PER_SECOND / 100;
const KIB_PER_PAGE: u64 = PAGE_SIZE as u64 / 1024;

static ROOT: Item = Item::family("proc", &SYSTEM, &PROCESSES);

static SYSTEM: [Item; 10] = [
    Item::file("cpuinfo", system::cpuinfo),
    Item::file("filesystems", system::filesystems),
    Item::file("meminfo", system::meminfo),
    Item::link("mounts", |_, _| Ok(Link::Path(Cow::Borrowed(b"self/mounts")))),
    Item::link("self", |fs, _| {
        Ok(Link::Path(fs.processes.current()?.0.to_string().into_bytes().into()))
    }),
    Item::file("stat", system::stat),
    Item::directory("sys", &[Item::directory("kernel", &KERNEL)]),
    Item::directory("tessera", &[Item::file("counters", system::counters)]),
    Item::file("uptime", system::uptime),
    Item::file("version", system::version),
];

static KERNEL: [Item; 3] = [
    Item::file("osrelease", |_, _, text| writeln!(text, "{}", tessera_interfaces::RELEASE)),
    Item::file("ostype", |_, _, text| writeln!(text, "{}", system::TYPE)),
    Item::file("pid_max", |_, _, text| writeln!(text, "{}", tessera_interfaces::PID_LIMIT)),
];

static PROCESSES: Family = Family {
    level: 0,
    list: process::list,
    owner: process::owner,
    member: Item::directory("", &PROCESS),
};

static PROCESS: [Item; 12] = [
    Item::file("cmdline", process::cmdline),
    Item::file("comm", process::comm),
    Item::link("cwd", process::cwd).private(),
    Item::file("environ", process::environ).private(),
    Item::link("exe", process::exe).private(),
    Item::family("fd", &[], &DESCRIPTORS).private(),
    Item::file("maps", process::maps).private(),
    Item::file("mounts", process::mounts),
    Item::link("root", process::root).private(),
    Item::file("stat", process::stat),
    Item::file("statm", process::statm),
    Item::file("status", process::status),
];

static DESCRIPTORS: Family = Family {
    level: 1,
    list: process::descriptors,
    owner: process::descriptor_owner,
    member: Item::link("", process::descriptor).private(),
};

pub fn mount(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    synthetic::mount(&ROOT, PROC_SUPER_MAGIC, options)
}
