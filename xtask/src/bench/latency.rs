//! One boot that measures how late threads run while hogs use the core, memory and the disk.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::measure::{self, Cost};
use super::rows::Latency;
use crate::options::{Addition, Kernel, Medium, Options, SystemOptions};
use crate::tools::cc::{self, Linking};
use crate::{host, run};

const TIME_LIMIT: Duration = Duration::from_secs(600);
const HOGS: &str = "stress-ng --quiet --temp-path /data --cpu 2 --cpu-method int64 \
    --vm 1 --vm-bytes 32M --vm-method zero-one --hdd 1 --hdd-bytes 16M --hdd-opts fsync";

/// Each command prints one number.
fn command(latency: Latency) -> &'static str {
    match latency {
        Latency::Cyclictest => {
            "cyclictest --mlockall --priority=90 --interval=250 --loops=12000 --nsecs --quiet \
             --default-system | sed -n 's/.*Max: *//p'"
        }
        Latency::Frames => "/frames 120",
    }
}

pub fn boot(kernel: Kernel, system: SystemOptions, rows: &[Latency]) -> Result<Vec<Cost>> {
    let (folder, source) = (tempfile::tempdir()?, host::workspace().join("tests/bench/frames.c"));
    let host = cc::compile(system.board.arch(), &[source], Linking::Static, &["-Wall", "-Werror"])?;
    let settle = measure::settling(kernel);
    let commands: Vec<_> = rows.iter().map(|&row| command(row)).collect();
    // The hogs must all be running from before the first row until after the last.
    let script = format!(
        "sleep {settle}; {HOGS} & sleep 1; hogs=$(pidof stress-ng-cpu stress-ng-vm stress-ng-hdd stress-ng)
         {}; [ $(echo $hogs | wc -w) -ge 5 ] && kill -0 $hogs && kill -9 $hogs",
        commands.join("; ")
    );
    let mut options = Options {
        system,
        command: vec!["sh".into(), "-c".into(), script.into()],
        ..Options::default()
    };
    options.contents.add.push(Addition { host, guest: "/frames".into() });
    options.contents.packages.extend(["rt-tests", "stress-ng"].map(str::to_owned));
    let machine = &mut options.machine;
    (machine.kernel, machine.icount, machine.timeout) = (kernel, true, Some(TIME_LIMIT));
    machine.devices.root_in = Some(Medium::Ram);
    (machine.devices.disk, machine.devices.disk_size) =
        (Some(folder.path().join("disk")), Some(256 << 20));

    let started = Instant::now();
    let outcome = run::capture(&options, b"")?;
    let (stdout, stderr) =
        (String::from_utf8_lossy(&outcome.stdout), String::from_utf8_lossy(&outcome.stderr));
    let ending =
        format!("{kernel:?} ended with status {}, after `{stdout}`\n{stderr}", outcome.status);
    ensure!(outcome.status == 0 && stdout.lines().count() == rows.len(), ending);
    let wall = started.elapsed();
    let cost = |instructions| Cost::plain(instructions, wall);
    stdout
        .lines()
        .map(|line| line.trim().parse().map(cost).with_context(|| ending.clone()))
        .collect()
}
