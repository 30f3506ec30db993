//! The socket layer: what each protocol provides, and what a send and a receive carry.

use alloc::sync::Arc;

use tessera_interfaces::Result;
use tessera_interfaces::sockets::{
    Address, Caller, Credentials, MessageFlags, Parcel, Receipt, Whose, control,
};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::Net;
use crate::base::{Base, Shut};
use crate::keepsakes::Listening;
use crate::options::{Opt, Options, Value};
use crate::queue::Message;

pub struct Outgoing<'a> {
    pub data: Lease<'a>,
    pub flags: MessageFlags,
    pub to: Option<&'a Address>,
    pub sender: Credentials,
    /// The sender gave its credentials in a control message.
    pub declared: bool,
    pub parcel: Parcel,
    pub control: &'a [u8],
}

/// Where a receive reports what came beside the data.
pub struct Details<'a> {
    pub receipt: &'a mut Receipt,
    pub control: control::Writer<'a>,
}

pub struct Incoming<'a> {
    pub data: LeaseMut<'a>,
    pub flags: MessageFlags,
    pub details: Option<Details<'a>>,
    pub parcel: Parcel,
}

impl Incoming<'_> {
    pub fn report(&mut self, flags: MessageFlags) {
        if let Some(details) = &mut self.details {
            details.receipt.flags |= flags.bits();
        }
    }

    /// How many bytes of a stream end the wait.
    #[inline]
    pub fn enough(&self, options: &Options) -> usize {
        match self.flags.contains(MessageFlags::WAITALL) {
            true => self.data.len().max(1),
            false => options.size(Opt::LowWater).min(self.data.len()).max(1),
        }
    }

    /// What the receive of a whole message returns.
    #[inline]
    pub fn length_of<T>(&mut self, message: &Message<T>) -> usize {
        if message.copied < message.len {
            self.report(MessageFlags::TRUNC);
        }
        if self.flags.contains(MessageFlags::TRUNC) { message.len } else { message.copied }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Unread,
    Unsent,
    AtMark,
}

/// The methods are those of `Sockets`. None but `close` is running, or is called, once that is.
pub trait Socket: Send + Sync {
    fn base(&self) -> &Base;
    fn bind(self: Arc<Self>, net: &Net, address: &Address, caller: &Caller) -> Result<()>;
    fn connect(
        self: Arc<Self>,
        net: &Net,
        address: &Address,
        caller: &Caller,
        flags: MessageFlags,
    ) -> Result<()>;

    fn listen(&self, _: &Net, _backlog: usize, _: &Caller) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    /// What it takes to listen again, if it is listening.
    fn listening(&self) -> Option<Listening> {
        None
    }

    fn accept(&self, _: MessageFlags) -> Result<Arc<dyn Socket>> {
        Err(Errno::EOPNOTSUPP)
    }

    fn shutdown(&self, _: Shut) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn name(&self, whose: Whose) -> Result<Address>;
    fn send(self: Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<usize>;
    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize>;
    fn measure(&self, what: Measure) -> Result<usize>;

    /// `SIOCOUTQNSD`: how much has not been sent even once.
    fn unoffered(&self) -> Result<usize> {
        Err(Errno::ENOTTY)
    }

    /// The value of an option that the protocol's own state gives.
    fn fact(&self, _level: u32, _name: u32) -> Option<Result<Value>> {
        None
    }

    /// Sets an option that the protocol's own state keeps, if it is one.
    fn choose(&self, _: &Net, _level: u32, _name: u32, _value: &[u8]) -> Option<Result<()>> {
        None
    }

    /// Shows `visit` the parcels that wait in it.
    fn parcels(&self, _visit: &mut dyn FnMut(Parcel)) {}

    /// Sends what `UDP_CORK` has held back.
    fn flush(&self, _: &Net) -> Result<()> {
        Ok(())
    }

    /// Acts on an option that has just been set.
    fn configure(&self, _: Opt) {}

    /// Publishes its readiness and wakes those who wait, after a change to its [`Base`].
    fn refresh(&self);
    /// It may be called again. It leaves its parcels with [`Base::discard`].
    fn close(&self, net: &Net);
}
