//! What `docs/commands.md` promises to scripts, checked through the command line itself.

mod bench;
mod command;
mod contents;
mod machine;
mod processor;
mod refusals;

use std::path::Path;

use anyhow::Result;

use super::job::Job;
use super::matrix::{Matrix, Target};
use crate::board::Board;

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    // Only the streams depend on the board, through its serial port.
    let (every, one) = (&Board::ALL[..], &[Board::default()][..]);
    let mut jobs = Vec::new();
    for (group, boards, table, needs_tessera) in [
        ("cli/streams", every, command::STREAMS, false),
        ("cli/command", one, command::INVOCATION, false),
        ("cli/contents", one, contents::CASES, false),
        ("cli/refusals", one, refusals::CASES, false),
        ("cli/tessera", one, command::TESSERA_ONLY, true),
        ("cli/machine", one, machine::CASES, true),
        ("cli/bench", one, bench::CASES, true),
    ] {
        let mut targets = matrix.on_boards(boards);
        targets.retain(|target| !(needs_tessera && target.is_linux()));
        jobs.extend(targets.iter().map(|target| Job::from_table(group, target, table)));
    }
    for target in matrix.adjust([Target::tessera(Board::Pc, "phone")]) {
        // Its cases are about `phone`.
        if target.system_arguments() == Target::tessera(Board::Pc, "phone").system_arguments() {
            jobs.push(Job::from_table("cli/processor", &target, processor::CASES));
        }
    }
    Ok(jobs)
}

/// The option that puts `host` at `guest`.
fn add(host: &Path, guest: &str) -> String {
    format!("--add={}:{guest}", host.display())
}
