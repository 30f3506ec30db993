//! Native calls on devices. No domain has been given any yet, so each is refused.

use tessera_abi::Error;
use tessera_abi::call::Reply;

pub use self::{refuse as await_interrupts, refuse as raise_interrupts};
pub use self::{refuse as read_port, refuse as write_port};
use super::Request;
use crate::Result;

pub fn refuse(_: Request) -> Result<Reply> {
    Err(Error::Denied)
}
