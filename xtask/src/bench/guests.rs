//! One boot that repeats the two tables of the OKL4 microvisor's paper: on Linux as `vehicle`'s guest, or on the board.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::measure::{Cost, LINUX_SETTLE_SECONDS};
use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::options::{Addition, Kernel, Options, SystemOptions};
use crate::run;
use crate::system::{self, Layout};

const TIME_LIMIT: Duration = Duration::from_secs(1800);
/// Each row's name, and its words for `tests/bench/guest.sh`.
pub const ROWS: [(&str, &str); 18] = [
    ("null", "latency lat_syscall null"),
    ("read", "latency lat_syscall read"),
    ("write", "latency lat_syscall write"),
    ("stat", "latency lat_syscall stat /tmp/file"),
    ("fstat", "latency lat_syscall fstat /tmp/file"),
    ("open-close", "latency lat_syscall open /tmp/file"),
    ("select-10", "latency lat_select -n 10 file"),
    ("select-100", "latency lat_select -n 100 file"),
    ("signal-install", "latency lat_sig install"),
    ("signal-handler", "latency lat_sig catch"),
    ("protection-fault", "latency lat_sig prot /tmp/file"),
    ("pipe", "latency lat_pipe"),
    ("unix", "latency lat_unix"),
    ("fork", "latency lat_proc fork"),
    ("exec", "latency lat_proc exec"),
    ("shell", "latency lat_proc shell"),
    ("tcp", "stream TCP_STREAM"),
    ("udp", "stream UDP_STREAM"),
];

/// A guest's `traps` are its exits.
pub fn boot(
    kernel: Kernel,
    board: &SystemOptions,
    cores: usize,
    rows: &[&str],
) -> Result<Vec<Cost>> {
    let vehicle = SystemOptions {
        board: board.board,
        system: Some("vehicle".into()),
        ..SystemOptions::default()
    };
    let system = system::extend(
        "guest",
        &format!("[services.infotainment.machine]\ncores = {cores}"),
        &vehicle,
    )?;
    let memory =
        Layout::resolve(&system)?.console_machine().context("vehicle has no guest")?.memory;
    let mut options = Options { system, ..Options::default() };

    super::lmbench::install(&mut options.contents, Arch::Aarch64, "guest.sh", rows)?;
    let netperf = Tree::unpack(&Selection::new(Arch::Aarch64, ["netperf"]).alone().fetch()?)?;
    let files = ["usr/bin/netperf", "usr/bin/netserver"].map(|it| netperf.path().join(it));
    options.contents.add.extend(files.map(|host| Addition { host, guest: "/usr/bin".into() }));
    let place = if kernel == Kernel::Tessera { "guest" } else { "board" };
    let words =
        ["sh", "/usr/bin/guest.sh", place, &LINUX_SETTLE_SECONDS.to_string()].map(Into::into);
    options.command = words.into_iter().chain(rows.iter().map(Into::into)).collect();
    let machine = &mut options.machine;
    (machine.kernel, machine.icount, machine.smp, machine.timeout) =
        (kernel, true, cores, Some(TIME_LIMIT));
    machine.mem = if kernel == Kernel::Linux { memory } else { 2 * memory };

    let (started, outcome) = (Instant::now(), run::capture(&options, b"")?);
    let (stdout, stderr) =
        (String::from_utf8_lossy(&outcome.stdout), String::from_utf8_lossy(&outcome.stderr));
    let ending =
        format!("{kernel:?} ended with status {}, after `{stdout}`\n{stderr}", outcome.status);
    ensure!(outcome.status == 0 && stdout.lines().count() == rows.len(), ending);
    let cost = |line: &str| {
        let numbers: Vec<f64> = line.split(' ').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [instructions, exits, seconds] =
            numbers.try_into().ok().filter(|it: &[f64; 3]| it[0] > 0.0)?;
        let traps = (kernel == Kernel::Tessera).then_some(exits / (seconds * 1e9) * instructions);
        Some(Cost { traps, ..Cost::plain(instructions, started.elapsed()) })
    };
    stdout.lines().map(|line| cost(line).with_context(|| ending.clone())).collect()
}
