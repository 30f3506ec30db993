//! The one case that the bare `cargo xtask test` runs. Its Linux has a single driver, to build sooner.

use anyhow::Result;

use super::disks;
use super::drive::Drive;
use super::rig::{self, Rig};
use crate::board::Board;
use crate::options::Controller;
use crate::test::disk::image::MIB;
use crate::test::job::{Job, cases};
use crate::test::matrix::{Matrix, Target};

const CONTAINER: &str = r#"
[services.nvme]
devices = ["pci:1b36:0010"]
dma = "16M"

[services.nvme.linux]
config = ["BLK_DEV_NVME"]
"#;
const DISK: Drive = Drive { area: MIB, ..Drive::new("disk", Controller::Nvme, 64 * MIB) };

pub fn plan(matrix: &Matrix) -> Vec<Job> {
    let mut targets = matrix.on_boards(&[Board::Virt]);
    targets.retain(|target| target.board == Board::Virt && !target.is_linux());
    let cases = || rig::from_table(cases![nvme_moves_data]);
    targets.iter().map(|target| rig::job("drivers/sample", target, cases(), boot)).collect()
}

fn boot(target: &Target) -> Result<Rig> {
    Rig::boot(target, target.with_services(CONTAINER)?.options()?, &[DISK])
}

fn nvme_moves_data(rig: &mut Rig) -> Result<()> {
    disks::exercise(rig, DISK)
}
