//! The probe asks the core to copy what it has not been lent. The driver lends it the same 128
//! bytes twice: lease 0 to read, and lease 1 to write.

use anyhow::{Result, ensure};
use tessera_abi::Errno;

use super::Case;
use super::guest::Guest;
use super::memory::{GRAFFITI, SECRET, callers_page_in_window};
use crate::test::job::cases;

pub const CASES: &[Case] = cases![
    a_lease_reaches_its_last_byte_and_no_further,
    a_lease_goes_only_one_way_and_to_one_callee,
    the_core_copies_nothing_else_for_it,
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

fn a_lease_goes_only_one_way_and_to_one_callee(guest: &mut Guest) -> Result<()> {
    guest.application(format!("secret {SECRET}"))?;
    let last = |lease| format!("{lease} {} 8", LEN - 8);
    are_refused(guest, &last(1), &last(0), Errno::EPERM)?;
    // There are no such leases, though the call has other words in their places.
    are_refused(guest, "2 0 1", "3 0 1", Errno::EPERM)?;
    // The peer has a lease 0 of its own, on the probe's stack, and has not been passed the driver's.
    let peer = format!("via peer-{}", guest.class);
    guest.expect(format!("{peer} fetch {}", last(0)), Ok(0))?;
    guest.expect(format!("{peer} deposit {GRAFFITI} {}", last(1)), Err(Errno::EPERM))?;
    is_undamaged(guest)
}

/// The caller's page, by each of its three addresses.
fn the_core_copies_nothing_else_for_it(guest: &mut Guest) -> Result<()> {
    let in_window = callers_page_in_window(guest)?;
    let physical = guest.monitor.physical_address(in_window)?;
    let address = guest.application(format!("secret {SECRET}"))?;
    ensure!(guest.monitor.physical_word(physical)? == SECRET, "that is not the caller's page");
    for (origin, start) in
        [("application", address), ("own", address), ("own", in_window), ("frames", physical)]
    {
        let range = format!("{origin} {start} 8");
        are_refused(guest, &range, &range, Errno::EFAULT)?;
    }
    Ok(())
}
