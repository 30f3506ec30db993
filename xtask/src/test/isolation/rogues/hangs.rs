//! The probe never returns, and its caller is set free all the same.

use anyhow::{Result, ensure};

use super::{Rogue, rogues};
use crate::options::Options;
use crate::system;
use crate::test::isolation::CLASSES;
use crate::test::isolation::guest::{Guest, SILENCE};

pub const ROGUES: &[Rogue] = rogues![
    an_endless_loop_is_ended: LoopWatchdog, SILENCE, equip = WATCHED;
    a_lock_that_is_held_for_ever_is_a_fault: LockWatchdog, SILENCE, equip = WATCHED;
    a_cycle_of_locks_is_a_fault: LockWatchdog, SILENCE, equip = WATCHED;
];

const WATCHED: Option<fn(&mut Options)> = Some(|options| {
    let tables =
        CLASSES.map(|class| format!("[services.probe-{class}]\nwatchdog = \"1s\"\n")).concat();
    options.system =
        system::extend("watched", &tables, &options.system).expect("the cache can be written");
});

/// See `tests/services/src/sabotage.rs` for the ways.
fn is_ended(guest: &mut Guest, way: &str, cause: &str) -> Result<()> {
    let fault = guest.crash(&guest.probe.clone(), format!("strike {way} 0"))?;
    ensure!(fault.cause == cause, "the cause is not `{cause}`");
    Ok(())
}

fn an_endless_loop_is_ended(guest: &mut Guest) -> Result<()> {
    is_ended(guest, "spin", "endless loop")
}

fn a_lock_that_is_held_for_ever_is_a_fault(guest: &mut Guest) -> Result<()> {
    is_ended(guest, "sleep", "deadlock")
}

fn a_cycle_of_locks_is_a_fault(guest: &mut Guest) -> Result<()> {
    is_ended(guest, "cycle", "deadlock")
}
