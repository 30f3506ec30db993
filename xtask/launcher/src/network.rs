//! Brings up the loopback and the link.

use core::net::Ipv4Addr;

use linux_raw_sys::errno::{EAFNOSUPPORT, ENODEV, ENOSYS, ETIMEDOUT};
use linux_raw_sys::ioctl::{SIOCGIFADDR, SIOCGIFFLAGS, SIOCSIFADDR, SIOCSIFFLAGS, SIOCSIFNETMASK};
use linux_raw_sys::net::net_device_flags::{IFF_RUNNING, IFF_UP};
use tessera_launch_protocol::Link;

use crate::sys::{self, Errno, Fd, Interface};
use crate::{Failure, Step, setup};

const LINK: &str = "eth0";
/// What the DHCP server of QEMU's user network gives.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const MASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const PATIENCE_MILLIS: u32 = 5_000;

pub fn start(link: Link) -> Result<(), Failure> {
    let socket = match Fd::inet_socket() {
        // A system may have no network service.
        Err(Errno(ENOSYS | EAFNOSUPPORT)) => return Ok(()),
        socket => socket.step("make a socket")?,
    };
    raise(&socket, "lo").step("bring up lo")?;
    match link {
        Link::None => Ok(()),
        Link::Leased => await_lease(&socket).step("get an address for eth0 by DHCP"),
        Link::Fixed => configure(&socket).step("configure eth0"),
        Link::Routed => {
            configure(&socket).step("configure eth0")?;
            socket.add_default_route(GATEWAY).step("add the default route")
        }
    }
}

fn flags(socket: &Fd, name: &str) -> sys::Result<u16> {
    socket.interface(SIOCGIFFLAGS, Interface::new(name)).map(|answer| answer.flags())
}

fn raise(socket: &Fd, name: &str) -> sys::Result<()> {
    let raised = Interface::new(name).with_flags(flags(socket, name)? | IFF_UP as u16);
    socket.interface(SIOCSIFFLAGS, raised).map(drop)
}

fn await_lease(socket: &Fd) -> sys::Result<()> {
    // A system may have no driver for it.
    let settled = || {
        let address = socket.interface(SIOCGIFADDR, Interface::new(LINK));
        matches!(address, Ok(_) | Err(Errno(ENODEV)))
    };
    if setup::retry(PATIENCE_MILLIS, settled) { Ok(()) } else { Err(Errno(ETIMEDOUT)) }
}

fn configure(socket: &Fd) -> sys::Result<()> {
    socket.interface(SIOCSIFADDR, Interface::new(LINK).with_address(ADDRESS))?;
    socket.interface(SIOCSIFNETMASK, Interface::new(LINK).with_address(MASK))?;
    raise(socket, LINK)?;
    let running = || flags(socket, LINK).is_ok_and(|flags| flags & IFF_RUNNING as u16 != 0);
    if setup::retry(PATIENCE_MILLIS, running) { Ok(()) } else { Err(Errno(ETIMEDOUT)) }
}
