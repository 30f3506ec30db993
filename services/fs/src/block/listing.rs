//! Block devices in sysfs and procfs. A device's id there is its major number above its minor one.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;

use super::{BlockDevice, SECTOR};
use crate::Fs;
use crate::filesystem::Link;
use crate::generated::Text;
use crate::synthetic::{Family, Ids, Item, Owner};

const MINOR_BITS: u32 = 20;

fn id_of(device: &BlockDevice) -> u32 {
    device.number.major << MINOR_BITS | device.number.minor
}

/// The partition, if a file is inside one, or else the disk.
fn device(fs: &Fs, [disk, partition, _]: Ids) -> Result<Arc<BlockDevice>> {
    let id = if partition != 0 { partition } else { disk };
    fs.disks.find(DeviceNumber { major: id >> MINOR_BITS, minor: id & ((1 << MINOR_BITS) - 1) })
}

fn list(
    fs: &Fs,
    from: u32,
    into: &mut [u32],
    wanted: impl Fn(&BlockDevice) -> bool,
) -> Result<usize> {
    let mut ids: Vec<_> =
        fs.disks.all().iter().filter(|it| wanted(it)).map(|it| id_of(it)).collect();
    ids.sort_unstable();
    Ok(into.iter_mut().zip(ids.iter().filter(|&&id| id >= from)).map(|(to, id)| *to = *id).count())
}

fn name(fs: &Fs, id: u32) -> Result<String> {
    device(fs, [id, 0, 0]).map(|device| device.name.clone())
}

fn numbers(fs: &Fs, id: u32) -> Result<String> {
    device(fs, [id, 0, 0]).map(|device| format!("{}:{}", device.number.major, device.number.minor))
}

/// A link to a device's directory, which starts with `up`.
fn link(fs: &Fs, ids: Ids, up: &str) -> Result<Link<'static>> {
    let device = device(fs, ids)?;
    let disk = device.whole.as_ref().map(|whole| format!("{}/", whole.name)).unwrap_or_default();
    Ok(Link::Path(format!("{up}devices/virtual/block/{disk}{}", device.name).into_bytes().into()))
}

const fn family(
    level: usize,
    list: fn(&Fs, Ids, u32, &mut [u32]) -> Result<usize>,
    member: Item,
) -> Family {
    Family { level, list, owner: |fs, ids| device(fs, ids).map(|_| Owner::default()), member }
}

fn disks(fs: &Fs, _: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    list(fs, from, into, |device| device.partition == 0)
}

fn everything(fs: &Fs, _: Ids, from: u32, into: &mut [u32]) -> Result<usize> {
    list(fs, from, into, |_| true)
}

/// `/sys/block`, `/sys/class/block`, `/sys/dev/block` and `/sys/devices/virtual/block`.
pub static DISK_LINKS: Family =
    family(0, disks, Item::link("", |fs, ids| link(fs, ids, "../")).named_by(name));
pub static NAME_LINKS: Family =
    family(0, everything, Item::link("", |fs, ids| link(fs, ids, "../../")).named_by(name));
pub static NUMBER_LINKS: Family =
    family(0, everything, Item::link("", |fs, ids| link(fs, ids, "../../")).named_by(numbers));
pub static DISKS: Family =
    family(0, disks, Item::merged_family("", [COMMON, DISK], &PARTITIONS).named_by(name));

static PARTITIONS: Family = family(
    1,
    |fs, [disk, ..], from, into| {
        list(fs, from, into, |device| {
            device.whole.as_ref().is_some_and(|whole| id_of(whole) == disk)
        })
    },
    Item::merged("", COMMON, PARTITION).named_by(name),
);

macro_rules! fact {
    ($name:literal, $value:expr) => {
        Item::file($name, |fs, ids, text| {
            let value: fn(&BlockDevice) -> u64 = $value;
            writeln!(text, "{}", value(&*device(fs, ids)?))
        })
    };
}

static COMMON: &[Item] = &[
    fact!("alignment_offset", |_| 0),
    Item::file("dev", |fs, ids, text| {
        writeln!(text, "{}", numbers(fs, id_of(&*device(fs, ids)?))?)
    }),
    Item::directory("holders", &[]),
    fact!("ro", |device| device.is_read_only().into()),
    fact!("size", |device| device.bytes() / SECTOR),
    Item::file("stat", |fs, ids, text| writeln!(text, "{}", device(fs, ids)?.traffic)),
    Item::file("uevent", uevent),
];

static DISK: &[Item] = &[
    Item::directory("queue", QUEUE),
    fact!("range", |device| device.disk.minors.into()),
    fact!("removable", |_| 0),
    Item::directory("slaves", &[]),
];

static QUEUE: &[Item] = &[
    fact!("discard_granularity", |_| 0),
    fact!("discard_max_bytes", |_| 0),
    fact!("hw_sector_size", |device| device.sector().into()),
    fact!("logical_block_size", |device| device.sector().into()),
    fact!("minimum_io_size", |device| device.sector().into()),
    fact!("optimal_io_size", |_| 0),
    fact!("physical_block_size", |device| device.sector().into()),
    Item::file("read_ahead_kb", |fs, _, text| {
        writeln!(text, "{}", fs.cache.max_read_ahead() / 1024)
    }),
    fact!("rotational", |_| 0),
    Item::file("scheduler", |_, _, text| writeln!(text, "none")),
];

static PARTITION: &[Item] = &[
    fact!("partition", |device| device.partition.into()),
    fact!("start", |device| device.range.start / SECTOR),
];

fn uevent(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let BlockDevice { name, number, partition, .. } = &*device(fs, ids)?;
    writeln!(text, "MAJOR={}\nMINOR={}\nDEVNAME={name}", number.major, number.minor)?;
    match partition {
        0 => writeln!(text, "DEVTYPE=disk"),
        _ => writeln!(text, "DEVTYPE=partition\nPARTN={partition}"),
    }
}

/// `/proc/partitions`.
pub fn partitions(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "major minor  #blocks  name\n")?;
    fs.disks.all().iter().try_for_each(|device| {
        let (DeviceNumber { major, minor }, blocks) = (device.number, device.bytes() / 1024);
        writeln!(text, "{major:4}  {minor:7} {blocks:10} {}", device.name)
    })
}

/// `/proc/diskstats`.
pub fn diskstats(fs: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    fs.disks.all().iter().try_for_each(|device| {
        let DeviceNumber { major, minor } = device.number;
        writeln!(text, "{major:4} {minor:7} {} {}", device.name, device.traffic)
    })
}
