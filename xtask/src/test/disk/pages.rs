//! The page cache with too little RAM or disk, and block devices as files.

use anyhow::Result;

use super::image::{EXT4, EXT4_1K, Image, MIB};
use super::partitions::Table;
use super::{step, step_options, succeed};
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] = cases![
    a_file_several_times_ram_streams_through_calls_and_mappings,
    the_cache_gives_way_before_anyone_is_killed,
    a_store_to_a_hole_on_a_full_disk_gives_sigbus,
    a_disk_and_its_partitions_are_files,
];

/// What the disk's Linux container takes: its memory, and its image as booted and as loaded.
const CONTAINER: u64 = 32 * MIB;

fn in_little_ram(target: &Target, name: &str) -> Result<()> {
    let image = Image::whole(EXT4, 1024 * MIB)?;
    let mut options = step_options(target, Some(&image), &[name])?;
    // Linux does not boot in less.
    options.machine.mem = if target.is_linux() { 192 * MIB } else { 64 * MIB };
    if !target.is_linux() && options.machine.devices.disk_controller.is_some() {
        options.machine.mem += CONTAINER;
    }
    succeed(&options)?;
    image.check()
}

fn a_file_several_times_ram_streams_through_calls_and_mappings(target: &Target) -> Result<()> {
    in_little_ram(target, "stream_more_than_ram")
}

fn the_cache_gives_way_before_anyone_is_killed(target: &Target) -> Result<()> {
    in_little_ram(target, "compete_for_memory")
}

fn a_store_to_a_hole_on_a_full_disk_gives_sigbus(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4_1K, 8 * MIB)?;
    step(target, &image, &["store_to_a_full_disk"])?;
    image.check()
}

fn a_disk_and_its_partitions_are_files(target: &Target) -> Result<()> {
    let mut image = Image::partitioned(Table::Gpt, &[EXT4; 5], 12 * MIB)?;
    step(target, &image, &["use_devices"])?;
    image.wipe_first()?;
    image.check()
}
