//! Seeded fuzzing in the guest, of Linux calls, native calls and services' interfaces.
//! `docs/fuzzing.md` describes it.

mod coverage;
mod system;
mod transcript;

use std::env;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::transcript::{Count, Transcript};
use super::disk::image::{EXT4, Image, MIB};
use super::job::{Job, verdict};
use super::matrix::{Matrix, Target};
use crate::board::Board;
use crate::options::Addition;
use crate::system::Class;
use crate::tools::cc::{self, Linking};
use crate::{host, run};

/// The guest notices a hang itself, and prints a line after each round.
const SILENCE: Duration = Duration::from_secs(120);
const TIME_LIMIT: Duration = Duration::from_secs(3 * 3600);
/// What share of a case's calls its sample makes.
const SAMPLE: u64 = 100;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Linux,
    /// With a folder on ext4.
    LinuxOnDisk,
    Native(Class),
    /// The interfaces of the services on every program's path.
    Central(Class),
    /// All of the others.
    Peripheral(Class),
}

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    kind: Kind,
    board: Board,
    system: &'static str,
    calls: u64,
    /// Whether the bare command runs a sample of it.
    is_sampled: bool,
}

const fn case(
    name: &'static str,
    kind: Kind,
    board: Board,
    system: &'static str,
    calls: u64,
) -> Case {
    Case { name, kind, board, system, calls, is_sampled: false }
}

const fn sampled(case: Case) -> Case {
    Case { is_sampled: true, ..case }
}

const CASES: &[Case] = &[
    sampled(case("linux", Kind::Linux, Board::Pc, "phone", 1_000_000)),
    case("linux", Kind::Linux, Board::Virt, "strict", 500_000),
    case("disk", Kind::LinuxOnDisk, Board::Pc, "phone", 200_000),
    sampled(case("central-ic1", Kind::Central(Class::Ic1), Board::Pc, "phone", 1_000_000)),
    case("central-ic2", Kind::Central(Class::Ic2), Board::Virt, "strict", 300_000),
    case("peripheral-ic1", Kind::Peripheral(Class::Ic1), Board::Pc, "phone", 700_000),
    case("peripheral-ic2", Kind::Peripheral(Class::Ic2), Board::Virt, "strict", 300_000),
    case("native-ic1", Kind::Native(Class::Ic1), Board::Pc, "phone", 700_000),
    case("native-ic1", Kind::Native(Class::Ic1), Board::Virt, "phone", 1_500_000),
    sampled(case("native-ic2", Kind::Native(Class::Ic2), Board::Virt, "strict", 3_500_000)),
    case("native-ic2", Kind::Native(Class::Ic2), Board::Pc, "strict", 300_000),
];

/// The calls of the cases that have ended.
type Total = Mutex<Count>;

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let (whole, total) = (matrix.asks_for("fuzz"), Arc::new(Total::default()));
    let mut jobs = Vec::new();
    for &case in CASES.iter().filter(|case| whole || case.is_sampled) {
        for target in matrix.adjust([Target::tessera(case.board, case.system)]) {
            if target.is_linux() && case.kind != Kind::Linux {
                continue;
            }
            let (own, total) = (target.clone(), total.clone());
            jobs.push(Job::new(
                format!("fuzz/{}", case.name),
                Some(&target),
                vec!["survives".into()],
                move |_| Ok(vec![verdict(fuzz(case, &own, whole, &total))]),
            ));
        }
    }
    Ok(jobs)
}

fn setting(name: &str, usual: u64) -> Result<u64> {
    env::var(name)
        .map_or(Ok(usual), |text| text.parse())
        .with_context(|| format!("{name} is not a number"))
}

fn fuzz(case: Case, target: &Target, whole: bool, total: &Total) -> Result<()> {
    let seed = setting("FUZZ_SEED", 1)?;
    let calls = setting("FUZZ_CALLS", if whole { case.calls } else { case.calls / SAMPLE })?;
    let outcome = boot(case, target, seed, calls).and_then(|transcript| {
        let count = transcript.total();
        let mut total = total.lock().expect("nothing panics with the lock");
        *total += count;
        println!("fuzz/{} {target}: {count}; {} calls so far", case.name, total.made);
        drop(total);
        ensure!(count.made >= calls, "it made fewer than {calls} calls");
        transcript.check_for_leaks()?;
        // A sample is too short to reach every call.
        if calls >= case.calls { coverage::check(case.kind, target, &transcript) } else { Ok(()) }
    });
    outcome.with_context(|| format!("with FUZZ_SEED={seed} FUZZ_CALLS={calls}"))
}

fn boot(case: Case, target: &Target, seed: u64, calls: u64) -> Result<Transcript> {
    let sources = super::files_in(&host::workspace().join("tests/fuzz"), "c")?;
    let flags = ["-std=gnu2x", "-Wall", "-Wextra", "-Werror"];
    let host = cc::compile(target.board.arch(), &sources, Linking::Static, &flags)?;
    let mut options = system::with_fuzzer(case.kind, target)?.options()?;
    options.contents.add.push(Addition { host, guest: "/fuzzer".into() });
    (options.machine.silence, options.machine.timeout) = (Some(SILENCE), Some(TIME_LIMIT));

    let kind = match case.kind {
        Kind::Linux | Kind::LinuxOnDisk => "linux",
        Kind::Native(_) => "native",
        Kind::Central(_) | Kind::Peripheral(_) => "services",
    };
    // Each case draws on its own part of the sequence.
    let stream = crate::cache::key([format!("{seed} {} {}", case.name, target.board)]);
    let stream = u64::from_str_radix(&stream[..12], 16)?;
    options.command = ["/fuzzer", "--guest", kind, &stream.to_string(), &calls.to_string()]
        .map(Into::into)
        .into();
    let disk =
        (case.kind == Kind::LinuxOnDisk).then(|| Image::whole(EXT4, 64 * MIB)).transpose()?;
    if let Some(disk) = &disk {
        options.machine.devices.disk = Some(disk.path().into());
        options.machine.devices.no_mount = true;
        options.command.push("/dev/vda".into());
    }
    let outcome = run::capture(&options, b"")?;
    let log =
        crate::cargo::output_folder()?.join(format!("fuzz-{}-{}.log", case.name, target.board));
    std::fs::write(&log, [&outcome.stdout[..], &outcome.stderr].concat())?;
    let transcript =
        Transcript::read(&outcome).with_context(|| format!("see {}", log.display()))?;
    disk.map_or(Ok(()), |disk| disk.check()).map(|()| transcript)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cases_make_ten_million_calls() {
        assert!(CASES.iter().map(|case| case.calls).sum::<u64>() >= 10_000_000);
    }
}
