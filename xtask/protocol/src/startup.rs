//! What a system file has the launcher set up: daemons and fixed addresses.

use core::ffi::CStr;
use core::net::Ipv4Addr;

use crate::parts::{part, sized};

pub const MAX_DAEMONS: usize = 64;

/// When a daemon that has ended is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Respawn {
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Daemon<'a> {
    pub respawn: Respawn,
    pub name: &'a str,
    /// Little-endian words: the user, the group, and any further groups.
    pub ids: &'a [u8],
    pub folder: &'a CStr,
    /// As in a [`Request`](crate::Request).
    pub arguments: &'a [u8],
    pub environment: &'a [u8],
}

impl<'a> Daemon<'a> {
    pub fn encode(self) -> impl Iterator<Item = u8> {
        let Self { respawn, name, ids, folder, arguments, environment } = self;
        let parts = [name.as_bytes(), ids, folder.to_bytes_with_nul(), arguments, environment];
        [respawn as u8].into_iter().chain(parts.into_iter().flat_map(sized))
    }

    /// Takes one from the front of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let all = [Respawn::Always, Respawn::OnFailure, Respawn::Never];
        Some(Self {
            respawn: *all.get(usize::from(*bytes.split_off_first()?))?,
            name: str::from_utf8(part(bytes)?).ok()?,
            ids: part(bytes).filter(|ids| ids.len() >= 8)?,
            folder: CStr::from_bytes_with_nul(part(bytes)?).ok()?,
            arguments: part(bytes)?,
            environment: part(bytes)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub interface: &'a str,
    pub address: Ipv4Addr,
    pub mask: Ipv4Addr,
    pub gateway: Option<Ipv4Addr>,
}

impl<'a> Address<'a> {
    pub fn encode(self) -> impl Iterator<Item = u8> {
        let numbers = [self.address, self.mask, self.gateway.unwrap_or(Ipv4Addr::UNSPECIFIED)];
        sized(self.interface.as_bytes()).chain(numbers.into_iter().flat_map(|it| it.octets()))
    }

    /// Takes one from the front of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let interface = str::from_utf8(part(bytes)?).ok()?;
        let mut number = || <[u8; 4]>::try_from(bytes.split_off(..4)?).ok().map(Ipv4Addr::from);
        let (address, mask, gateway) = (number()?, number()?, number()?);
        Some(Self {
            interface,
            address,
            mask,
            gateway: Some(gateway).filter(|it| !it.is_unspecified()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn daemons_and_addresses_arrive_whole_and_in_order() {
        let (respawn, ids) = (Respawn::OnFailure, &[1; 12]);
        let daemon =
            Daemon { respawn, name: "a", ids, folder: c"/b", arguments: b"c\0", environment: b"" };
        let (address, mask) = ([10, 0, 0, 2].into(), [255, 0, 0, 0].into());
        let address = Address { interface: "eth1", address, mask, gateway: None };
        let bytes = Vec::from_iter(daemon.encode().chain(address.encode()));
        let mut rest = &bytes[..];
        assert_eq!(
            (Daemon::decode(&mut rest), Address::decode(&mut rest)),
            (Some(daemon), Some(address))
        );
        assert_eq!((rest.len(), Daemon::decode(&mut &bytes[..20])), (0, None));
    }
}
