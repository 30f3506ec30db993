//! Classes of service, energy and cores: the C cases in `tests/scheduling`, and many cores.

use std::path::PathBuf;

use anyhow::Result;

use super::job::{Job, cases};
use super::matrix::{Matrix, Target};
use super::{abi, invoke, shell};
use crate::board::Board;
use crate::host;

const CLOCK: &str = r#"
[services.clock]
class = "ic2"
package = "tessera-test-services"
serves = ["core-clock"]
"#;

fn sources() -> Result<Vec<PathBuf>> {
    super::files_in(&host::workspace().join("tests/scheduling"), "c")
}

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let whole = matrix.asks_for("scheduling");
    let boards: &[_] = if whole { &[Board::Virt, Board::Pc] } else { &[Board::Virt] };
    let mut jobs = Vec::new();
    for target in matrix.on_boards(boards).iter().filter(|it| !it.is_linux()) {
        jobs.push(job("classes", target, true)?);
        jobs.push(job("interrupts", target, true)?);
        if target.board != Board::Pi4 {
            let modelled = target.with_overlay("big-little")?.with_services(CLOCK)?;
            jobs.push(job("energy", &modelled, true)?);
        }
        // It needs a build of its own.
        if whole {
            jobs.push(job("locks", &target.with_features("lock-counters"), false)?);
        }
    }
    for target in matrix.on_boards(&[Board::Virt, Board::Pc]) {
        if target.board != Board::Pi4 && !target.is_linux() {
            jobs.push(Job::from_table("scheduling/cores", &target.on_cores(16), cases![all_run]));
            jobs.extend(whole.then(|| shell::job(&shell::ASH, &target.on_cores(16))).transpose()?);
        }
    }
    for target in matrix.on_boards(&[Board::Pi4]) {
        if target.board == Board::Pi4 && !target.is_linux() {
            jobs.push(Job::from_table(
                "scheduling/mailbox",
                &target,
                cases![the_firmware_is_asked],
            ));
        }
    }
    Ok(jobs)
}

/// The cases of one file.
fn job(subject: &'static str, target: &Target, icount: bool) -> Result<Job> {
    let (prefix, own) = (format!("{subject}/"), target.clone());
    let names = abi::names_in(&sources()?)?;
    let names =
        names.iter().filter_map(|name| name.strip_prefix(&prefix)).map(str::to_owned).collect();
    Ok(Job::new(format!("scheduling/{subject}"), Some(target), names, move |cases| {
        let mut options = own.options()?;
        options.machine.icount = icount;
        let cases: Vec<_> = cases.iter().map(|case| format!("{prefix}{case}")).collect();
        abi::run_cases(options, abi::with_harness(own.board.arch(), sources()?)?, &cases)
    }))
}

/// Each core runs a pipeline that maps, forks and uses files, all at once.
fn all_run(target: &Target) -> Result<()> {
    let script = r#"for core in $(seq 0 $(($(nproc) - 1))); do
            taskset -c $core sh -c 'seq 500 | sort -rn | head -1; cut -d" " -f39 /proc/self/stat' >/tmp/$core &
        done; wait
        for core in $(seq 0 15); do echo $(cat /tmp/$core); done"#;
    let expected: String = (0..16).map(|core| format!("500 {core}\n")).collect();
    invoke::run(target, &[], &["sh", "-c", script])?.gives(0, expected).map(drop)
}

/// QEMU's firmware answers, and keeps the cores at 700 MHz.
fn the_firmware_is_asked(target: &Target) -> Result<()> {
    let show = "cd /sys/devices/system/cpu/cpu3/cpufreq; cat scaling_cur_freq cpuinfo_cur_freq";
    invoke::run(target, &[], &["sh", "-c", show])?.gives(0, "700000\n700000\n")?;
    let model = "[[power.clusters]]\ncores = [0, 1, 2, 3]\ncapacity = 1\n\
        points = [{ megahertz = 600, milliwatts = 100 }, { megahertz = 1500, milliwatts = 900 }]";
    let script = format!(
        "for it in performance powersave; do
            echo $it >/sys/devices/system/cpu/cpufreq/policy0/scaling_governor && {show}
        done"
    );
    let outcome = invoke::run(&target.with_services(model)?, &[], &["sh", "-c", &script])?;
    outcome.gives(0, "1500000\n700000\n600000\n700000\n").map(drop)
}
