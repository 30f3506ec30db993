//! A device's server gives answers that cannot be true, and fs passes them on to the shim.

use anyhow::Result;
use tessera_abi::Errno;

use super::{OBEYED, Rogue, rogues};
use crate::test::isolation::guest::Guest;

pub const ROGUES: &[Rogue] = rogues![
    it_cannot_claim_more_bytes_than_it_was_lent: ReplyCounts, OBEYED;
    its_error_cannot_pass_for_an_order_to_the_shim: ReplyCodes, "the guest does not answer `read";
];

/// The driver reads a word, and writes a byte.
fn it_cannot_claim_more_bytes_than_it_was_lent(guest: &mut Guest) -> Result<()> {
    for (call, lent) in [("read", 8), ("write", 1)] {
        let line = format!("{call} /dev/{}", guest.probe);
        for count in [lent + 1, 1 << 32, u64::MAX - 4096, lent] {
            guest.run(format!("lie count {count}"))?;
            guest.expect_of_driver(&line, if count == lent { Ok(0) } else { Err(Errno::EIO) })?;
        }
    }
    Ok(())
}

/// Within Linux these numbers restart a call. The shim has such codes too, and one that ends the thread.
fn its_error_cannot_pass_for_an_order_to_the_shim(guest: &mut Guest) -> Result<()> {
    let line = format!("read /dev/{}", guest.probe);
    let plain = (512..=517).rev().map(|status| (status, Errno(status)));
    // A higher one would be a call's result, and not its error.
    for (status, errno) in plain.chain([0x8000 + 517, u16::MAX].map(|it| (it, Errno::EINVAL))) {
        guest.run(format!("lie error {status}"))?;
        guest.expect_of_driver(&line, Err(errno))?;
    }
    Ok(())
}
