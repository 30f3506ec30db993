//! Brings up the loopback and the link.

use core::net::Ipv4Addr;

use linux_raw_sys::errno::{EAFNOSUPPORT, ENOSYS, ETIMEDOUT};
use linux_raw_sys::ioctl::{SIOCGIFADDR, SIOCGIFFLAGS, SIOCSIFADDR, SIOCSIFFLAGS, SIOCSIFNETMASK};
use linux_raw_sys::net::net_device_flags::{IFF_RUNNING, IFF_UP};
use tessera_launch_protocol::{Address, Link};

use crate::sys::{self, Errno, Fd, Interface};
use crate::{Failure, Step, setup};

const LINK: &str = "eth0";
/// What the DHCP server of QEMU's user network gives.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const MASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// For the link to appear, and again for its carrier: a USB device is found after boot, and
/// Ethernet takes seconds to agree on a speed.
const HARDWARE_MILLIS: u32 = 30_000;
const LEASE_MILLIS: u32 = 5_000;

/// Gives an interface the system file's address, which ends DHCP there.
pub fn fix(Address { interface, address, mask, gateway }: Address) -> Result<(), Failure> {
    let socket = Fd::inet_socket().step("make a socket")?;
    wait(HARDWARE_MILLIS, || flags(&socket, interface).is_ok()).step("find the interface")?;
    configure(&socket, interface, address, mask).step("set the address")?;
    gateway.map_or(Ok(()), |it| socket.add_default_route(it)).step("add the default route")
}

pub fn start(link: Link) -> Result<(), Failure> {
    let socket = match Fd::inet_socket() {
        // A system may have no network service.
        Err(Errno(ENOSYS | EAFNOSUPPORT)) => return Ok(()),
        socket => socket.step("make a socket")?,
    };
    raise(&socket, "lo").step("bring up lo")?;
    if link == Link::None {
        return Ok(());
    }
    wait(HARDWARE_MILLIS, || flags(&socket, LINK).is_ok()).step("find eth0")?;
    if link != Link::Leased {
        configure(&socket, LINK, ADDRESS, MASK).step("configure eth0")?;
    }
    let running = || flags(&socket, LINK).is_ok_and(|flags| flags & IFF_RUNNING as u16 != 0);
    wait(HARDWARE_MILLIS, running).step("get a carrier on eth0")?;
    let leased = || socket.interface(SIOCGIFADDR, Interface::new(LINK)).is_ok();
    match link {
        Link::Leased => wait(LEASE_MILLIS, leased).step("get an address for eth0 by DHCP"),
        Link::Routed => socket.add_default_route(GATEWAY).step("add the default route"),
        Link::Fixed | Link::None => Ok(()),
    }
}

fn wait(millis: u32, done: impl FnMut() -> bool) -> sys::Result<()> {
    if setup::retry(millis, done) { Ok(()) } else { Err(Errno(ETIMEDOUT)) }
}

fn flags(socket: &Fd, name: &str) -> sys::Result<u16> {
    socket.interface(SIOCGIFFLAGS, Interface::new(name)).map(|answer| answer.flags())
}

fn raise(socket: &Fd, name: &str) -> sys::Result<()> {
    let raised = Interface::new(name).with_flags(flags(socket, name)? | IFF_UP as u16);
    socket.interface(SIOCSIFFLAGS, raised).map(drop)
}

fn configure(socket: &Fd, name: &str, address: Ipv4Addr, mask: Ipv4Addr) -> sys::Result<()> {
    socket.interface(SIOCSIFADDR, Interface::new(name).with_address(address))?;
    socket.interface(SIOCSIFNETMASK, Interface::new(name).with_address(mask))?;
    raise(socket, name)
}
