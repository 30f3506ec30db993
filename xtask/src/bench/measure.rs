//! One boot under `--icount`: runs `tests/bench` and turns its lines into costs.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::rows::Operation;
use crate::host;
use crate::image::{Image, Streams};
use crate::options::{Addition, Controller, Kernel, Machine, Options, SystemOptions};
use crate::run::{Io, Session};
use crate::tools::cc::{self, Linking};

const TIME_LIMIT: Duration = Duration::from_secs(900);
/// Linux's background work after boot would inflate early readings.
pub const LINUX_SETTLE_SECONDS: u32 = 10;
const RESTARTS: u32 = 8;
const AMONG_MANY: u32 = 400;
/// Enough for 10,000 processes on either kernel.
const CROWDED_RAM: u64 = 4 << 30;

/// Of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Cost {
    pub instructions: f64,
    /// Those of them that were not the programs' own.
    pub outside: Option<f64>,
    pub traps: Option<f64>,
    pub space_switches: Option<f64>,
    pub wall_nanoseconds: f64,
}

impl Cost {
    pub fn plain(instructions: f64, wall: Duration) -> Self {
        let wall_nanoseconds = wall.as_nanos() as f64;
        Self { instructions, outside: None, traps: None, space_switches: None, wall_nanoseconds }
    }

    /// What each of `count` operations adds to `base`, where both costs are totals.
    pub fn beyond(self, base: Self, count: f64) -> Self {
        let each = |total: f64, base: f64| (total - base).max(0.0) / count;
        let counted = |total: Option<f64>, base: Option<f64>| Some(each(total?, base?));
        Self {
            instructions: each(self.instructions, base.instructions),
            outside: counted(self.outside, base.outside),
            traps: counted(self.traps, base.traps),
            space_switches: counted(self.space_switches, base.space_switches),
            wall_nanoseconds: each(self.wall_nanoseconds, base.wall_nanoseconds),
        }
    }
}

/// The guest's lines, each with the host's time from QEMU's start to its arrival.
struct Transcript {
    started: Instant,
    partial: Vec<u8>,
    lines: Vec<(Duration, String)>,
}

impl Write for Transcript {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if byte == b'\n' {
                let line = String::from_utf8_lossy(&self.partial).into_owned();
                self.lines.push((self.started.elapsed(), line));
                self.partial.clear();
            } else {
                self.partial.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The seconds for which a kernel is left alone after boot.
pub fn settling(kernel: Kernel) -> u32 {
    if kernel == Kernel::Linux { LINUX_SETTLE_SECONDS } else { 0 }
}

/// Runs a command. Returns its status, and its lines with their times.
pub fn transcribe(options: &Options) -> Result<(u8, Vec<(Duration, String)>)> {
    let image = Image::build(options, Streams::OutputOnly)?;
    let mut stdout = Transcript { started: Instant::now(), partial: Vec::new(), lines: Vec::new() };
    let io = Io { stdin: Box::new(io::empty()), stdout: &mut stdout, stderr: &mut io::stderr() };
    let status = Session::start(&image)?.finish(io)?;
    Ok((status, stdout.lines))
}

/// The cost of each of `operations`, in order.
pub fn boot(kernel: Kernel, system: SystemOptions, operations: &[Operation]) -> Result<Vec<Cost>> {
    let sources = ["bench.c", "operations.c", "crowds.c"]
        .map(|c| host::workspace().join("tests/bench").join(c));
    let flags = ["-Wall", "-Wextra", "-Werror"];
    let program = cc::compile(system.board.arch(), &sources, Linking::Static, &flags)?;
    let mut command = vec!["/bench".to_owned(), settling(kernel).to_string()];
    for operation in operations {
        match operation {
            Operation::Crowded(name, size) => {
                command.extend([AMONG_MANY.to_string(), format!("{name}@{size}")])
            }
            Operation::Linux(name, count) => command.extend([count.to_string(), (*name).into()]),
            Operation::Restart => command.extend([RESTARTS.to_string(), "restart".into()]),
            Operation::Native(class, words, count) => {
                command.extend([count.to_string(), format!("/dev/bench-ic{class}:{words}")]);
            }
            _ => {}
        }
    }
    let mut options = Options {
        system,
        machine: Machine { kernel, icount: true, timeout: Some(TIME_LIMIT), ..Machine::default() },
        command: command.into_iter().map(Into::into).collect(),
        ..Options::default()
    };
    options.machine.smp = operations.iter().map(Operation::cores).max().unwrap_or(1);
    options.contents.add.push(Addition { host: program, guest: "/bench".into() });
    if matches!(operations[0], Operation::Crowded(..)) {
        options.machine.mem = CROWDED_RAM;
    }
    let folder = tempfile::tempdir()?;
    if operations.contains(&Operation::Restart) {
        let devices = &mut options.machine.devices;
        (devices.disk, devices.disk_size) = (Some(folder.path().join("disk")), Some(64 << 20));
        (devices.disk_controller, devices.no_mount) = (Some(Controller::Nvme), true);
    }

    let (status, lines) = transcribe(&options)?;
    if status != 0 {
        let finished = lines.len().saturating_sub(1) / 4;
        let unfinished = operations.iter().filter(|&it| *it != Operation::Boot).nth(finished);
        match unfinished.filter(|_| !lines.is_empty()) {
            Some(operation) => bail!("{kernel:?} ended with status {status} in {operation:?}"),
            None => bail!("{kernel:?} ended with status {status}"),
        }
    }
    costs(&lines, operations)
}

fn costs(lines: &[(Duration, String)], operations: &[Operation]) -> Result<Vec<Cost>> {
    let ((arrival, first), rest) = lines.split_first().context("the benchmark printed nothing")?;
    let mut loops = rest.chunks(2);
    let mut next_loop = || match loops.next() {
        Some([(begun, begin), (ended, end)]) if begin == "begin" => {
            total(end, "end", *ended - *begun)
        }
        other => bail!("the benchmark printed {other:?} in place of a measurement"),
    };
    let mut each_of = |count: u32| {
        let (empty, real) = (next_loop()?, next_loop()?);
        Ok(real.beyond(empty, count.into()))
    };
    let cost = |operation: &Operation| match *operation {
        Operation::Boot => total(first, "boot", *arrival),
        Operation::Linux(_, count) | Operation::Native(.., count) => each_of(count),
        Operation::Restart => each_of(RESTARTS),
        Operation::Crowded(..) => each_of(AMONG_MANY),
        _ => bail!("{operation:?} needs a boot of its own"),
    };
    operations.iter().map(cost).collect()
}

/// Reads `KEYWORD INSTRUCTIONS [TRAPS SWITCHES]`.
fn total(line: &str, keyword: &str, wall: Duration) -> Result<Cost> {
    let mut words = line.split(' ');
    ensure!(words.next() == Some(keyword), "the benchmark printed `{line}`, not `{keyword}`");
    let numbers = words.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    Ok(Cost {
        traps: numbers.get(1).copied(),
        space_switches: numbers.get(2).copied(),
        ..Cost::plain(*numbers.first().context("a measurement is empty")?, wall)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(lines: &[(u64, &str)]) -> Vec<(Duration, String)> {
        lines.iter().map(|&(nanos, line)| (Duration::from_nanos(nanos), line.into())).collect()
    }

    #[test]
    fn only_the_empty_loop_is_subtracted() {
        let lines = timed(&[
            (5, "boot 900"),
            (10, "begin"),
            (20, "end 20 3 1"),
            (30, "begin"),
            (540, "end 1020 23 1"),
        ]);
        let costs = costs(&lines, &[Operation::Linux("stat", 10), Operation::Boot]).unwrap();
        let (traps, space_switches) = (Some(2.0), Some(0.0));
        let expected =
            Cost { traps, space_switches, ..Cost::plain(100.0, Duration::from_nanos(50)) };
        assert_eq!(costs[0], expected);
        assert_eq!((costs[1].instructions, costs[1].traps), (900.0, None));
    }

    #[test]
    fn a_missing_measurement_is_an_error() {
        let lines = timed(&[(5, "boot 900"), (10, "begin"), (20, "end 20"), (30, "begin")]);
        assert!(costs(&lines, &[Operation::Linux("stat", 10)]).is_err());
    }
}
