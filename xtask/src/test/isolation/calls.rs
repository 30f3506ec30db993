//! Chains of calls, capabilities that are passed on, and threads inside a service.

use anyhow::{Result, ensure};
use tessera_abi::Errno;
use tessera_abi::call::{Rights, Slot};
use tessera_abi::layout::STACK_SPAN;
use tessera_abi::token::Table;

use super::guest::Guest;
use super::{CLASSES, Case};
use crate::test::job::cases;

pub const CASES: &[Case] = cases![
    a_chain_comes_back_in_below_its_own_frames,
    an_endless_chain_is_refused,
    a_callees_fault_spares_its_caller,
    a_fault_unwinds_a_chain_and_spares_the_service_in_between,
    sleeping_threads_do_not_hold_up_a_restart,
    revoking_a_capability_takes_its_descendants,
    revoking_a_token_unmaps_it,
    a_locks_holder_inherits_priority,
    a_lock_goes_to_its_most_urgent_waiter,
    inherited_priority_outlasts_an_inner_lock,
    priority_is_inherited_along_a_chain_of_locks,
];

const INVOKE: u64 = Rights::INVOKE.bits() as u64;
const ALL: u64 = Rights::all().bits() as u64;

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

/// The probe's route to a third service goes to one peer, and from there to the other.
fn revoking_a_capability_takes_its_descendants(guest: &mut Guest) -> Result<()> {
    let (first, second, server) = ("via peer-ic1", "via peer-ic2", "vital-ic2");
    let refused = Err(Errno::EPERM);
    guest.run(format!("via {server} mark 42"))?;
    // Without the `delegate` grant, a service cannot pass on what the system file gave it.
    guest.expect(format!("{first} grant {server} {INVOKE} peer-ic2"), refused)?;

    let child = guest.run(format!("grant {server} {ALL} peer-ic1"))?;
    let pass_on = format!("{first} grant {child} {INVOKE} peer-ic2");
    let mut grandchild = guest.run(&pass_on)?;
    let (use_child, use_grandchild) =
        (format!("{first} via {child} marked"), |slot| format!("{second} via {slot} marked"));
    guest.expect(&use_child, Ok(42))?;
    guest.expect(use_grandchild(grandchild), Ok(42))?;
    guest.expect(format!("{second} rights {grandchild}"), Ok(INVOKE))?;
    for rights in [INVOKE, ALL] {
        guest.expect(format!("{second} grant {grandchild} {rights} peer-ic1"), refused)?;
    }

    guest.run(format!("{first} revoke {child}"))?;
    guest.expect(use_grandchild(grandchild), refused)?;
    guest.expect(&use_child, Ok(42))?;

    grandchild = guest.run(&pass_on)?;
    guest.expect(use_grandchild(grandchild), Ok(42))?;
    guest.run(format!("revoke {server}"))?;
    guest.expect(use_grandchild(grandchild), refused)?;
    guest.expect(&use_child, refused)?;
    guest.expect(format!("via {server} marked"), Ok(42))
}

fn revoking_a_token_unmaps_it(guest: &mut Guest) -> Result<()> {
    let (peer, counters) = (format!("peer-{}", guest.class), Slot::COUNTERS.0);
    let traps = guest.area(&peer)? + Table::Counters.offset();
    let (load, store) = (format!("via {peer} load {traps}"), format!("via {peer} store {traps} 0"));
    guest.crash(&peer, &load)?.is("page fault on a read", "load")?;
    guest.run(format!("grant {counters} {INVOKE} {peer}"))?;
    ensure!(guest.run(&load)? > 0, "the first core has taken no traps");
    guest.crash(&peer, &store)?.is("page fault on a write", "store")?;
    guest.run(&load)?;
    guest.run(format!("revoke {counters}"))?;
    guest.crash(&peer, &load)?.is("page fault on a read", "load")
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
