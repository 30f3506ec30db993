//! `--disk` and `--disk-size`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use super::background::Background;
use super::{disk, sh};
use crate::cli::FAILED;
use crate::host;
use crate::test::disk::image::{EXT4, Image, MIB};
use crate::test::disk::partitions::Table;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::tools::e2fs;

/// The bare command runs only the first.
pub const CASES: &[Case] = cases![
    a_missing_disk_is_made_sparse_and_keeps_files,
    a_disk_keeps_its_size_whatever_is_asked,
    the_first_ext_partition_is_mounted,
    a_disk_with_no_file_system_is_refused_and_unchanged,
    a_read_only_mount_is_said,
    a_disk_is_refused_while_another_run_has_it,
    a_disk_is_clean_under_other_mounts_and_open_files,
    a_disk_is_clean_after_ctrl_c,
    a_disk_is_clean_after_the_reader_goes,
];

fn a_missing_disk_is_made_sparse_and_keeps_files(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    // Each of these means something to QEMU.
    let path = folder.path().join("a:b,c=\"d\".img");
    let options = [&*disk(&path), "--disk-size=300M"];
    sh(target, &options, "echo kept >/data/note")?.gives(0, "")?;
    let about = fs::metadata(&path)?;
    ensure!(about.len() == 300 * MIB && about.blocks() * 512 < 8 * MIB, "it is {about:?}");
    ensure!(fs::read_dir(&folder)?.count() == 1, "something is left beside it");
    host::output(e2fs::command("e2fsck")?.arg("-fn").arg(&path))?;
    sh(target, &options, "cat /data/note")?.gives(0, "kept\n").map(drop)
}

/// Checks that the volume `index` is clean, and has the file that the test wrote.
pub fn holds_the_note(image: &Image, index: usize) -> Result<()> {
    image.check()?;
    let note = image.debug(index, "cat /note")?;
    ensure!(note == "kept", "the note reads {note:?}");
    Ok(())
}

fn a_disk_keeps_its_size_whatever_is_asked(target: &Target) -> Result<()> {
    let (image, size) = (Image::whole(EXT4, 24 * MIB)?, 24 * MIB + 100);
    File::options().write(true).open(image.path())?.set_len(size)?;
    sh(target, &[&disk(image.path()), "--disk-size=1G"], "echo kept >/data/note")?.gives(0, "")?;
    ensure!(fs::metadata(image.path())?.len() == size, "its size has changed");
    holds_the_note(&image, 0)
}

/// A disk of three partitions, of which the first holds no file system.
pub fn partitioned(table: Table) -> Result<Image> {
    let mut image = Image::partitioned(table, &[EXT4; 3], 16 * MIB)?;
    image.wipe_first()?;
    Ok(image)
}

fn the_first_ext_partition_is_mounted(target: &Target) -> Result<()> {
    for table in [Table::Mbr, Table::Gpt] {
        let image = partitioned(table)?;
        sh(target, &[&disk(image.path())], "echo kept >/data/note")?.gives(0, "")?;
        holds_the_note(&image, 0)?;
    }
    Ok(())
}

fn a_disk_with_no_file_system_is_refused_and_unchanged(target: &Target) -> Result<()> {
    let (file, contents) = (tempfile::NamedTempFile::new()?, b"precious".repeat(1000));
    fs::write(&file, &contents)?;
    let outcome = sh(target, &[&disk(file.path())], "echo ran")?;
    outcome.gives(FAILED, "")?.says(&["ext file system"])?;
    ensure!(fs::read(file)? == contents, "the file has changed");
    Ok(())
}

fn a_read_only_mount_is_said(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 16 * MIB)?;
    image.add_file(0, "/note", "kept\n")?;
    image.debug(0, "feature FEATURE_R30")?;
    let before = image.hash()?;
    let outcome = sh(target, &[&disk(image.path())], "cat /data/note; ! touch /data/new")?;
    outcome.gives(0, "kept\n")?.says(&["/data is read-only"])?;
    ensure!(image.hash()? == before, "the image has changed");
    Ok(())
}

fn a_disk_is_refused_while_another_run_has_it(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 16 * MIB)?;
    let option = disk(image.path());
    let _first = Background::start(target, &[&option], "echo ready; sleep 1000")?;
    sh(target, &[&option], "echo ran")?.gives(FAILED, "")?.says(&["--disk", "in use"])
}

fn a_disk_is_clean_under_other_mounts_and_open_files(target: &Target) -> Result<()> {
    let image = Image::whole(EXT4, 16 * MIB)?;
    let script =
        "set -e; cd /data; mkdir inner; mount -t tmpfs none inner; mount -o bind /data /mnt
        exec 3>note 4>gone; rm gone; echo kept >&3; sleep 1000 &";
    sh(target, &[&disk(image.path())], script)?.gives(0, "")?;
    holds_the_note(&image, 0)
}

/// Ends, by `end`, a run that has written a file and goes on printing.
fn ended_early(target: &Target, end: fn(&mut Background) -> Result<()>, status: u8) -> Result<()> {
    let image = Image::whole(EXT4, 16 * MIB)?;
    let script = "echo kept >/data/note; echo ready; while sleep 0.2; do echo more; done";
    let mut run = Background::start(target, &[&disk(image.path())], script)?;
    end(&mut run)?;
    let actual = run.wait()?;
    ensure!(actual == status, "status {actual}, not {status}");
    holds_the_note(&image, 0)
}

fn a_disk_is_clean_after_ctrl_c(target: &Target) -> Result<()> {
    ended_early(target, |run| run.interrupt(), 128 + 2)
}

fn a_disk_is_clean_after_the_reader_goes(target: &Target) -> Result<()> {
    let stop_reading = |run: &mut Background| {
        run.stop_reading();
        Ok(())
    };
    ended_early(target, stop_reading, 128 + 13)
}
