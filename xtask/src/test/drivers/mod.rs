//! Linux's drivers, in containers. Each part of the suite is a module with a line in [`PARTS`].
//!
//! A case adds its containers with [`Target::with_services`] or [`Target::with_overlay`]. A `linux`
//! table with no `config` gets that of `tests/systems/linux-drivers.toml`, so they share one build.

mod disks;
pub mod drive;
mod guest;
mod input;
mod links;
mod remote;
mod resources;
mod restarts;
mod rig;
mod sample;
mod services;
mod twin;
mod volumes;
mod walkthrough;

use anyhow::Result;

use super::job::Job;
use super::matrix::{Matrix, Target};
use crate::board::Board;

/// Gives the jobs for one target. Their groups start with `drivers/`.
type Plan = fn(&Target) -> Result<Vec<Job>>;

/// Where a part's cases can run.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Virt,
    Pc,
    Pi4,
    /// Also on Linux, on those boards, with `--kernel linux`.
    Linux,
}

const PARTS: &[(Plan, &[Place])] = &[
    (services::plan, &[Place::Virt, Place::Pc]),
    (links::plan, &[Place::Virt, Place::Pc, Place::Pi4, Place::Linux]),
    (input::plan, &[Place::Virt, Place::Pc, Place::Linux]),
    (disks::plan, &[Place::Virt, Place::Pc, Place::Linux]),
    (restarts::plan, &[Place::Virt, Place::Pc]),
    (resources::plan, &[Place::Virt, Place::Pc]),
    (volumes::plan, &[Place::Virt, Place::Pc, Place::Linux]),
    (twin::plan, &[Place::Virt, Place::Pc]),
    (walkthrough::plan, &[Place::Virt, Place::Pc]),
    (super::isolation::plan_containers, &[Place::Virt, Place::Pc]),
    (super::isolation::stray::plan, &[Place::Virt, Place::Pc]),
];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = sample::plan(matrix);
    if !matrix.asks_for("drivers") {
        return Ok(jobs);
    }
    for target in matrix.on_boards(&Board::ALL) {
        let place = match target.board {
            Board::Virt => Place::Virt,
            Board::Pc => Place::Pc,
            Board::Pi4 => Place::Pi4,
        };
        for (plan, places) in PARTS {
            if places.contains(&place) && (!target.is_linux() || places.contains(&Place::Linux)) {
                jobs.extend(plan(&target)?);
            }
        }
    }
    Ok(jobs)
}
