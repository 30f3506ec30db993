//! A wrong call gives 125, prints nothing on standard output and names what is wrong.

use std::fs;

use anyhow::Result;

use super::disk;
use crate::cli::FAILED;
use crate::run::Outcome;
use crate::test::invoke::{finish, xtask};
use crate::test::job::{Case, cases};
use crate::test::matrix::{TIME_LIMIT, Target};

pub const CASES: &[Case] = cases![
    unknown_board,
    unknown_system,
    unknown_feature,
    unknown_package,
    unknown_service,
    conflicting_features,
    option_that_the_board_lacks,
    missing_host_files,
    disk_that_cannot_be_used,
    forward_that_cannot_be_made,
    system_file_with_a_typo,
    system_file_with_a_missing_dependency,
    system_file_with_too_many_ic1_domains,
    unknown_suite,
    filter_that_matches_nothing,
];

pub const BOOTED: [&str; 3] = ["--", "echo", "booted"];

fn run_exactly(arguments: &[&str]) -> Result<Outcome> {
    finish(xtask().args(["run", &format!("--timeout={}", TIME_LIMIT.as_secs())]).args(arguments))
}

fn run_with(options: &[&str]) -> Result<Outcome> {
    run_exactly(&[options, &BOOTED].concat())
}

/// Runs the system that `text` describes, as `my.toml`.
pub fn run_system(target: &Target, text: &str, rest: &[&str]) -> Result<Outcome> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("my.toml");
    fs::write(&file, text)?;
    let system = [&*format!("--board={}", target.board), &format!("--system={}", file.display())];
    run_exactly(&[&system, rest].concat())
}

fn refused(target: &Target, option: &str, parts: &[&str]) -> Result<()> {
    run_with(&[&format!("--board={}", target.board), option])?.gives(FAILED, "")?.says(parts)
}

/// The first line of `rest` is line 3.
fn refused_system(target: &Target, rest: &str, parts: &[&str]) -> Result<()> {
    let text = format!("format = 1\nextends = \"phone\"\n{rest}");
    run_system(target, &text, &BOOTED)?.gives(FAILED, "")?.says(parts)
}

fn unknown_board(_: &Target) -> Result<()> {
    run_with(&["--board=toaster"])?.gives(FAILED, "")?.says(&["toaster", "pi4", "virt", "pc"])
}

fn unknown_system(target: &Target) -> Result<()> {
    refused(target, "--system=phon", &["`phon`", "`phone`"])
}

fn unknown_feature(target: &Target) -> Result<()> {
    refused(target, "--features=warp-drive", &["unknown feature", "warp-drive"])
}

fn unknown_package(target: &Target) -> Result<()> {
    refused(target, "--packages=no-such-package", &["no-such-package"])
}

fn unknown_service(target: &Target) -> Result<()> {
    refused(target, "--place=nobody=ic1", &["nobody"])
}

fn conflicting_features(target: &Target) -> Result<()> {
    refused(target, "--without=coalesce-fs-mm", &["shared-page-cache", "coalesce-fs-mm"])
}

fn option_that_the_board_lacks(_: &Target) -> Result<()> {
    run_with(&["--board=pi4", "--smp=5"])?.gives(FAILED, "")?.says(&["--smp", "pi4"])
}

fn missing_host_files(target: &Target) -> Result<()> {
    refused(target, "--add=/no/such/file:/file", &["/no/such/file"])?;
    refused(target, "--rootfs=/no/such/root", &["/no/such/root"])
}

fn disk_that_cannot_be_used(target: &Target) -> Result<()> {
    let (folder, empty) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    refused(target, &disk(folder.path()), &["--disk", "not a regular file"])?;
    refused(target, &disk(empty.path()), &["--disk", "empty"])?;
    refused(target, &disk(&folder.path().join("no/disk")), &["no/disk", "cannot make"])?;
    refused(target, "--disk-size=1G", &["--disk "])
}

fn forward_that_cannot_be_made(target: &Target) -> Result<()> {
    let (_taken, port) = super::links::listener()?;
    let option = format!("--forward={port}:80");
    refused(target, &option, &[&format!("127.0.0.1:{port}"), "in use"])?;
    refused(target, "--forward=80", &["HOST:GUEST"])?;
    for (other, why) in [
        ("--board=pi4", "drives the usb adapter of pi4"),
        ("--adapter=igb", "`pci:8086:10c9`"),
        ("--network=none", "none"),
        (&option, "twice"),
    ] {
        run_with(&[&option, other])?.gives(FAILED, "")?.says(&["--forward", why])?;
    }
    Ok(())
}

fn system_file_with_a_typo(target: &Target) -> Result<()> {
    refused_system(target, "[services.fs]\nclas = \"ic1\"", &["my.toml:4", "`clas`"])
}

fn system_file_with_a_missing_dependency(target: &Target) -> Result<()> {
    refused_system(target, "[services.fs]\nuses = [\"telepathy\"]", &["my.toml:4", "telepathy"])
}

fn system_file_with_too_many_ic1_domains(target: &Target) -> Result<()> {
    let service = |n| format!("[services.extra{n}]\nclass = \"ic1\"\nimage = \"tty\"\n");
    let services: String = (0..6).map(service).collect();
    refused_system(target, &services, &["my.toml:", "too many IC1 domains"])
}

fn unknown_suite(_: &Target) -> Result<()> {
    let outcome = finish(xtask().args(["test", "--list", "--suite=nonsense"]))?;
    outcome.gives(FAILED, "")?.says(&["nonsense"])
}

fn filter_that_matches_nothing(_: &Target) -> Result<()> {
    let outcome = finish(xtask().args(["test", "--list", "abi/nonsense"]))?;
    outcome.gives(FAILED, "")?.says(&["no test matches"])
}
