//! `/proc/sys`. Every value is one that the system goes by, and only those that it can change are
//! writable.

use linux_raw_sys::general::CAP_LAST_CAP;
use tessera_interfaces::memory::Tunable;
use tessera_interfaces::processes::{MAX_FILES, MAX_GROUPS, Name, max_threads};
use tessera_interfaces::{PID_LIMIT, Pid, RELEASE, Result, VERSION};
use tessera_interfaces::{message_queues, sysv};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::Once;
use tessera_runtime::{Errno, handles, random};

use crate::copy::unpadded;
use crate::generated::{Text, number};
use crate::synthetic::{Ids, Item};
use crate::{Fs, pipe};

macro_rules! constant {
    ($name:literal, $value:expr) => {
        Item::file($name, |_, _, text| writeln!(text, "{}", $value))
    };
}

macro_rules! tunable {
    ($name:literal, $which:expr) => {
        Item::setting(
            $name,
            |fs, _, text| writeln!(text, "{}", fs.memory.tune($which, false, 0)?),
            |fs, _, written| fs.memory.tune($which, true, number(written)?).map(drop),
        )
    };
}

macro_rules! node_name {
    ($name:literal, $which:expr) => {
        Item::setting(
            $name,
            |fs, _, text| name(fs, $which, text),
            |fs, _, new| rename(fs, $which, new),
        )
    };
}

pub static ALL: &[Item] = &[
    Item::directory("fs", FS),
    Item::directory("kernel", KERNEL),
    Item::directory("net", crate::network::SETTINGS),
    Item::directory("vm", VM),
];

static FS: &[Item] = &[
    constant!("dir-notify-enable", 1),
    constant!("file-max", handles::CAPACITY),
    Item::file("file-nr", |fs, _, text| {
        writeln!(text, "{}\t0\t{}", fs.files.count(), handles::CAPACITY)
    }),
    Item::directory("inotify", INOTIFY),
    constant!("lease-break-time", crate::leases::BREAK_SECONDS),
    constant!("leases-enable", 1),
    Item::directory("mqueue", MQUEUE),
    constant!("nr_open", MAX_FILES),
    constant!("pipe-max-size", pipe::MAX_CAPACITY),
    constant!("suid_dumpable", 0),
];

static INOTIFY: &[Item] = &[
    constant!("max_queued_events", crate::notify::MAX_EVENTS),
    constant!("max_user_instances", crate::notify::MAX_INSTANCES),
    constant!("max_user_watches", crate::notify::MAX_WATCHES),
];

static MQUEUE: &[Item] = &[
    constant!("msg_default", message_queues::CAPACITY),
    constant!("msg_max", message_queues::CAPACITY),
    constant!("msgsize_default", message_queues::MESSAGE_SIZE),
    constant!("msgsize_max", message_queues::MESSAGE_SIZE),
    constant!("queues_max", message_queues::MAX_QUEUES),
];

static KERNEL: &[Item] = &[
    constant!("cap_last_cap", CAP_LAST_CAP),
    constant!("core_pattern", "core"),
    constant!("core_uses_pid", 0),
    node_name!("domainname", Name::Domain),
    node_name!("hostname", Name::Host),
    constant!("msgmax", sysv::MAX_MESSAGE),
    constant!("msgmnb", sysv::QUEUE_CAPACITY),
    constant!("msgmni", sysv::MAX_QUEUES),
    constant!("ngroups_max", MAX_GROUPS),
    constant!("osrelease", RELEASE),
    constant!("ostype", "Linux"),
    constant!("pid_max", PID_LIMIT),
    Item::directory("random", RANDOM),
    constant!("randomize_va_space", 2),
    Item::setting("sched_energy_aware", crate::power::steers, crate::power::set_steering),
    Item::file("sem", |_, _, text| {
        let (size, sets) = (sysv::MAX_SET_SIZE, sysv::MAX_SETS);
        writeln!(text, "{size}\t{}\t{}\t{sets}", size * sets, sysv::MAX_OPERATIONS)
    }),
    constant!("shmall", sysv::MAX_SHARED),
    constant!("shmmax", sysv::MAX_SHARED),
    constant!("shmmni", sysv::MAX_SEGMENTS),
    constant!("threads-max", max_threads()),
    constant!("version", VERSION),
];

static RANDOM: &[Item] = &[
    Item::file("boot_id", |_, _, text| {
        static ID: Once<u128> = Once::new();
        uuid(*ID.get_or_init(random_id), text)
    }),
    // The bits in the generator's key.
    constant!("poolsize", 256),
    Item::file("uuid", |_, _, text| uuid(random_id(), text)),
];

static VM: &[Item] = &[
    Item::setting("compact_memory", |_, _, _| Err(Errno::EACCES), compact_memory).write_only(),
    Item::setting("drop_caches", |_, _, _| Err(Errno::EACCES), drop_caches).write_only(),
    tunable!("max_map_count", Tunable::MaxMapCount),
    constant!("mmap_min_addr", PAGE_SIZE),
    constant!("nr_hugepages", 0),
    tunable!("overcommit_kbytes", Tunable::OvercommitKbytes),
    tunable!("overcommit_memory", Tunable::OvercommitMemory),
    tunable!("overcommit_ratio", Tunable::OvercommitRatio),
];

fn compact_memory(fs: &Fs, _: Ids, written: &[u8]) -> Result<()> {
    let 1u8 = number(written)? else { return Err(Errno::EINVAL) };
    fs.memory.compact()
}

/// Bit 0 asks for pages, and bit 1 for names and inodes.
fn drop_caches(fs: &Fs, _: Ids, written: &[u8]) -> Result<()> {
    let wanted @ 1..=4u8 = number(written)? else { return Err(Errno::EINVAL) };
    if wanted & 1 != 0 {
        fs.cache.drop_clean();
    }
    if wanted & 2 != 0 {
        fs.mounts.all().iter().for_each(|mount| mount.volume.system.drop_names());
    }
    Ok(())
}

fn name(fs: &Fs, which: Name, text: &mut Text) -> Result<()> {
    let mut name = [0; _];
    fs.processes.node_name(which, &mut name)?;
    text.bytes(unpadded(&name))?;
    writeln!(text)
}

/// It takes the first line, as far as it fits.
fn rename(fs: &Fs, which: Name, written: &[u8]) -> Result<()> {
    let len = written.iter().take(64).take_while(|&&byte| byte != b'\n').count();
    fs.processes.rename(which, Pid(0), &written[..len])
}

fn random_id() -> u128 {
    let mut bytes = [0; _];
    random::fill(&mut bytes);
    u128::from_ne_bytes(bytes)
}

/// RFC 9562, version 4.
fn uuid(random: u128, text: &mut Text) -> Result<()> {
    let id = random & !(0xf << 76 | 3 << 62) | 4 << 76 | 2 << 62;
    let [a, b, c] = [80, 64, 48].map(|shift| (id >> shift) as u16);
    writeln!(text, "{:08x}-{a:04x}-{b:04x}-{c:04x}-{:012x}", id >> 96, id & ((1 << 48) - 1))
}
