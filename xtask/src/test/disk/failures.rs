//! Disks that are full, failing, damaged, too new or switched off.

use anyhow::{Result, ensure};

use super::image::{EXT2_1K, EXT3, EXT4, EXT4_1K, Image, MIB};
use super::partitions::Table;
use super::{step, step_options, succeed};
use crate::options::Options;
use crate::run;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::test::report::tail;

pub const CASES: &[Case] = cases![
    a_full_disk_gives_enospc,
    bad_sectors_give_eio,
    a_failed_commit_stops_all_writing,
    what_cannot_be_written_is_left_untouched,
    damage_gives_errors_and_stops_all_writing,
    a_power_cut_spares_what_was_synced_or_left_for_a_while,
];

fn a_full_disk_gives_enospc(target: &Target) -> Result<()> {
    let formats = [EXT4, EXT4_1K, EXT3, EXT2_1K].map(|format| format!("{format} -N 1200 -m 20"));
    let image = Image::partitioned(Table::Mbr, &formats.each_ref().map(|it| &**it), 12 * MIB)?;
    step(target, &image, &["fill_volumes", "4"])?;
    image.check()
}

fn kernel(target: &Target) -> &'static str {
    if target.is_linux() { "linux" } else { "tessera" }
}

/// For QEMU's `blkdebug`, so that it fails each `read` or `write` that covers an offset.
pub fn fault_rules(faults: &[(&str, u64)]) -> String {
    // A rule stays in force only until another's event, so each is given for both.
    let rules = faults.iter().map(|&(kind, offset)| fault_rule(kind, offset)).flat_map(|rule| {
        [rule.replace("read_aio", "write_aio"), rule.replace("write_aio", "read_aio")]
    });
    rules.collect()
}

pub fn fault_rule(kind: &str, offset: u64) -> String {
    let sector = offset / 512;
    format!("[inject-error]\nevent = \"{kind}_aio\"\niotype = \"{kind}\"\nsector = \"{sector}\"\n")
}

/// The options for a step, on a disk with such faults.
fn with_faults(
    target: &Target,
    image: &Image,
    name: &str,
    faults: &[(&str, u64)],
) -> Result<Options> {
    let rules = image.beside("rules", &fault_rules(faults))?;
    let file = format!("blkdebug:{}:{}", rules.display(), image.path().display());
    let mut options = step_options(target, Some(image), &[name, kernel(target)])?;
    options.machine.devices.qemu_arg =
        vec!["-set".into(), format!("drive.data.file={file}").into()];
    Ok(options)
}

/// Runs a step that ends by switching the machine off. One that fails says where.
fn until_power_off(options: &Options) -> Result<()> {
    let outcome = run::capture(options, b"")?;
    let reached = String::from_utf8_lossy(&outcome.stdout).contains("switching off");
    ensure!(reached && outcome.status != run::TIMED_OUT, "{}", tail(&outcome.stderr));
    Ok(())
}

fn bad_sectors_give_eio(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 64 * MIB)?;
    let bad = |kind, name| {
        image.add_file(0, name, name)?;
        image.locate(0, name, 0).map(|offset| (kind, offset))
    };
    let faults = [bad("read", "unreadable")?, bad("write", "unwritable")?];
    succeed(&with_faults(target, &image, "meet_bad_sectors", &faults)?)?;
    ensure!(image.debug(0, "cat sound")? == "the rest still works", "a sound file was lost");
    image.check()
}

fn a_failed_commit_stops_all_writing(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 64 * MIB)?;
    image.add_file(0, "earlier", "earlier")?;
    let faults = [("write", image.locate(0, "<8>", 2)?)];
    succeed(&with_faults(target, &image, "lose_the_journal", &faults)?)?;
    image.replay()?;
    // Linux records the error, which asks for a check.
    image.debug(0, "ssv state 1")?;
    ensure!(!image.debug(0, "ls")?.contains("doomed"), "the failed commit was replayed");
    image.check()
}

fn what_cannot_be_written_is_left_untouched(target: &Target) -> Result<()> {
    // What `mke2fs` and `debugfs` do to each partition, what comes of it, and what the log says.
    let mut volumes = vec![
        ("", "feature FEATURE_I30", "refused", ""),
        ("", "feature FEATURE_R30", "readable", ""),
        ("", "ssv inodes_per_group 0", "refused", ""),
        ("", "sif <2> mode 0100644", "refused", ""),
        ("", "sif <8> mode 0", "refused", ""),
    ];
    if !target.is_linux() {
        volumes.extend([
            (" -O inline_data", "", "refused", "inline_data"),
            (" -O casefold", "", "refused", "casefold"),
            (" -O quota", "", "readable", "quota"),
        ]);
    }
    let formats: Vec<_> = volumes.iter().map(|volume| format!("{EXT4}{}", volume.0)).collect();
    let formats: Vec<_> = formats.iter().map(String::as_str).collect();
    let image = Image::partitioned(Table::Gpt, &formats, 12 * MIB)?;
    for (index, (_, damage, ..)) in volumes.iter().enumerate() {
        image.add_file(index, "earlier", "earlier")?;
        image.debug(index, damage)?;
    }
    let before = image.hash()?;
    let words: Vec<_> = ["try_volumes"].into_iter().chain(volumes.iter().map(|it| it.2)).collect();
    step(target, &image, &words)?.says(&volumes.iter().map(|it| it.3).collect::<Vec<_>>())?;
    // Linux records some of the errors that it finds.
    ensure!(target.is_linux() || image.hash()? == before, "the image has changed");
    Ok(())
}

fn damage_gives_errors_and_stops_all_writing(target: &Target) -> Result<()> {
    let image = Image::partitioned(Table::Mbr, &[EXT4, EXT4, EXT4, EXT3], 12 * MIB)?;
    for index in 0..4 {
        image.debug(index, "mkdir folder")?;
        image.add_file(index, "earlier", "earlier")?;
        image.debug(index, "cd folder\nwrite /dev/null victim\nsif victim size 1")?;
    }
    image.overwrite(0, image.locate(0, "folder", 0)? + 100, b"not what was summed")?;
    image.debug(1, "sif folder/victim block[0] 0x1234")?;
    image.debug(2, "sif folder/victim links_count 0")?;
    image.debug(3, "sif folder/victim block[0] 0x7fffffff")?;
    step(target, &image, &["meet_damage", kernel(target), "4"]).map(drop)
}

fn a_power_cut_spares_what_was_synced_or_left_for_a_while(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 64 * MIB)?;
    for name in ["sync_and_power_off", "wait_and_power_off"] {
        until_power_off(&step_options(target, Some(&image), &[name])?)?;
    }
    step(target, &image, &["find_what_was_committed"])?;
    image.check()
}
