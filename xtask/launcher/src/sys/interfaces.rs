//! The calls that configure network interfaces.

use core::net::Ipv4Addr;

use linux_raw_sys::general::{__NR_ioctl, __NR_socket, O_CLOEXEC};
use linux_raw_sys::{ioctl, net};

use super::{Errno, Fd, Result};
use crate::arch;

const RTF_UP: u16 = 1;
const RTF_GATEWAY: u16 = 2;

/// A `struct sockaddr_in`.
fn socket_address(address: Ipv4Addr) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..2].copy_from_slice(&(net::AF_INET as u16).to_ne_bytes());
    bytes[4..8].copy_from_slice(&address.octets());
    bytes
}

/// A `struct ifreq`.
#[repr(C, align(8))]
#[derive(Default)]
pub struct Interface {
    name: [u8; 16],
    value: [u8; 24],
}

impl Interface {
    pub fn new(name: &str) -> Self {
        let mut request = Self::default();
        request.name[..name.len()].copy_from_slice(name.as_bytes());
        request
    }

    pub fn flags(&self) -> u16 {
        u16::from_ne_bytes([self.value[0], self.value[1]])
    }

    pub fn with_flags(mut self, flags: u16) -> Self {
        self.value[..2].copy_from_slice(&flags.to_ne_bytes());
        self
    }

    pub fn with_address(mut self, address: Ipv4Addr) -> Self {
        self.value[..16].copy_from_slice(&socket_address(address));
        self
    }
}

/// A `struct rtentry`.
#[repr(C)]
#[derive(Default)]
struct Route {
    unused: u64,
    destination: [u8; 16],
    gateway: [u8; 16],
    mask: [u8; 16],
    flags: u16,
    rest: [u64; 7],
}

impl Fd {
    pub fn inet_socket() -> Result<Self> {
        Ok(Self(call!(__NR_socket, net::AF_INET, net::SOCK_DGRAM | O_CLOEXEC)? as i32))
    }

    /// Makes one of the `SIOC` requests whose [`Interface`] holds no pointer.
    pub fn interface(&self, request: u32, mut about: Interface) -> Result<Interface> {
        call!(__NR_ioctl, self.0, request, &raw mut about).map(|_| about)
    }

    pub fn add_default_route(&self, gateway: Ipv4Addr) -> Result<()> {
        let any = socket_address(Ipv4Addr::UNSPECIFIED);
        let (gateway, flags) = (socket_address(gateway), RTF_UP | RTF_GATEWAY);
        let route = Route { destination: any, gateway, mask: any, flags, ..Route::default() };
        call!(__NR_ioctl, self.0, ioctl::SIOCADDRT, &raw const route).map(drop)
    }
}
