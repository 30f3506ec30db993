//! Unix sockets.

mod connected;
mod datagram;
mod names;

use alloc::sync::Arc;

use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Address, Caller, Credentials, MessageFlags};
use tessera_runtime::Errno;
use zerocopy::IntoBytes;

use self::connected::Connected;
use self::datagram::Datagram;
pub use self::names::Names;
use crate::Net;
use crate::base::{Base, Class};
use crate::options::Opt;
use crate::socket::{Details, Outgoing, Socket};

fn base(kind: u32, protocol: u32, caller: &Caller) -> Result<Arc<Base>> {
    let kind = match kind {
        _ if protocol != 0 && protocol != AF_UNIX => return Err(Errno::EPROTONOSUPPORT),
        SOCK_STREAM | SOCK_SEQPACKET => kind,
        SOCK_DGRAM | SOCK_RAW => SOCK_DGRAM,
        _ => return Err(Errno::ESOCKTNOSUPPORT),
    };
    Ok(Base::new(Class { family: AF_UNIX, kind, protocol: 0 }, caller.ids.uid))
}

pub fn create(kind: u32, protocol: u32, caller: &Caller) -> Result<Arc<dyn Socket>> {
    let base = base(kind, protocol, caller)?;
    Ok(if base.class.kind == SOCK_DGRAM { Datagram::new(base) } else { Connected::new(base) })
}

/// One with the name that a listener had.
pub fn bound(net: &Net, base: Arc<Base>, name: &Address) -> Result<Arc<dyn Socket>> {
    let socket = Connected::new(base);
    socket.clone().bind(net, name, &Caller::default())?;
    Ok(socket)
}

pub fn create_pair(kind: u32, protocol: u32, caller: &Caller) -> Result<[Arc<dyn Socket>; 2]> {
    let bases = [base(kind, protocol, caller)?, base(kind, protocol, caller)?];
    Ok(match bases[0].class.kind {
        SOCK_DGRAM => Datagram::pair(bases, caller.ids).map(|socket| socket as _),
        _ => Connected::pair(bases, caller.ids).map(|socket| socket as _),
    })
}

/// Refuses what cannot be sent as one message.
#[inline]
pub fn check_message(base: &Base, message: &Outgoing<'_>) -> Result<()> {
    /// Linux keeps this much of the send buffer back.
    const RESERVE: usize = 32;
    if message.flags.contains(MessageFlags::OOB) {
        return Err(Errno::EOPNOTSUPP);
    }
    let fits = message.data.len() + RESERVE <= base.options.size(Opt::SendBuffer);
    if fits { Ok(()) } else { Err(Errno::EMSGSIZE) }
}

/// Tells a socket that asks for it who sent what it has received.
fn report_sender(base: &Base, sender: Credentials, details: &mut Details<'_>) {
    if base.options.has(Opt::PassCredentials) {
        details.control.put(SOL_SOCKET, SCM_CREDENTIALS, sender.as_bytes());
    }
}
