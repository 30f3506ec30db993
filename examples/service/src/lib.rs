//! The interfaces between this project's services.
#![no_std]

use tessera_interfaces::Result;
use tessera_runtime::interface;

/// System files know it by the name in quotes.
#[interface("tally")]
pub trait Tally {
    /// Returns the new total.
    fn add(&self, amount: u64) -> Result<u64>;
}
