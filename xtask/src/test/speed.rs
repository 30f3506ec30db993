//! Hot paths keep their counts of instructions, and `profile` finds where those go.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::job::{Case, Job, cases};
use super::matrix::{Matrix, TIME_LIMIT, Target};
use super::{invoke, roster};
use crate::bench;
use crate::board::Board;

const EXPECTED: &str = "bench/hot-paths.txt";
/// A path may not grow by more. Nor may it shrink by twice that, or it could later grow unnoticed.
const TOLERANCE: f64 = 0.05;

const HOT_PATHS: &[Case] = cases![no_hot_path_has_grown];
const PROFILE: &[Case] = cases![a_profile_has_every_layer_and_counts_calls];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for target in matrix.on_boards(&[Board::Virt]).into_iter().filter(|it| !it.is_linux()) {
        let usual = Target::tessera(Board::Virt, "phone");
        if target.system_arguments() == usual.system_arguments() {
            jobs.push(Job::from_table("speed/counts", &target, HOT_PATHS));
        }
        jobs.push(Job::from_table("speed/profile", &target, PROFILE));
    }
    Ok(jobs)
}

fn no_hot_path_has_grown(target: &Target) -> Result<()> {
    let parse = |line: String| {
        let mut words = line.leak().split(' ');
        Some(((words.next()?, words.next()?.parse().ok()?), words.next()?.parse::<f64>().ok()?))
    };
    let lines = roster::lines(EXPECTED)?.into_iter().map(parse).collect::<Option<Vec<_>>>();
    let (paths, expected): (Vec<_>, Vec<_>) =
        lines.context("a line is not NAME COUNT INSTRUCTIONS")?.into_iter().unzip();
    let (mut report, mut has_moved) = (String::new(), false);
    for (((name, count), expected), measured) in
        paths.iter().zip(expected).zip(bench::hot_paths(target.options()?.system, &paths)?)
    {
        let change = measured / expected - 1.0;
        has_moved |= !(-2.0 * TOLERANCE..=TOLERANCE).contains(&change);
        report += &format!("{name} {count} {measured:.0} # {:+.1}%\n", 100.0 * change);
    }
    ensure!(
        !has_moved,
        "these differ from tests/{EXPECTED}, which is for a build with LTO:\n{report}"
    );
    Ok(())
}

fn a_profile_has_every_layer_and_counts_calls(target: &Target) -> Result<()> {
    const BLOCKS: u64 = 5000;
    let (folder, mut profile) = (tempfile::tempdir()?, invoke::xtask());
    let graph = folder.path().join("graph.svg");
    profile.arg("profile").args(target.system_arguments()).arg("--out").arg(&graph);
    profile.args([
        "--icount",
        "--period=1009",
        &format!("--timeout={}", TIME_LIMIT.as_secs()),
        "--",
        "sh",
        "-c",
    ]);
    profile.arg(format!(
        "dd if=/dev/zero of=/dev/null bs=1 count={BLOCKS} 2>/dev/null; echo done; exit 3"
    ));
    let outcome = invoke::finish(&mut profile)?;
    let summary = String::from_utf8_lossy(&outcome.gives(3, "done\n")?.stderr);

    let line = summary
        .lines()
        .find(|line| line.contains("%  files ["))
        .context("no calls of `files` are counted")?;
    let calls: u64 = line.split_whitespace().next().unwrap_or_default().parse()?;
    ensure!((2 * BLOCKS..2 * BLOCKS + 500).contains(&calls), "dd made {calls} calls of `files`");
    let graph = fs::read_to_string(graph)?;
    for frame in ["busybox [application]", "[shim]", "[core]", "(services/fs/", "(services/tty/"] {
        ensure!(graph.contains(frame), "the flame graph has no `{frame}`\n{summary}");
    }
    Ok(())
}
