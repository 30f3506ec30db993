//! The `ioctl`s on interfaces (`netdevice(7)`).

mod tables;

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::CAP_NET_ADMIN;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::AF_INET;
use linux_raw_sys::net::net_device_flags::IFF_UP;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Address, Caller, INTERFACE_REQUEST};
use tessera_runtime::Errno;

pub use self::tables::change_table;
use crate::inet::address;
use crate::ip::routes::{self, Prefix};
use crate::ip::{Assigned, Interface, Name, Origin, Stack};
use crate::options::decode;

/// A `struct ifreq`: a name, and a value.
type Request = [u8; INTERFACE_REQUEST];

fn answer(name: Name, value: &[u8]) -> Request {
    let mut request = [0; _];
    request.iter_mut().zip(name.0.iter().chain(value)).for_each(|(to, from)| *to = *from);
    request
}

fn answer_address(name: Name, address: IpAddr) -> Request {
    answer(name, address::encode(AF_INET, SocketAddr::new(address, 0)).bytes())
}

/// The address in a `struct sockaddr_in`.
fn read_address(bytes: &[u8]) -> Result<Ipv4Addr> {
    match address::decode(AF_INET, &Address::of(&[&decode::<[u8; 16]>(bytes)?]))?.ip() {
        IpAddr::V4(address) => Ok(address),
        IpAddr::V6(_) => Err(Errno::EAFNOSUPPORT),
    }
}

/// The interface of a label such as `eth0:1`.
fn find(ip: &Stack, label: Name) -> Result<&Interface> {
    ip.named(Name::new(label.text().split(|&byte| byte == b':').next().unwrap_or_default()))
}

/// Every IPv4 address, with its label.
fn labelled(ip: &Stack) -> impl Iterator<Item = (Name, Assigned)> {
    let all = ip.addresses().into_iter().filter(|own| own.local.is_ipv4());
    all.filter_map(|own| Some((own.label.unwrap_or(ip.interface(own.interface).ok()?.name()), own)))
}

/// The answer to `SIOCGIFCONF`.
pub fn list(ip: &Stack) -> Vec<Request> {
    labelled(ip).map(|(label, own)| answer_address(label, own.local)).collect()
}

/// Serves an `ioctl`, and returns the answer if it is a question.
pub fn serve(ip: &Stack, command: u32, request: &Request, by: &Caller) -> Result<Option<Request>> {
    let (label, value) = (Name::new(request), &request[size_of::<Name>()..]);
    let interface = || find(ip, label);
    let own = || labelled(ip).find(|(other, _)| *other == label).map(|(_, own)| own);
    let of_address = |part: fn(&Assigned) -> IpAddr| {
        interface()?;
        own().map(|own| answer_address(label, part(&own))).ok_or(Errno::EADDRNOTAVAIL)
    };
    let number = |number: u32| answer(label, &number.to_ne_bytes());
    Ok(Some(match command {
        SIOCGIFNAME => answer(ip.interface(decode(value)?)?.name(), value),
        SIOCGIFINDEX => number(interface()?.index),
        SIOCGIFFLAGS => answer(label, &(interface()?.flags() as u16).to_ne_bytes()),
        SIOCGIFMTU => number(interface()?.mtu()),
        SIOCGIFTXQLEN => number(interface()?.queue_length.load(Relaxed)),
        SIOCGIFHWADDR => {
            let (kind, hardware) = (interface()?.hardware_type(), interface()?.hardware_address());
            answer(label, &[&kind.to_ne_bytes()[..], &hardware].concat())
        }
        SIOCGIFMETRIC | SIOCGIFMAP => interface().map(|_| number(0))?,
        SIOCGIFADDR => of_address(|own| own.local)?,
        SIOCGIFDSTADDR => of_address(|own| own.subnet.address)?,
        SIOCGIFNETMASK => of_address(|own| routes::mask(own.subnet.len).into())?,
        SIOCGIFBRDADDR => of_address(|own| own.broadcast.unwrap_or(Ipv4Addr::UNSPECIFIED).into())?,
        SIOCSIFFLAGS | SIOCSIFMTU | SIOCSIFTXQLEN | SIOCSIFNAME | SIOCSIFHWADDR | SIOCSIFMETRIC
        | SIOCSIFADDR | SIOCSIFDSTADDR | SIOCSIFNETMASK | SIOCSIFBRDADDR => {
            if !by.is_capable(CAP_NET_ADMIN) {
                return Err(Errno::EPERM);
            }
            return set(ip, (interface()?, label, own()), command, value).map(|()| None);
        }
        _ => return Err(Errno::ENOTTY),
    }))
}

fn set(
    ip: &Stack,
    (interface, label, own): (&Interface, Name, Option<Assigned>),
    command: u32,
    value: &[u8],
) -> Result<()> {
    match command {
        // An alias that is taken down goes away.
        SIOCSIFFLAGS if label != interface.name() => {
            let own = own.ok_or(Errno::EADDRNOTAVAIL)?;
            if decode::<u16>(value)? & IFF_UP as u16 == 0 {
                ip.remove_address(&own)?;
            }
        }
        SIOCSIFFLAGS => ip.set_flags(interface, decode::<u16>(value)?.into(), u16::MAX.into()),
        SIOCSIFMTU => ip.set_mtu(interface, decode(value)?)?,
        SIOCSIFTXQLEN => {
            let len = u32::try_from(decode::<i32>(value)?).map_err(|_| Errno::EINVAL)?;
            interface.queue_length.store(len, Relaxed);
        }
        SIOCSIFNAME => ip.rename(interface, Name::new(value))?,
        SIOCSIFHWADDR | SIOCSIFMETRIC => return Err(Errno::EOPNOTSUPP),
        _ => {
            let given = read_address(value).map_err(|_| Errno::EINVAL)?;
            let new = match command {
                SIOCSIFADDR if own.is_some_and(|own| own.local == given) => return Ok(()),
                SIOCSIFADDR if given.is_multicast() => return Err(Errno::EINVAL),
                SIOCSIFADDR => classful(interface, label, given),
                _ => Some(amended(own.ok_or(Errno::EADDRNOTAVAIL)?, command, given)?),
            };
            let facts = |own: Assigned| (own.local, own.subnet, own.broadcast);
            if own.map(facts) != new.map(facts) {
                own.map_or(Ok(()), |own| ip.remove_address(&own))?;
                new.map_or(Ok(()), |new| ip.add_address(new, false))?;
            }
        }
    }
    Ok(())
}

/// An address with the mask of its class. The wildcard stands for none.
fn classful(interface: &Interface, label: Name, address: Ipv4Addr) -> Option<Assigned> {
    let mut new =
        Assigned::new(interface.index, address.into(), routes::class_len(address), Origin::Manual);
    new.broadcast = new.subnet_broadcast().filter(|_| !interface.is_loopback());
    new.label = Some(label).filter(|label| *label != interface.name());
    Some(new).filter(|_| !address.is_unspecified())
}

fn amended(old: Assigned, command: u32, given: Ipv4Addr) -> Result<Assigned> {
    let mut new = old;
    (new.origin, new.flags) = (Origin::Manual, 0);
    match command {
        SIOCSIFDSTADDR => new.subnet = Prefix { address: given.into(), ..old.subnet },
        SIOCSIFBRDADDR => new.broadcast = Some(given).filter(|given| !given.is_unspecified()),
        _ => {
            new.subnet.len = routes::mask_len(given).ok_or(Errno::EINVAL)?;
            if old.broadcast == old.subnet_broadcast() {
                new.broadcast = new.subnet_broadcast();
            }
        }
    }
    Ok(new)
}
