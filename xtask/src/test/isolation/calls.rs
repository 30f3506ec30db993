//! Chains of calls, and threads inside a service.

use anyhow::{Result, ensure};
use tessera_abi::Errno;
use tessera_abi::layout::STACK_SPAN;

use super::guest::Guest;
use super::rogues::{Rogue, rogues};
use super::{CLASSES, Case};
use crate::test::job::cases;

pub const CASES: &[Case] = cases![
    a_chain_comes_back_in_below_its_own_frames,
    a_callees_fault_spares_its_caller,
    a_fault_unwinds_a_chain_and_spares_the_service_in_between,
    sleeping_threads_do_not_hold_up_a_restart,
    a_locks_holder_inherits_priority,
    a_lock_goes_to_its_most_urgent_waiter,
    inherited_priority_outlasts_an_inner_lock,
    priority_is_inherited_along_a_chain_of_locks,
];

pub const ROGUES: &[Rogue] = rogues![an_endless_chain_is_refused: ChainDepth, "panic";];

fn a_chain_comes_back_in_below_its_own_frames(guest: &mut Guest) -> Result<()> {
    for class in CLASSES {
        let round = format!("via peer-{class} via {} ", guest.probe);
        guest.run("mark 7")?;
        guest.expect(format!("{round}mark 8"), Ok(7))?;
        guest.expect("marked", Ok(8))?;
        let thread = guest.run("thread")?;
        guest.expect(format!("{round}thread"), Ok(thread))?;
        let mut depth = |rounds| guest.run(format!("{}stack", round.repeat(rounds)));
        let (outer, inner, innermost) = (depth(0)?, depth(1)?, depth(2)?);
        ensure!(outer > inner && inner > innermost, "a later frame is not below an earlier one");
        ensure!(outer / STACK_SPAN == innermost / STACK_SPAN, "the chain has changed stacks");
    }
    Ok(())
}

fn an_endless_chain_is_refused(guest: &mut Guest) -> Result<()> {
    for class in CLASSES {
        let back = guest.run(format!("via peer-{class} slot {}", guest.probe))?;
        guest.expect(format!("bounce peer-{class} {back} {}", u32::MAX), Err(Errno::ENOMEM))?;
        guest.expect(format!("bounce peer-{class} {back} 16"), Ok(16))?;
    }
    Ok(())
}

fn a_callees_fault_spares_its_caller(guest: &mut Guest) -> Result<()> {
    for class in CLASSES {
        guest.run("mark 7")?;
        let fault = guest.crash(&format!("peer-{class}"), format!("via peer-{class} load 8"))?;
        fault.is("page fault on a read", "load")?;
        guest.expect("marked", Ok(7))?;
    }
    Ok(())
}

fn a_fault_unwinds_a_chain_and_spares_the_service_in_between(guest: &mut Guest) -> Result<()> {
    let probe = guest.probe.clone();
    for class in CLASSES {
        guest.run(format!("via peer-{class} mark 7"))?;
        let fault = guest.crash(&probe, format!("via peer-{class} via {probe} load 8"))?;
        fault.is("page fault on a read", "load")?;
        guest.expect(format!("via peer-{class} marked"), Ok(7))?;
    }
    Ok(())
}

fn sleeping_threads_do_not_hold_up_a_restart(guest: &mut Guest) -> Result<()> {
    guest.expect("sleepers", Ok(2))?;
    guest.crash(&guest.probe.clone(), "load 8").map(drop)
}

fn a_locks_holder_inherits_priority(guest: &mut Guest) -> Result<()> {
    guest.expect("invert direct", Ok(1))
}

/// Were it given to one that has waited longer, the hog would keep that one from taking it.
fn a_lock_goes_to_its_most_urgent_waiter(guest: &mut Guest) -> Result<()> {
    guest.expect("invert queue", Ok(1))
}

fn inherited_priority_outlasts_an_inner_lock(guest: &mut Guest) -> Result<()> {
    guest.expect("invert nested", Ok(1))
}

fn priority_is_inherited_along_a_chain_of_locks(guest: &mut Guest) -> Result<()> {
    guest.expect("invert chain", Ok(1))
}
