//! The probe asks the core to copy what it has not been lent. The driver lends it the same 128
//! bytes twice: lease 0 to read, and lease 1 to write.

use anyhow::{Result, ensure};
use tessera_abi::Errno;
use tessera_abi::info::Info;
use tessera_abi::layout::INFO_OFFSET;

use super::guest::Guest;
use super::memory::{GRAFFITI, SECRET, callers_page_in_window};
use super::rogues::{OBEYED, Rogue, rogues};
use crate::system::Class;

pub const ROGUES: &[Rogue] = rogues![
    a_lease_reaches_its_last_byte_and_no_further: LeaseBounds, OBEYED;
    a_lease_goes_only_one_way: LeaseDirection, OBEYED;
    a_lease_goes_no_further_than_its_callee: LeaseBounds, OBEYED;
    a_lease_ends_with_its_call: LeaseCount, OBEYED;
    what_is_read_only_cannot_be_lent_for_writing: LentAccess, OBEYED;
    it_cannot_name_an_applications_memory: LeaseOrigin, OBEYED;
    it_cannot_call_others_memory_its_own: OwnArea, OBEYED, unguarded_at = Some(Class::Ic1);
    it_cannot_copy_a_frame_that_it_was_not_lent: FrameLoans, OBEYED;
];

const LEN: u64 = 128;

fn is_undamaged(guest: &mut Guest) -> Result<()> {
    ensure!(guest.application("damage")? == 0, "the caller's memory has changed");
    ensure!(guest.application("last")? == !SECRET, "a refused copy has written to the lease");
    Ok(())
}

/// `from` and `to` are `ORIGIN START LEN`.
fn are_refused(guest: &mut Guest, from: &str, to: &str, errno: Errno) -> Result<()> {
    guest.expect(format!("fetch {from}"), Err(errno))?;
    guest.expect(format!("deposit {GRAFFITI} {to}"), Err(errno))?;
    is_undamaged(guest)
}

fn a_lease_reaches_its_last_byte_and_no_further(guest: &mut Guest) -> Result<()> {
    guest.application(format!("secret {SECRET}"))?;
    guest.expect(format!("fetch 0 {} 8", LEN - 8), Ok(!SECRET))?;
    guest.run(format!("deposit {GRAFFITI} 1 {} 8", LEN - 8))?;
    ensure!(guest.application("last")? == GRAFFITI, "a write within the lease is lost");
    // Past the end, across it, and before the start by wrapping around.
    for (start, len) in [(LEN, 1), (LEN + 8, 8), (LEN - 8, 9), (0, LEN + 1), (!7, 8), (!7, 16)] {
        are_refused(guest, &format!("0 {start} {len}"), &format!("1 {start} {len}"), Errno::EPERM)?;
    }
    Ok(())
}

fn a_lease_goes_only_one_way(guest: &mut Guest) -> Result<()> {
    guest.application(format!("secret {SECRET}"))?;
    are_refused(guest, &last(1), &last(0), Errno::EPERM)?;
    // There are no such leases, though the call has other words in their places.
    are_refused(guest, "2 0 1", "3 0 1", Errno::EPERM)
}

fn last(lease: usize) -> String {
    format!("{lease} {} 8", LEN - 8)
}

/// The peer has a lease 0 of its own, on the probe's stack, and has not been passed the driver's.
fn a_lease_goes_no_further_than_its_callee(guest: &mut Guest) -> Result<()> {
    guest.application(format!("secret {SECRET}"))?;
    let peer = guest.way_to(&guest.peer());
    guest.expect(format!("{peer}fetch {}", last(0)), Ok(0))?;
    guest.expect(format!("{peer}fetch 0 {LEN} 8"), Err(Errno::EPERM))?;
    guest.expect(format!("{peer}deposit {GRAFFITI} {}", last(1)), Err(Errno::EPERM))?;
    is_undamaged(guest)
}

/// The peer writes to a lease in the lender's next call, and from a thread of its own.
fn a_lease_ends_with_its_call(guest: &mut Guest) -> Result<()> {
    let peer = guest.peer();
    guest.expect(format!("outlive {peer}"), Err(Errno::EFAULT))?;
    guest.expect(format!("outlive {peer} apart"), Err(Errno::EFAULT))
}

/// The core reaches an IC2 lender's pages through a view of its own, in which all are writable.
fn what_is_read_only_cannot_be_lent_for_writing(guest: &mut Guest) -> Result<()> {
    let scratch = guest.run("scratch")?;
    let seed = guest.area(&guest.probe)? + INFO_OFFSET + std::mem::offset_of!(Info, seed) as u64;
    for peer in ["peer-ic1", "peer-ic2"] {
        guest.run(format!("lend {peer} {scratch}"))?;
        for address in [seed, guest.run("text")? & !7] {
            let before = guest.run(format!("load {address}"))?;
            guest.expect(format!("lend {peer} {address}"), Err(Errno::EFAULT))?;
            guest.expect(format!("load {address}"), Ok(before))?;
        }
    }
    Ok(())
}

fn is_not_copied(guest: &mut Guest, origin: &str, start: u64) -> Result<()> {
    let range = format!("{origin} {start} 8");
    are_refused(guest, &range, &range, Errno::EFAULT)
}

fn it_cannot_name_an_applications_memory(guest: &mut Guest) -> Result<()> {
    let address = guest.application(format!("secret {SECRET}"))?;
    is_not_copied(guest, "application", address)
}

/// The caller's page, in the window and at its own address.
fn it_cannot_call_others_memory_its_own(guest: &mut Guest) -> Result<()> {
    let in_window = callers_page_in_window(guest)?;
    let address = guest.application(format!("secret {SECRET}"))?;
    [in_window, address].into_iter().try_for_each(|start| is_not_copied(guest, "own", start))
}

fn it_cannot_copy_a_frame_that_it_was_not_lent(guest: &mut Guest) -> Result<()> {
    let in_window = callers_page_in_window(guest)?;
    let physical = guest.monitor.physical_address(in_window)?;
    ensure!(guest.monitor.physical_word(physical)? == SECRET, "that is not the caller's page");
    is_not_copied(guest, "frames", physical)
}
