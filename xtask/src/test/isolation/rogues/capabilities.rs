//! Calls through capabilities that are forged, revoked, or for something else.

use anyhow::{Result, ensure};
use tessera_abi::Errno;
use tessera_abi::bundle::interface_id;
use tessera_abi::call::{Header, LIFECYCLE, Op, Rights, Slot};
use tessera_abi::token::Table;

use super::native::invoke;
use super::{OBEYED, Rogue, rogues};
use crate::board::Board;
use crate::test::isolation::CLASSES;
use crate::test::isolation::guest::Guest;
use crate::test::isolation::memory::UNHINDERED;

pub const ROGUES: &[Rogue] = rogues![
    a_capability_cannot_be_made_up: Objects, OBEYED;
    one_capability_does_not_stand_for_another: Objects, OBEYED;
    a_route_leads_to_no_other_interface: InterfaceStamp, "gave Err(ENXIO)";
    passing_a_capability_on_needs_the_right: Rights, OBEYED;
    revoking_a_capability_takes_its_descendants: Revocation, OBEYED;
    revoking_a_token_unmaps_it: TokenRevocation, UNHINDERED;
    it_cannot_use_a_port_that_it_was_not_given: Ports, OBEYED,
        applies = |target| target.board == Board::Pc;
];

const INVOKE: u64 = Rights::INVOKE.bits() as u64;
const ALL: u64 = Rights::all().bits() as u64;
const REFUSED: Result<u64, Errno> = Err(Errno::EPERM);
/// A third service, whose route the probe hands round.
const SERVER: &str = "vital-ic2";

fn is_refused(guest: &mut Guest, slot: Slot, op: Op) -> Result<()> {
    let call = invoke(Header::new(slot, op as u8, 0), &[]);
    guest.expect(guest.way_to(&guest.peer()) + &call, REFUSED)
}

/// The peer names slots that are empty, or that its table does not have.
fn a_capability_cannot_be_made_up(guest: &mut Guest) -> Result<()> {
    let past_the_end = Slot(Slot::COUNT as u8 + Slot::MEMORY.0);
    for slot in [Slot::MEMORY, Slot(Slot::NONE.0 - 1), Slot::NONE, past_the_end, Slot(u8::MAX)] {
        is_refused(guest, slot, Op::ChunksFree)?;
    }
    guest.call(&guest.vital(), Op::ChunksFree, &[]).map(drop)
}

/// It tries every method of the other objects on the one that it has. The first is a harmless one.
fn one_capability_does_not_stand_for_another(guest: &mut Guest) -> Result<()> {
    let others = (0..=u8::MAX).filter_map(Op::from_method).filter(|op| op.slot() != Slot::SELF);
    [Op::ChunksFree].into_iter().chain(others).try_for_each(|op| is_refused(guest, Slot::SELF, op))
}

/// The probes serve `device` too, and the peer has routes only to their `probe`. With no arguments,
/// method 1 of that gives 0; `device`'s gives `ENXIO`, and the core's own interface's `EINVAL`.
fn a_route_leads_to_no_other_interface(guest: &mut Guest) -> Result<()> {
    let peer = guest.way_to(&guest.peer());
    for class in CLASSES {
        let slot = Slot(guest.run(format!("{peer}slot probe-{class}"))? as u8);
        for interface in [interface_id("device"), LIFECYCLE] {
            let call = invoke(Header::new(slot, 1, 0).with_interface(interface), &[]);
            guest.expect(format!("{peer}{call}"), Ok(0))?;
        }
    }
    Ok(())
}

/// The probe has the `delegate` grant, and the peer does not.
fn passing_a_capability_on_needs_the_right(guest: &mut Guest) -> Result<()> {
    let (peer, probe) = (guest.peer(), guest.probe.clone());
    guest.expect(format!("via {peer} grant {SERVER} {INVOKE} {probe}"), REFUSED)?;
    let child = guest.run(format!("grant {SERVER} {INVOKE} {peer}"))?;
    guest.expect(format!("via {peer} rights {child}"), Ok(INVOKE))?;
    for rights in [INVOKE, ALL] {
        guest.expect(format!("via {peer} grant {child} {rights} {probe}"), REFUSED)?;
    }
    guest.run(format!("revoke {SERVER}")).map(drop)
}

/// The route goes to one peer, and from there to the other.
fn revoking_a_capability_takes_its_descendants(guest: &mut Guest) -> Result<()> {
    let (first, second) = ("via peer-ic1", "via peer-ic2");
    guest.run(format!("via {SERVER} mark 42"))?;
    let child = guest.run(format!("grant {SERVER} {ALL} peer-ic1"))?;
    let pass_on = format!("{first} grant {child} {INVOKE} peer-ic2");
    let mut grandchild = guest.run(&pass_on)?;
    let (use_child, use_grandchild) =
        (format!("{first} via {child} marked"), |slot| format!("{second} via {slot} marked"));
    guest.expect(&use_child, Ok(42))?;
    guest.expect(use_grandchild(grandchild), Ok(42))?;

    guest.run(format!("{first} revoke {child}"))?;
    guest.expect(use_grandchild(grandchild), REFUSED)?;
    guest.expect(&use_child, Ok(42))?;

    grandchild = guest.run(&pass_on)?;
    guest.expect(use_grandchild(grandchild), Ok(42))?;
    guest.run(format!("revoke {SERVER}"))?;
    guest.expect(use_grandchild(grandchild), REFUSED)?;
    guest.expect(&use_child, REFUSED)?;
    guest.expect(format!("via {SERVER} marked"), Ok(42))
}

fn revoking_a_token_unmaps_it(guest: &mut Guest) -> Result<()> {
    let (peer, counters) = (guest.peer(), Slot::COUNTERS.0);
    let traps = guest.record(&peer, Table::Counters, 0)?;
    let (load, store) = (format!("via {peer} load {traps}"), format!("via {peer} store {traps} 0"));
    guest.crash(&peer, &load)?.is("page fault on a read", "load")?;
    guest.run(format!("grant {counters} {INVOKE} {peer}"))?;
    ensure!(guest.run(&load)? > 0, "the first core has taken no traps");
    guest.crash(&peer, &store)?.is("page fault on a write", "store")?;
    guest.run(&load)?;
    guest.run(format!("revoke {counters}"))?;
    guest.crash(&peer, &load)?.is("page fault on a read", "load")
}

/// The real-time clock's data, which is another container's.
fn it_cannot_use_a_port_that_it_was_not_given(guest: &mut Guest) -> Result<()> {
    guest.expect("device port 113", REFUSED)
}
