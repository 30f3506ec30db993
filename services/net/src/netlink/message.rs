//! The format of netlink's messages and their attributes.

use alloc::vec::Vec;
use core::net::IpAddr;

use linux_raw_sys::net::{AF_INET, AF_INET6};
use linux_raw_sys::netlink::{NLA_F_NESTED, NLA_F_NET_BYTEORDER};
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const ALIGNMENT: usize = 4;

/// `struct nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    pub len: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub id: u32,
}

/// A message's type and what follows its header.
pub struct Answer(u16, Vec<u8>);

impl Answer {
    pub fn new<T: IntoBytes + Immutable + ?Sized>(kind: u16, start: &T) -> Self {
        Self(kind, start.as_bytes().into())
    }

    pub fn with<T: IntoBytes + Immutable + ?Sized>(mut self, attribute: u16, value: &T) -> Self {
        let len = (ALIGNMENT + size_of_val(value)) as u16;
        self.1.extend([len, attribute].as_bytes().iter().chain(value.as_bytes()));
        self.1.resize(self.1.len().next_multiple_of(ALIGNMENT), 0);
        self
    }

    pub fn with_any<T: IntoBytes + Immutable>(self, attribute: u16, value: Option<T>) -> Self {
        value.into_iter().fold(self, |answer, value| answer.with(attribute, &value))
    }

    pub fn with_address(self, attribute: u16, address: Option<IpAddr>) -> Self {
        match address {
            Some(IpAddr::V4(address)) => self.with(attribute, &address.octets()),
            Some(IpAddr::V6(address)) => self.with(attribute, &address.octets()),
            None => self,
        }
    }

    pub fn body(&self) -> &[u8] {
        &self.1
    }

    pub fn encode(&self, request: Header, flags: u32) -> Vec<u8> {
        let len = (size_of::<Header>() + self.1.len()) as u32;
        [Header { len, kind: self.0, flags: flags as u16, ..request }.as_bytes(), &self.1].concat()
    }
}

pub fn family_of(address: IpAddr) -> u8 {
    (if address.is_ipv4() { AF_INET } else { AF_INET6 }) as u8
}

/// The attributes of a request.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// A request's fixed part, and its attributes.
    pub fn after<T: FromBytes>(body: &'a [u8]) -> Result<(T, Self)> {
        T::read_from_prefix(body)
            .map(|(start, rest)| (start, Self(rest)))
            .map_err(|_| Errno::EINVAL)
    }

    /// Each one's type and value. Like Linux, it ignores whatever follows a bad length.
    pub fn iter(mut self) -> impl Iterator<Item = (u16, &'a [u8])> {
        core::iter::from_fn(move || {
            let ([len, kind], _) = <[u16; 2]>::read_from_prefix(self.0).ok()?;
            let value = self.0.get(ALIGNMENT..len.into())?;
            self.0 = self.0.get(usize::from(len).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
            Some((kind & !(NLA_F_NESTED | NLA_F_NET_BYTEORDER) as u16, value))
        })
    }

    /// Refuses a request that asks for anything else, which would otherwise seem to have been done.
    pub fn only(self, known: &[u16]) -> Result<()> {
        if self.iter().all(|(kind, _)| known.contains(&kind)) {
            Ok(())
        } else {
            Err(Errno::EOPNOTSUPP)
        }
    }

    pub fn bytes(self, wanted: u16) -> Option<&'a [u8]> {
        self.iter().filter(|(kind, _)| *kind == wanted).last().map(|(_, value)| value)
    }

    pub fn get<T: FromBytes>(self, wanted: u16) -> Result<Option<T>> {
        self.bytes(wanted).map(crate::options::decode).transpose()
    }

    pub fn address(self, wanted: u16, family: u8) -> Result<Option<IpAddr>> {
        match family.into() {
            AF_INET => Ok(self.get::<[u8; 4]>(wanted)?.map(IpAddr::from)),
            AF_INET6 => Ok(self.get::<[u8; 16]>(wanted)?.map(IpAddr::from)),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }
}
