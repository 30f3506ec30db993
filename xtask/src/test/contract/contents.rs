//! What goes into the guest's root: `--add` and `--rootfs`.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::add;
use crate::test::abi;
use crate::test::invoke::run;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::tools::cc::Linking;

pub const CASES: &[Case] = cases![
    add_brings_files_and_folders_with_their_modes,
    rootfs_may_be_a_folder_which_stays_as_it_was,
    rootfs_may_be_a_tar,
    rootfs_may_be_a_gzipped_tar,
];

fn add_brings_files_and_folders_with_their_modes(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (script, note) = (folder.path().join("script"), folder.path().join("inner/a note"));
    fs::create_dir(folder.path().join("inner"))?;
    fs::write(&note, "noted\n")?;
    fs::write(&script, "#!/bin/sh\ncd /opt/new\nstat -c %a script inner/*\ncat link /alone\n")?;
    fs::set_permissions(&script, Permissions::from_mode(0o750))?;
    fs::set_permissions(&note, Permissions::from_mode(0o604))?;
    symlink("inner/a note", folder.path().join("link"))?;
    let options = [&*add(folder.path(), "/opt/new"), &add(&note, "/alone")];
    run(target, &options, &["/opt/new/script"])?.gives(0, "750\n604\nnoted\nnoted\n").map(drop)
}

/// A root with one static program, and no shell.
fn small_root(target: &Target) -> Result<TempDir> {
    let root = tempfile::tempdir()?;
    fs::create_dir(root.path().join("bin"))?;
    fs::copy(abi::program(target.board.arch(), Linking::Static)?, root.path().join("bin/abi"))?;
    Ok(root)
}

/// The program is found through PATH, and writes a file in `/`.
fn boot(target: &Target, root: &Path) -> Result<()> {
    let option = format!("--rootfs={}", root.display());
    run(target, &[&option], &["abi", "--program", "record_arguments"])?.gives(0, "").map(drop)
}

fn rootfs_may_be_a_folder_which_stays_as_it_was(target: &Target) -> Result<()> {
    let root = small_root(target)?;
    boot(target, root.path())?;
    ensure!(fs::read_dir(&root)?.count() == 1, "the run has added to the folder");
    let option = format!("--rootfs={}", root.path().display());
    run(target, &[&option], &["sh"])?.gives(127, "").map(drop)
}

fn archive<W: Write>(target: &Target, out: W) -> Result<W> {
    let mut tar = tar::Builder::new(out);
    tar.append_dir_all(".", small_root(target)?)?;
    Ok(tar.into_inner()?)
}

fn rootfs_may_be_a_tar(target: &Target) -> Result<()> {
    let file = tempfile::NamedTempFile::with_suffix(".tar")?;
    archive(target, File::create(&file)?)?;
    boot(target, file.path())
}

fn rootfs_may_be_a_gzipped_tar(target: &Target) -> Result<()> {
    let file = tempfile::NamedTempFile::with_suffix(".tar.gz")?;
    archive(target, GzEncoder::new(File::create(&file)?, Compression::fast()))?.finish()?;
    boot(target, file.path())
}
