//! What `docs/commands.md` promises to scripts, checked through the command line itself.

mod background;
mod bench;
mod command;
mod contents;
mod disks;
mod large_root;
pub mod links;
mod machine;
mod monitor;
mod processor;
mod refusals;
mod size;

use std::path::Path;

use anyhow::Result;

use super::invoke::run;
use super::job::{Case, Job};
use super::matrix::{Matrix, Target};
use crate::board::Board;
use crate::run::Outcome;
use crate::system::{Layout, MONITOR};

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    // Only the streams depend on the board, through its serial port.
    let (every, one) = (&Board::ALL[..], &[Board::default()][..]);
    // The bare command only samples the devices.
    let bare = matrix.is_bare();
    let (sampled, part) = (
        if bare { one } else { every },
        |table: &'static [Case]| if bare { &table[..1] } else { table },
    );
    let mut jobs = Vec::new();
    for (group, boards, table, needs_tessera) in [
        ("cli/streams", every, command::STREAMS, false),
        ("cli/command", one, command::INVOCATION, false),
        ("cli/contents", one, contents::CASES, false),
        ("cli/refusals", one, refusals::CASES, false),
        ("cli/tessera", one, command::TESSERA_ONLY, true),
        ("cli/machine", one, machine::CASES, true),
        ("cli/disks", sampled, part(disks::CASES), false),
        ("cli/links", sampled, part(links::CASES), false),
        ("cli/large-root", sampled, part(large_root::CASES), false),
        ("cli/programs", one, large_root::TESSERA_ONLY, true),
        ("cli/size", one, size::CASES, true),
        ("cli/bench", one, bench::CASES, true),
        ("cli/workloads", one, if bare { &[] } else { bench::WORKLOADS }, true),
    ] {
        let mut targets = matrix.on_boards(boards);
        targets.retain(|target| group != "cli/links" || target.board != Board::Pi4);
        targets.retain(|target| !(needs_tessera && target.is_linux()));
        jobs.extend(targets.iter().map(|target| Job::from_table(group, target, table)));
    }
    for target in matrix.adjust([Target::tessera(Board::Pc, "phone")]) {
        // Its cases are about `phone`.
        if target.system_arguments() == Target::tessera(Board::Pc, "phone").system_arguments() {
            jobs.push(Job::from_table("cli/processor", &target, processor::CASES));
        }
    }
    for target in matrix.on_boards(&[Board::Virt]) {
        if !target.is_linux()
            && Layout::resolve(&target.options()?.system)?.features.contains(MONITOR)
        {
            jobs.push(Job::from_table("cli/monitor", &target, monitor::CASES));
        }
    }
    Ok(jobs)
}

/// The option that puts `host` at `guest`.
fn add(host: &Path, guest: &str) -> String {
    format!("--add={}:{guest}", host.display())
}

fn disk(path: &Path) -> String {
    format!("--disk={}", path.display())
}

fn sh(target: &Target, options: &[&str], script: &str) -> Result<Outcome> {
    run(target, options, &["sh", "-c", script])
}
