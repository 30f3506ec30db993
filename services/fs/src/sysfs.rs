//! sysfs, which so far only counts the cores.

use alloc::sync::Arc;

use linux_raw_sys::general::SYSFS_MAGIC;
use tessera_interfaces::Result;
use tessera_runtime::info;

use crate::Fs;
use crate::mount::Volume;
use crate::synthetic::{self, Ids, Item, Text};

static ROOT: Item = Item::directory(
    "sysfs",
    &[Item::directory("devices", &[Item::directory("system", &[Item::directory("cpu", &CPU)])])],
);

static CPU: [Item; 3] =
    [Item::file("online", cores), Item::file("possible", cores), Item::file("present", cores)];

pub fn mount(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    synthetic::mount(&ROOT, SYSFS_MAGIC, options)
}

fn cores(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    match info().cpus {
        0 | 1 => writeln!(text, "0"),
        count => writeln!(text, "0-{}", count - 1),
    }
}
