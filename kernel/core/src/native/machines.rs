//! Native calls on a domain's own virtual machine.

use tessera_abi::call::Reply;

use super::{DONE, Request, value};
use crate::{Result, machines};

pub fn open(request: Request) -> Result<Reply> {
    machines::of(request.caller)?.open(request.words()[0]).map(value)
}

pub fn map(request: Request) -> Result<Reply> {
    machines::of(request.caller)?.map(request.words()[0], request.words()[1]).map(value)
}

pub fn run(request: Request) -> Result<Reply> {
    machines::of(request.caller)?.run(request.words()[0]).map(|exit| value(exit as u8))
}

pub fn raise(request: Request) -> Result<Reply> {
    machines::of(request.caller)?.raise(request.words()[0], request.words()[1]).map(|()| DONE)
}
