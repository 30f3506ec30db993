//! Trees that one kernel writes and the other reads and alters, on every format at once.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::image::{EXT2_1K, EXT3, EXT4, EXT4_1K, Image, MIB};
use super::partitions::Table;
use super::{step_options, succeed};
use crate::board::Board;
use crate::run::Outcome;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] =
    cases![each_kernel_reads_what_the_other_wrote, files_in_use_outlast_the_eviction_of_names];

/// Too little for Tessera to keep the large directories' inodes in memory.
const SMALL_RAM: u64 = 192 * MIB;
/// A boot then reads gigabytes, and the Pi's card is slow too.
const LONG_TIME_LIMIT: Duration = Duration::from_secs(3600);

/// A partition for each, and the number of entries in its large directory.
const VOLUMES: [(&str, &str); 4] =
    [(EXT4, "50000"), (EXT4_1K, "8000"), (EXT3, "2000"), (EXT2_1K, "2000")];

/// What `tests/disk/exchange.c` printed in one boot.
struct Descriptions(String);

/// How many words of a description are compared.
#[derive(Clone, Copy)]
enum Depth {
    /// Names, contents, owners, modes and the like.
    Made = 3,
    /// Also inode numbers, times and space.
    Stored = 4,
}

impl Descriptions {
    fn of(&self, action: &str, depth: Depth) -> Vec<Vec<&str>> {
        let lines = self.0.lines().filter_map(|line| line.strip_prefix(action));
        lines.map(|line| line.split_whitespace().take(depth as usize).collect()).collect()
    }
}

fn agree(depth: Depth, first: (&Descriptions, &str), second: (&Descriptions, &str)) -> Result<()> {
    let [a, b] = [first, second].map(|(boot, action)| boot.of(action, depth));
    let (first, second) = (first.1, second.1);
    ensure!(!a.is_empty() && a.len() == b.len(), "{first} or {second} is not described in full");
    let differing: Vec<_> = a.iter().zip(&b).filter(|(a, b)| a != b).collect();
    ensure!(differing.is_empty(), "{first} and {second} differ: {differing:?}");
    Ok(())
}

fn step(target: &Target, image: &Image, words: &[&str]) -> Result<Outcome> {
    let mut options = step_options(target, Some(image), words)?;
    options.machine.timeout = Some(LONG_TIME_LIMIT);
    // QEMU's Pi moves a word at a time, so reading the evicted inodes again would take too long.
    if target.board != Board::Pi4 && !target.is_linux() {
        options.machine.mem = SMALL_RAM;
    }
    succeed(&options)
}

fn files_in_use_outlast_the_eviction_of_names(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 64 * MIB)?;
    let mut options = step_options(target, Some(&image), &["evict_names"])?;
    if !target.is_linux() {
        options.machine.mem = SMALL_RAM;
    }
    succeed(&options)?;
    image.check()
}

fn each_kernel_reads_what_the_other_wrote(target: &Target) -> Result<()> {
    let formats = VOLUMES.map(|(format, _)| format!("{format} -N 110000"));
    let image = Image::partitioned(Table::Gpt, &formats.each_ref().map(|it| &**it), 250 * MIB)?;
    let boot = |target: &Target, actions: &[&str]| -> Result<_> {
        let words = [&["exchange"], &VOLUMES.map(|(_, crowd)| crowd)[..], actions].concat();
        let printed = step(target, &image, &words)?.stdout;
        image.check().map_err(|error| error.context(format!("after {actions:?} on {target}")))?;
        Ok(Descriptions(String::from_utf8(printed)?))
    };
    let first = boot(target, &["fill:ours"])?;
    let second = boot(&target.oracle(), &["read:ours", "alter:ours", "fill:theirs"])?;
    agree(Depth::Stored, (&first, "fill:ours"), (&second, "read:ours"))?;
    agree(Depth::Made, (&first, "fill:ours"), (&second, "fill:theirs"))?;
    let third = boot(target, &["read:ours", "read:theirs", "alter:theirs"])?;
    agree(Depth::Stored, (&second, "alter:ours"), (&third, "read:ours"))?;
    agree(Depth::Stored, (&second, "fill:theirs"), (&third, "read:theirs"))?;
    agree(Depth::Made, (&second, "alter:ours"), (&third, "alter:theirs"))
}
