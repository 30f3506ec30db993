//! Virtual machines: Linux guests and cells, their channels, their faults, and the dashboard beside them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::devices::conversation;
use super::job::{Case, Job, cases};
use super::matrix::{Matrix, TIME_LIMIT, Target};
use super::network::guest;
use super::{apps, invoke, isolation};
use crate::board::Board;
use crate::host;
use crate::options::{Addition, Controller, Network, Options};
use crate::run::{self, Monitor, Outcome};
use crate::tools::cc::{self, Linking};

/// In instructions, which under `--icount` are nanoseconds.
const FIRST_FRAME: u64 = 100_000_000;
const MESSAGE: u64 = 20_000;

const USUAL: &[Case] =
    cases![pc_is_refused, linux_has_two_vcpus_a_disk_and_a_link, guests_talk_to_each_other];
const LONGER: &[Case] = cases![
    a_guest_that_offends_ends_alone,
    a_monitor_that_is_killed_ends_alone,
    the_dashboard_misses_no_deadline,
    a_guest_drives_a_pci_function,
];
const ON_THE_PI: &[Case] = cases![
    linux_has_a_shell_and_the_dashboard_draws,
    guests_talk_to_each_other,
    the_dashboard_misses_no_deadline,
];

pub fn folder() -> PathBuf {
    host::workspace().join("tests/machines")
}

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let (whole, mut jobs) = (matrix.asks_for("machines"), Vec::new());
    for target in matrix.of_system("vehicle", &[Board::Virt, Board::Pi4]) {
        if target.board == Board::Virt {
            jobs.push(Job::from_table("machines/guests", &target, USUAL));
        }
        if whole {
            let table = if target.board == Board::Virt { LONGER } else { ON_THE_PI };
            jobs.push(Job::from_table("machines/more", &target, table));
            jobs.push(isolation::plan_beside_a_guest(&with_watchers(&target, &["watcher"])?));
        }
    }
    Ok(jobs)
}

/// `phone` on the same board, with cells that use their watchpoints.
fn with_watchers(target: &Target, names: &[&str]) -> Result<Target> {
    let cell = json!(folder().join("watcher.c"));
    let table = |name| format!("[services.{name}.machine]\nmemory = \"2M\"\ncell = {cell}\n");
    Target::tessera(target.board, "phone")
        .with_services(&String::from_iter(names.iter().map(table)))
}

/// The command is that function of `cases.sh`.
fn options(target: &Target, case: &str) -> Result<Options> {
    let mut options = target.options()?;
    options
        .contents
        .add
        .push(Addition { host: folder().join("cases.sh"), guest: "/cases.sh".into() });
    options.command =
        ["sh", "/cases.sh"].into_iter().chain(case.split(' ')).map(Into::into).collect();
    Ok(options)
}

/// Likewise, beside the other guests of `tests/systems/machines.toml`.
fn with_others(target: &Target, case: &str) -> Result<Options> {
    let mut options = options(target, case)?;
    options.system.system =
        Some(host::workspace().join("tests/systems/machines.toml").display().to_string());
    Ok(options)
}

fn pass(options: &Options) -> Result<Outcome> {
    let outcome = run::capture(options, b"")?;
    apps::check(&outcome).map(|()| outcome)
}

/// The services that have faulted, in order.
fn faulted(outcome: &Outcome) -> Vec<String> {
    let name = |line: &str| {
        Some(line.strip_prefix("tessera: service ")?.split_once(" faulted")?.0.to_owned())
    };
    String::from_utf8_lossy(&outcome.stderr).lines().filter_map(name).collect()
}

fn pc_is_refused(_: &Target) -> Result<()> {
    let outcome = invoke::run(&Target::tessera(Board::Pc, "vehicle"), &[], &["true"])?;
    outcome.gives(125, "")?.says(&["vehicle.toml:", "needs Arm's virtualization"])
}

/// Has Tessera itself read what the guest has left on the disk.
fn check_disk(disk: PathBuf) -> Result<Vec<u8>> {
    let mut options = Target::tessera(Board::Virt, "phone").options()?;
    options.machine.devices.disk = Some(disk);
    let script =
        "[ \"$(md5sum </data/random)\" = \"$(cat /data/sum)\" ] && head -c 50000 /data/random";
    options.command = ["sh", "-c", script].map(Into::into).into();
    let outcome = run::capture(&options, b"")?;
    outcome.gives(0, &outcome.stdout)?;
    Ok(outcome.stdout)
}

fn linux_has_two_vcpus_a_disk_and_a_link(target: &Target) -> Result<()> {
    let (mut options, folder, mut page) =
        (options(target, "devices serve")?, tempfile::tempdir()?, Vec::new());
    let disk = folder.path().join("disk.img");
    (options.machine.devices.disk, options.machine.devices.network) =
        (Some(disk.clone()), Some(Network::Restricted));
    guest::serve(options, 80, |port| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(TIME_LIMIT))?;
        stream.write_all(b"GET /random HTTP/1.0\r\n\r\n")?;
        Ok(stream.read_to_end(&mut page).map(drop)?)
    })?;
    let body = page.len().checked_sub(3_000_000).context("the page is short")?;
    ensure!(page[body..].starts_with(&check_disk(disk)?), "the page is not the file");
    Ok(())
}

fn guests_talk_to_each_other(target: &Target) -> Result<()> {
    let outcome = pass(&with_others(target, "talk")?)?;
    ensure!(faulted(&outcome) == ["echo"], "{:?} have faulted", faulted(&outcome));
    outcome.says(&["echo: the guest reached outside its memory, to 0x3ffffff8"])
}

fn a_guest_that_offends_ends_alone(target: &Target) -> Result<()> {
    let outcome = pass(&with_others(target, "offend")?)?;
    ensure!(faulted(&outcome) == ["rogue"; 2], "{:?} have faulted", faulted(&outcome));
    outcome.says(&[
        "rogue: the guest reached outside its memory, to 0x30000000",
        "rogue: the guest posted a malformed",
    ])
}

fn a_monitor_that_is_killed_ends_alone(target: &Target) -> Result<()> {
    let script = "cd /sys/services; for turn in 2 3 4; do sleep 0.5; echo 1 >one/kill
        until [ $(cat one/starts) = $turn ]; do sleep 0.1; done; done; echo back >&2; sleep 2; cat one/state other/state other/starts";
    let outcome =
        invoke::run(&with_watchers(target, &["one", "other"])?, &[], &["sh", "-c", script])?;
    let messages = String::from_utf8_lossy(&outcome.gives(0, "running\nrunning\n1\n")?.stderr);
    let later = messages.rsplit_once("was killed").context("nothing was killed")?.1;
    ensure!(
        later.contains("one: its watchpoints fire") && later.contains("other: its"),
        "{messages}"
    );
    Ok(())
}

fn the_dashboard_misses_no_deadline(target: &Target) -> Result<()> {
    let mut options = with_others(&target.on_one_core(), "abuse")?;
    let stamp = cc::compile(
        target.board.arch(),
        &[folder().join("stamp.c")],
        Linking::Static,
        &["-Wall", "-Werror"],
    )?;
    options.contents.add.push(Addition { host: stamp, guest: "/stamp".into() });
    (options.machine.icount, options.machine.timeout) = (true, Some(2 * TIME_LIMIT));
    let outcome = pass(&options)?;
    outcome.says(&["rogue: [", "Kernel panic", "rogue: the guest has reset its machine"])?;

    let parse = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        BTreeMap::from_iter(
            words
                .chunks_exact(2)
                .filter_map(|it| Some((it[0].to_owned(), it[1].parse::<u64>().ok()?))),
        )
    };
    let stdout = String::from_utf8_lossy(&outcome.stdout);
    let statuses = Vec::from_iter(stdout.lines().filter(|it| it.starts_with("speed")).map(parse));
    let mut latencies = Vec::from_iter(statuses.iter().take(20).map(|it| it["latency"]));
    latencies.sort_unstable();
    let (last, message) = (statuses.get(20).context("a status is missing")?, latencies[10]);
    println!(
        "the dashboard on {}: {last:?}; a message takes {message} at the median, {} at worst",
        target.board, latencies[19]
    );
    ensure!(last["speed"] == 200 && last["frames"] > 400 && last["missed"] == 0, "it has {last:?}");
    ensure!(
        last["first"] <= FIRST_FRAME && (1..=MESSAGE).contains(&message),
        "it has {last:?}, and a message takes {message}"
    );
    Ok(())
}

fn a_guest_drives_a_pci_function(target: &Target) -> Result<()> {
    let tables = "[services.infotainment]\ndevices = [\"pci:1b36:0010\"]\n[services.infotainment.machine]\nmemory = \"192M\"";
    let (mut options, folder) =
        (options(&target.with_services(tables)?, "passed_through")?, tempfile::tempdir()?);
    let devices = &mut options.machine.devices;
    (devices.disk, devices.disk_controller) =
        (Some(folder.path().join("disk.img")), Some(Controller::Nvme));
    let outcome = pass(&options)?;
    ensure!(outcome.stderr.is_empty(), "{}", String::from_utf8_lossy(&outcome.stderr));
    check_disk(folder.path().join("disk.img")).map(drop)
}

/// Waits until the display's first row has a green bar of that length.
fn look(monitor: &mut Monitor, speed: &str) -> Result<()> {
    let (file, started, speed) =
        (tempfile::NamedTempFile::new()?, Instant::now(), speed.parse::<usize>()?);
    let row = Vec::from_iter((0..256).flat_map(|x| [0, if x < speed { 0xf8 } else { 0 }, 0]));
    loop {
        monitor.execute("screendump", json!({"filename": file.path()}))?;
        let dump = fs::read(&file)?;
        let pixels = dump.splitn(4, |&byte| byte == b'\n').last().unwrap_or_default();
        if pixels.iter().take(row.len()).map(|colour| colour & 0xf8).eq(row.iter().copied()) {
            return Ok(());
        }
        ensure!(started.elapsed() < Duration::from_secs(30), "the display does not show {speed}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn linux_has_a_shell_and_the_dashboard_draws(target: &Target) -> Result<()> {
    let typed = b"for speed in 200 31; do echo speed $speed | channel 1; done; nproc; exit 7\n";
    run::capture(&target.options()?, typed)?.gives(7, "2\n")?;
    let mut options = target.options()?;
    let script =
        "for speed in 200 31; do echo speed $speed | channel 1; echo $speed; read -r _; done";
    options.command = ["sh", "-c", script].map(Into::into).into();
    conversation::hold(options, 2, look)
}
