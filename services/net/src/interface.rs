//! A network interface, and the `ioctl`s on it. There is only loopback so far.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::CAP_NET_ADMIN;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::AF_INET;
use linux_raw_sys::net::net_device_flags::{self, *};
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Caller, INTERFACE_REQUEST};
use tessera_runtime::Errno;

use crate::inet;

pub const NAME: &[u8] = b"lo\0";
pub const INDEX: u32 = 1;
pub const MTU: u32 = 65536;
pub const QUEUE_LENGTH: u32 = 1000;
/// `ARPHRD_LOOPBACK`.
pub const HARDWARE: u16 = 772;
/// Its addresses, each with the length of its prefix.
pub const ADDRESSES: [(IpAddr, u8); 2] =
    [(IpAddr::V4(Ipv4Addr::LOCALHOST), 8), (IpAddr::V6(Ipv6Addr::LOCALHOST), 128)];

/// A `struct ifreq` is a name this long, and a value.
const NAME_SIZE: usize = 16;
const SETTABLE: [net_device_flags; 7] =
    [IFF_UP, IFF_DEBUG, IFF_NOTRAILERS, IFF_NOARP, IFF_PROMISC, IFF_ALLMULTI, IFF_MULTICAST];

type Request = [u8; INTERFACE_REQUEST];

pub struct Interface {
    /// The `IFF_*` that can be set.
    flags: AtomicU32,
}

/// Whether `name`, which may end in a NUL, is the interface's.
pub fn is_named(name: &[u8]) -> bool {
    name.split(|&byte| byte == 0).next() == NAME.strip_suffix(&[0])
}

fn answer(value: &[u8]) -> Request {
    let mut request = [0; _];
    request[..NAME.len()].copy_from_slice(NAME);
    request[NAME_SIZE..][..value.len()].copy_from_slice(value);
    request
}

fn answer_address(address: Ipv4Addr) -> Request {
    answer(inet::address::encode(AF_INET, SocketAddr::new(address.into(), 0)).bytes())
}

impl Interface {
    /// It starts up, because nobody would raise it again after a restart.
    pub fn loopback() -> Self {
        Self { flags: AtomicU32::new(IFF_UP as u32) }
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.flags.load(Relaxed) & IFF_UP as u32 != 0
    }

    pub fn flags(&self) -> u32 {
        let running = if self.is_up() { IFF_RUNNING as u32 | IFF_LOWER_UP as u32 } else { 0 };
        self.flags.load(Relaxed) | IFF_LOOPBACK as u32 | running
    }

    /// Its part of `SIOCGIFCONF`.
    pub fn address_record(&self) -> Request {
        answer_address(Ipv4Addr::LOCALHOST)
    }

    /// Serves an `ioctl`, and returns the answer if it is a question.
    pub fn configure(
        &self,
        command: u32,
        request: &Request,
        caller: &Caller,
    ) -> Result<Option<Request>> {
        let (name, value) = request.split_at(NAME_SIZE);
        let answer = match command {
            SIOCGIFNAME if value.starts_with(&INDEX.to_ne_bytes()) => {
                return Ok(Some(answer(value)));
            }
            SIOCGIFNAME => return Err(Errno::ENODEV),
            SIOCGIFINDEX => Some(answer(&INDEX.to_ne_bytes())),
            SIOCGIFFLAGS => Some(answer(&(self.flags() as u16).to_ne_bytes())),
            SIOCGIFMTU => Some(answer(&MTU.to_ne_bytes())),
            SIOCGIFTXQLEN => Some(answer(&QUEUE_LENGTH.to_ne_bytes())),
            SIOCGIFHWADDR => Some(answer(&HARDWARE.to_ne_bytes())),
            SIOCGIFMETRIC | SIOCGIFMAP => Some(answer(&[])),
            SIOCGIFADDR | SIOCGIFDSTADDR => Some(self.address_record()),
            SIOCGIFNETMASK => Some(answer_address(Ipv4Addr::from_bits(!(!0 >> ADDRESSES[0].1)))),
            SIOCGIFBRDADDR => Some(answer_address(Ipv4Addr::UNSPECIFIED)),
            SIOCSIFFLAGS if caller.is_capable(CAP_NET_ADMIN) => None,
            SIOCSIFFLAGS => return Err(Errno::EPERM),
            _ => return Err(Errno::ENOTTY),
        };
        if !is_named(name) {
            return Err(Errno::ENODEV);
        }
        if command == SIOCSIFFLAGS {
            let settable = SETTABLE.iter().fold(0, |all, flag| all | *flag as u32);
            let flags = u16::from_ne_bytes([value[0], value[1]]);
            self.flags.store(u32::from(flags) & settable, Relaxed);
        }
        Ok(answer)
    }
}
