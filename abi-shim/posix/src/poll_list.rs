//! The poll lists are the steward's. Only `O_ASYNC` would need one here, and it is refused.

use tessera_interfaces::files::FileId;
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_interfaces::recovery::domain_of;
use tessera_runtime::Errno;
use tessera_runtime::rpc::Interface;

use crate::Result;

#[expect(dead_code)]
pub enum Listener {
    Owner(FileId, u32),
}

#[derive(Clone, Copy)]
pub struct PollList {
    pub id: ListId,
    never: core::convert::Infallible,
}

pub fn server_of<I: Interface + ?Sized>() -> u32 {
    domain_of::<I>().unwrap_or(0)
}

impl PollList {
    pub fn allocate(_: u32) -> Result<Self> {
        Err(Errno::EOPNOTSUPP)
    }

    pub fn get(_: ListId) -> Option<Self> {
        None
    }

    pub fn free(self) {
        match self.never {}
    }

    pub fn make_stale(self) {
        match self.never {}
    }

    pub fn ready(self) -> PollEvents {
        match self.never {}
    }

    pub fn listen(self, _: PollEvents, _: Listener) -> Result<()> {
        match self.never {}
    }

    pub fn amend(self, _: &Listener, _: Option<PollEvents>) {
        match self.never {}
    }
}
