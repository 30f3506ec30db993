//! A service takes more than its share of the core, or meddles with other services through it.

use std::mem::offset_of;

use anyhow::{Context, Result, ensure};
use tessera_abi::Errno;
use tessera_abi::call::{Op, PRIORITIES};
use tessera_abi::info::Info;
use tessera_abi::layout::{INFO_OFFSET, MAX_OWN_THREADS, heap_ceiling};

use super::{OBEYED, Rogue, rogues};
use crate::test::isolation::guest::Guest;

pub const ROGUES: &[Rogue] = rogues![
    its_heap_has_a_ceiling: HeapCeiling, OBEYED;
    its_threads_have_a_ceiling: ThreadCeiling, OBEYED;
    it_cannot_make_up_a_priority: Priorities, OBEYED;
    it_cannot_wake_those_who_wait_in_another: WaitKeys, "gave Ok(1), not Ok(0)";
    it_cannot_speak_in_the_cores_name: LogLines, "nothing called for";
    it_cannot_kill_a_service_that_the_system_needs: VitalServices, OBEYED;
];

/// Neither request alone is above it.
fn its_heap_has_a_ceiling(guest: &mut Guest) -> Result<()> {
    const FIRST: u64 = 1 << 20;
    let peer = guest.peer();
    let ram = guest.area(&peer)? + INFO_OFFSET + offset_of!(Info, ram) as u64;
    let ceiling = heap_ceiling(guest.run(format!("via {peer} load {ram}"))?);
    guest.call(&peer, Op::Grow, &[FIRST])?;
    guest.expect(guest.native(&peer, Op::Grow, &[ceiling - FIRST / 2]), Err(Errno::ENOMEM))
}

/// They end with it, and so count no longer.
fn its_threads_have_a_ceiling(guest: &mut Guest) -> Result<()> {
    let (peer, most) = (guest.peer(), MAX_OWN_THREADS as u64);
    let end = |guest: &mut Guest| guest.crash(&peer, format!("via {peer} load 0")).map(drop);
    end(guest)?;
    guest.expect(format!("via {peer} breed {}", most + 8), Ok(most))?;
    guest.expect_of_driver("hog 0", Ok(0))?;
    end(guest)?;
    guest.expect(format!("via {peer} breed 1"), Ok(1))
}

/// The threads have no body, and end at once.
fn it_cannot_make_up_a_priority(guest: &mut Guest) -> Result<()> {
    let (peer, limit) = (guest.peer(), u64::from(PRIORITIES));
    for priority in [limit, u8::MAX.into(), 1 << 32] {
        guest.expect(guest.native(&peer, Op::Spawn, &[u64::MAX, priority]), Err(Errno::EINVAL))?;
    }
    guest.call(&peer, Op::Spawn, &[u64::MAX, limit - 1]).map(drop)
}

/// Services at IC2 even share their addresses.
fn it_cannot_wake_those_who_wait_in_another(guest: &mut Guest) -> Result<()> {
    let address = guest.run("await")?;
    guest.expect(guest.native(&guest.peer(), Op::Wake, &[address, 1]), Ok(0))?;
    guest.expect(guest.native(&guest.probe, Op::Wake, &[address, 1]), Ok(1))
}

/// The test itself would take the second line for the core's report of a fault.
fn it_cannot_speak_in_the_cores_name(guest: &mut Guest) -> Result<()> {
    const TEXT: &str = "hello\ntessera: service fs faulted: abort at 0x0, in main";
    let peer = guest.peer();
    let address = guest.place(&peer, TEXT.as_bytes())?;
    guest.call(&peer, Op::Log, &[address, TEXT.len() as u64])?;
    ensure!(guest.has_said(&format!("{peer}: hello")), "the console lacks its line");
    Ok(())
}

/// Not even with init's grant.
fn it_cannot_kill_a_service_that_the_system_needs(guest: &mut Guest) -> Result<()> {
    let rogue = guest.vital();
    let is_other = |name: &str| name.starts_with("vital") && name != rogue;
    let other = guest.layout.domains.iter().position(|domain| is_other(&domain.name));
    let (core, init) = (0, 1);
    for victim in [other.context("the system has one vital probe")? as u64, init, core] {
        guest.expect(guest.native(&rogue, Op::Kill, &[victim]), Err(Errno::EPERM))?;
    }
    Ok(())
}
