//! The monitor on Arm CPUs other than the usual one, and on a machine that cannot have it.

use anyhow::{Result, ensure};

use crate::test::invoke::run;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] = cases![only_without_el2_is_there_no_monitor];

/// The newest CPU's stage 2 can tell EL1's fetches from EL0's.
fn only_without_el2_is_there_no_monitor(target: &Target) -> Result<()> {
    let (command, warning) = (["sh", "-c", "sleep 0.1; echo awake"], "runs without its monitor");
    let at_el1 = ["--qemu-arg=-M", "--qemu-arg=virtualization=off"];
    run(target, &at_el1, &command)?
        .gives(0, "awake\n")?
        .says(&["did not start at EL2", warning])?;
    let at_el2 = run(target, &["--cpu=max"], &command)?;
    ensure!(at_el2.gives(0, "awake\n")?.says(&[warning]).is_err(), "there is none at EL2 either");
    Ok(())
}
