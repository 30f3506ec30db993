//! Sockets: served by net, for the shim.
//!
//! Addresses, options and control messages are Linux's bytes. What belongs to others stays with
//! them: the shim finds a path's [`Node`] in fs, and keeps the files in flight as a [`Parcel`].

pub mod control;

use tessera_runtime::{Errno, Lease, LeaseMut, interface, word};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::files::DeviceNumber;
use crate::readiness::ListId;

/// In place of `EINTR`, from a wait that had a timeout: such a call is never restarted.
pub const INTERRUPTED_FOR_GOOD: Errno = Errno::ETIME;
/// No message is longer, whatever the buffers' sizes.
pub const MAX_MESSAGE: usize = 4 << 20;
/// An `ioctl` that linux-raw-sys lacks.
pub const SIOCOUTQNSD: u32 = 0x894b;
/// The bytes of a `struct ifreq`.
pub const INTERFACE_REQUEST: usize = 40;

/// A socket, which its one owner closes. One from before a restart of net gives `EIO`, unless it was listening.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct SocketId(pub u64);

impl SocketId {
    /// The life of net that made it. Later ones have greater numbers.
    pub fn incarnation(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The shim's number for the files of one `SCM_RIGHTS` message. net takes it on when a send queues
/// it, and gives it back exactly once: from a receive that does not peek, or from `close`.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct Parcel(pub u32);

impl Parcel {
    pub const NONE: Self = Self(0);
}

bitflags::bitflags! {
    /// `MSG_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MessageFlags: u32 {
        const OOB = 0x1;
        const PEEK = 0x2;
        const CTRUNC = 0x8;
        const TRUNC = 0x20;
        const DONTWAIT = 0x40;
        const EOR = 0x80;
        const WAITALL = 0x100;
        const ERRQUEUE = 0x2000;
        const NOSIGNAL = 0x4000;
        const MORE = 0x8000;
        const WAITFORONE = 0x1_0000;
        const FASTOPEN = 0x2000_0000;
        const CMSG_CLOEXEC = 0x4000_0000;
        /// Not Linux's: earlier parts of the same call have been moved, so a pending error is
        /// kept for the next call. A stream then gives 0, and UDP `EAGAIN`.
        const CONTINUED = 1 << 31;
    }
}

/// Which address of a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    Own,
    Peer,
    /// The peer's, even if the connection has ended: what `accept` reports.
    LastPeer,
}

word!(newtype SocketId, Parcel);
word!(flags MessageFlags);
word!(
    enum Whose {
        Own,
        Peer,
        LastPeer,
    }
);

/// `struct ucred`.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Credentials {
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

/// Who makes a call, by its effective ids.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Caller {
    pub capabilities: u64,
    pub ids: Credentials,
    pub padding: u32,
}

impl Caller {
    /// Whether it has a `CAP_*` in effect.
    pub fn is_capable(&self, capability: u32) -> bool {
        self.capabilities >> capability & 1 != 0
    }
}

/// A socket's inode in fs.
#[repr(C)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct Node {
    pub device: DeviceNumber,
    pub inode: u64,
}

/// A `struct sockaddr` of any family, or none if it is empty.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Address {
    /// For a Unix address with a path: what that leads to.
    pub node: Node,
    pub len: u64,
    pub storage: [u8; 128],
}

impl Address {
    /// The parts, joined. They must fit.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut address = Self::new_zeroed();
        for part in parts {
            address.storage[address.len as usize..][..part.len()].copy_from_slice(part);
            address.len += part.len() as u64;
        }
        address
    }

    pub fn bytes(&self) -> &[u8] {
        self.storage.get(..self.len as usize).unwrap_or(&self.storage)
    }

    /// Its `AF_*`, or `EINVAL` if it is too short to have one.
    pub fn family(&self) -> Result<u32> {
        let family = self.bytes().first_chunk().ok_or(Errno::EINVAL)?;
        Ok(u16::from_ne_bytes(*family).into())
    }

    /// The `sun_path` of a well-formed Unix address, which is empty if it has no name.
    pub fn unix_name(&self) -> Result<&[u8]> {
        const AF_UNIX: u32 = 1;
        const SOCKADDR_UN: u64 = 110;
        if self.family()? != AF_UNIX || self.len > SOCKADDR_UN {
            return Err(Errno::EINVAL);
        }
        Ok(&self.bytes()[2..])
    }

    /// The path in a Unix address, unless it is abstract or has no name.
    pub fn path(&self) -> Option<&[u8]> {
        self.unix_name().ok()?.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())
    }
}

/// What goes with a message that is sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Envelope {
    pub to: Address,
    /// The real ids, or those of an `SCM_CREDENTIALS` that the shim has checked.
    pub sender: Credentials,
    pub parcel: Parcel,
    /// Not 0 in the second case: they travel even if neither socket asks for them.
    pub declared: u64,
}

/// What comes with a message that is received.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Receipt {
    pub from: Address,
    /// The bits of [`MessageFlags`].
    pub flags: u32,
    /// How much of the control buffer is used.
    pub control_len: u32,
}

/// A wait that is interrupted before the call has done anything gives `EINTR` or
/// [`INTERRUPTED_FOR_GOOD`]. A non-blocking file passes `DONTWAIT`.
#[interface("sockets")]
pub trait Sockets {
    /// `kind` is a `SOCK_*` without flags.
    fn create(&self, family: u32, kind: u32, protocol: u32, caller: &Caller) -> Result<SocketId>;
    fn create_pair(
        &self,
        family: u32,
        kind: u32,
        protocol: u32,
        caller: &Caller,
        pair: &mut [SocketId; 2],
    ) -> Result<()>;
    /// Returns a parcel that will never be received. Call it until there is none.
    fn close(&self, socket: SocketId) -> Result<Parcel>;
    fn bind(&self, socket: SocketId, address: &Address, caller: &Caller) -> Result<()>;
    fn listen(&self, socket: SocketId, backlog: u32, caller: &Caller) -> Result<()>;
    fn accept(&self, socket: SocketId, flags: MessageFlags) -> Result<SocketId>;
    fn connect(
        &self,
        socket: SocketId,
        address: &Address,
        caller: &Caller,
        flags: MessageFlags,
    ) -> Result<()>;
    /// `how` is a `SHUT_*`.
    fn shutdown(&self, socket: SocketId, how: u32) -> Result<()>;
    fn name(&self, socket: SocketId, whose: Whose, address: &mut Address) -> Result<()>;

    /// [`send`](Self::send), in registers: with no more than the sender's real ids.
    fn write(
        &self,
        socket: SocketId,
        from: Lease<'_>,
        flags: MessageFlags,
        pid: u32,
        uid: u32,
        gid: u32,
    ) -> Result<usize>;
    /// [`receive`](Self::receive), in registers: for a caller who wants only the data.
    fn read(
        &self,
        socket: SocketId,
        into: LeaseMut<'_>,
        flags: MessageFlags,
    ) -> Result<(usize, u32)>;
    /// A stream queues the parcel only if it takes at least one byte.
    fn send(
        &self,
        socket: SocketId,
        from: Lease<'_>,
        flags: MessageFlags,
        envelope: &Envelope,
        control: &[u8],
    ) -> Result<usize>;
    /// Returns the length, and the number of a [`Parcel`].
    fn receive(
        &self,
        socket: SocketId,
        into: LeaseMut<'_>,
        flags: MessageFlags,
        control: LeaseMut<'_>,
        receipt: &mut Receipt,
    ) -> Result<(usize, u32)>;

    fn set_option(
        &self,
        socket: SocketId,
        level: u32,
        name: u32,
        value: &[u8],
        caller: &Caller,
    ) -> Result<()>;
    /// Returns how much of the value fitted.
    fn option(&self, socket: SocketId, level: u32, name: u32, into: LeaseMut<'_>) -> Result<usize>;
    /// [Publishes](crate::readiness::publish) the socket's readiness to `list` until it is closed.
    fn watch(&self, socket: SocketId, list: ListId) -> Result<()>;
    /// The answer to `FIONREAD`, `SIOCOUTQ`, `SIOCOUTQNSD` or `SIOCATMARK`.
    fn measure(&self, socket: SocketId, command: u32) -> Result<u32>;
    /// The parcels that wait in a socket, or in the connections that it has not yet accepted, from
    /// the `skip`th on and as far as they fit. Returns how many.
    fn parcels(&self, socket: SocketId, skip: u32, into: &mut [Parcel]) -> Result<usize>;

    /// An `ioctl` on an interface, with a `struct ifreq` each way.
    fn configure(
        &self,
        command: u32,
        record: &[u8; INTERFACE_REQUEST],
        caller: &Caller,
        reply: LeaseMut<'_>,
    ) -> Result<()>;
    /// `SIOCGIFCONF`: writes the records that fit whole, and returns the length of them all.
    fn list_interfaces(&self, into: LeaseMut<'_>) -> Result<usize>;
    /// An `ioctl` that adds or removes a route, an IPv6 address or an ARP entry, on a socket of
    /// `family`. `device` is the name that a `struct rtentry` points to, if any.
    fn change_table(
        &self,
        family: u32,
        command: u32,
        record: &[u8],
        device: &[u8],
        caller: &Caller,
    ) -> Result<()>;
}
