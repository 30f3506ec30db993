//! What procfs and sysfs show of the network, in Linux's formats.

use alloc::string::String;
use alloc::sync::Arc;
use core::fmt::{self, Display, Write};
use core::net::{IpAddr, SocketAddr};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::*;
use linux_raw_sys::netlink::{RTN_UNICAST, rt_scope_t::*};
use tessera_interfaces::Result;
use tessera_interfaces::network_info::{InterfaceFacts, NetworkInfo, Setting, Table};
use tessera_interfaces::sockets::Whose;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::transfer::room_for;
use tessera_runtime::{Errno, Faults, LeaseMut};

use crate::inet::address;
use crate::ip::routes::{self, Entry, RTF_GATEWAY, RTF_HOST, RTF_REJECT, RTF_UP};
use crate::ip::{Name, Reach};
use crate::socket::{Measure, Socket};
use crate::{Net, options};

/// Writes what fits in a lease, a page at a time, and counts it all.
struct Sheet<'a> {
    into: LeaseMut<'a>,
    len: usize,
    unwritten: String,
}

impl Sheet<'_> {
    fn flush(&mut self) {
        self.into.slice(self.len, usize::MAX).write(self.unwritten.as_bytes(), Faults::Take);
        self.len += self.unwritten.len();
        self.unwritten.clear();
    }

    /// Adds a line, padded to `width`.
    fn line(&mut self, width: usize, text: fmt::Arguments<'_>) {
        let start = self.unwritten.len();
        let _ = self.unwritten.write_fmt(text);
        let padding = width.saturating_sub(self.unwritten.len() - start);
        let _ = writeln!(self.unwritten, "{:padding$}", "");
        if self.unwritten.len() >= PAGE_SIZE {
            self.flush();
        }
    }
}

macro_rules! row {
    ($sheet:expr, $width:expr, $($text:tt)*) => { $sheet.line($width, format_args!($($text)*)) };
}

/// An address as words of this machine, in hexadecimal.
fn words(address: IpAddr) -> impl Display {
    fmt::from_fn(move |f| {
        let octets = address::as_v6(address).octets();
        let own = &octets[if address.is_ipv4() { 12 } else { 0 }..];
        own.as_chunks().0.iter().try_for_each(|word| write!(f, "{:08X}", u32::from_ne_bytes(*word)))
    })
}

fn route_flags(route: &Entry) -> u32 {
    let flag = |flag, is_set| if is_set { flag } else { 0 };
    flag(RTF_GATEWAY, route.gateway.is_some())
        | flag(RTF_HOST, route.to.address.is_ipv4() && route.to.len == 32)
        | flag(RTF_REJECT, route.kind != RTN_UNICAST as u8)
        | RTF_UP
}

impl Net {
    fn name_of(&self, index: u32) -> Name {
        self.ip.interface(index).map_or(Name::new(b"*"), |interface| interface.name())
    }

    fn show_devices(&self, sheet: &mut Sheet<'_>) {
        const RECEIVE: &str = "bytes    packets errs drop fifo frame compressed multicast";
        const TRANSMIT: &str = "bytes    packets errs drop fifo colls carrier compressed";
        row!(sheet, 0, "Inter-|{:58}|  Transmit", "   Receive");
        row!(sheet, 0, " face |{RECEIVE}|{TRANSMIT}");
        for interface in self.ip.interfaces() {
            let ([a, b, c, d], [e, f, g, h]) = (interface.received.read(), interface.sent.read());
            let (name, none) = (interface.name(), "   0     0");
            row!(
                sheet,
                0,
                "{name:>6}: {b:7} {a:7} {c:4} {d:4} {none} {:10} {:9} {f:8} {e:7} {g:4} {h:4} {none} {:7} {:10}",
                0,
                0,
                0,
                0
            );
        }
    }

    fn show_routes(&self, sheet: &mut Sheet<'_>, v6: bool) {
        if !v6 {
            row!(
                sheet,
                127,
                "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"
            );
        }
        for route in self.ip.routes().iter().filter(|route| route.to.address.is_ipv6() == v6) {
            let (name, flags, Entry { to, metric, .. }) =
                (self.name_of(route.interface), route_flags(route), route);
            let ends = [to.address, route.gateway.unwrap_or(routes::unspecified(to.address))];
            if v6 {
                let ([target, gateway], len) =
                    (ends.map(|end| address::as_v6(end).to_bits()), to.len);
                row!(
                    sheet,
                    0,
                    "{target:032x} {len:02x} {:032x} 00 {gateway:032x} {metric:08x} 00000001 00000000 {flags:08x} {name:>8}",
                    0
                );
            } else {
                let ([target, gateway], mask) =
                    (ends.map(words), words(routes::mask(to.len).into()));
                row!(
                    sheet,
                    127,
                    "{name}\t{target}\t{gateway}\t{flags:04X}\t0\t0\t{metric}\t{mask}\t0\t0\t0"
                );
            }
        }
    }

    fn show_arp(&self, sheet: &mut Sheet<'_>) {
        row!(
            sheet,
            0,
            "IP address       HW type     Flags       HW address            Mask     Device"
        );
        for (index, address, one) in self.ip.neighbours().iter().filter(|one| one.1.is_ipv4()) {
            // `ATF_COM` and `ATF_PERM`.
            let flags =
                2 * u8::from(one.hardware.is_some()) + 4 * u8::from(one.reach == Reach::Permanent);
            let (hardware, name) =
                (InterfaceFacts::show(one.hardware.unwrap_or_default().0), self.name_of(*index));
            row!(sheet, 0, "{address:16} 0x1         0x{flags:<10x}{hardware}     *        {name}");
        }
    }

    fn show_addresses(&self, sheet: &mut Sheet<'_>) {
        for own in self.ip.addresses_in_order().iter().filter(|own| own.local.is_ipv6()) {
            let scopes = [(RT_SCOPE_HOST, 0x10), (RT_SCOPE_LINK, 0x20), (RT_SCOPE_SITE, 0x40)];
            let scope =
                scopes.iter().find(|scope| scope.0 as u8 == own.scope).map_or(0, |scope| scope.1);
            let (address, flags) =
                (address::as_v6(own.local).to_bits(), own.flags_at(self.ip.timers.now()) as u8);
            let (index, len, name) = (own.interface, own.subnet.len, self.name_of(own.interface));
            row!(
                sheet,
                0,
                "{address:032x} {index:02x} {len:02x} {scope:02x} {flags:02x} {name:>8}"
            );
        }
    }

    fn show_lease(&self, sheet: &mut Sheet<'_>) {
        let Some(lease) = self.ip.lease() else { return row!(sheet, 0, "#MANUAL") };
        row!(sheet, 0, "#PROTO: DHCP");
        lease.domain.iter().for_each(|domain| row!(sheet, 0, "domain {domain}"));
        lease.name_servers.iter().for_each(|server| row!(sheet, 0, "nameserver {server}"));
        row!(sheet, 0, "bootserver {}", lease.server);
    }

    /// Shows `visit` the open sockets of a family, with no lock held.
    fn each_socket(&self, family: u32, mut visit: impl FnMut(&dyn Socket)) -> Result<()> {
        let mut all = room_for::<Arc<dyn Socket>>(self.sockets.count())?;
        self.sockets.for_each(|socket| {
            if socket.base().class.family == family && all.len() < all.capacity() {
                all.push(socket.clone());
            }
        });
        all.iter().for_each(|socket| visit(&**socket));
        Ok(())
    }

    /// The inodes are fs's, so they are shown as 0.
    fn show_sockets(&self, sheet: &mut Sheet<'_>, family: u32, kind: u32) -> Result<()> {
        /// `TCP_CLOSE` and `TCP_ESTABLISHED`.
        const STATES: [u8; 2] = [7, 1];
        const REST: &str = "st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode";
        let (is_tcp, mut number) = (kind == SOCK_STREAM, 0);
        let (width, digits) = if is_tcp { (149, 4) } else { (127, 5) };
        let (width, more) = (
            if family == AF_INET { width } else { 0 },
            if is_tcp { "" } else { " ref pointer drops" },
        );
        match family {
            AF_INET => {
                row!(sheet, width, "{:>digits$}  local_address rem_address   {REST}{more}", "sl")
            }
            _ => row!(sheet, 0, "  sl  {:38}{:38}{REST}{more}", "local_address", "remote_address"),
        }
        self.each_socket(family, |socket| {
            let end = |whose| address::decode(family, &socket.name(whose)?);
            let (class, peer) = (socket.base().class, end(Whose::LastPeer));
            let (true, Ok(own)) = (class.kind == kind && (kind != SOCK_DGRAM || class.protocol == SOL_UDP), end(Whose::Own)) else { return };
            let info = options::get(self, socket, SOL_TCP, TCP_INFO).ok().filter(|_| is_tcp);
            let state = info.map_or(STATES[usize::from(peer.is_ok())], |info| info[0]);
            if own.port() == 0 || is_tcp && state == STATES[0] {
                return;
            }
            let nobody = SocketAddr::new(address::any(family), 0);
            let [own, peer] = [own, peer.unwrap_or(nobody)].map(|end| {
                let ip = if family == AF_INET { end.ip() } else { address::as_v6(end.ip()).into() };
                fmt::from_fn(move |f| write!(f, "{}:{:04X}", words(ip), end.port()))
            });
            let [unsent, unread] = [Measure::Unsent, Measure::Unread].map(|what| socket.measure(what).unwrap_or(0));
            let (user, more) = (socket.base().owner, if is_tcp { "" } else { " 0" });
            row!(sheet, width, "{number:digits$}: {own} {peer} {state:02X} {unsent:08X}:{unread:08X} 00:00000000 00000000 {user:5}        0 0 1 0000000000000000{more}");
            number += 1;
        })
    }

    fn show_unix(&self, sheet: &mut Sheet<'_>) -> Result<()> {
        row!(sheet, 0, "Num       RefCount Protocol Flags    Type St Inode Path");
        self.each_socket(AF_UNIX, |socket| {
            let accepts = options::get(self, socket, SOL_SOCKET, SO_ACCEPTCONN);
            let flags = u32::from(accepts.is_ok_and(|value| value[0] != 0)) << 16;
            // `SS_CONNECTED` and `SS_UNCONNECTED`.
            let (state, kind) = (if socket.name(Whose::Peer).is_ok() { 3 } else { 1 }, socket.base().class.kind);
            let Ok(own) = socket.name(Whose::Own) else { return };
            let name = own.path().unwrap_or(own.unix_name().unwrap_or_default());
            let (gap, name) = (if name.is_empty() { "" } else { " " }, String::from_utf8_lossy(name).replace('\0', "@"));
            row!(sheet, 0, "0000000000000000: 00000002 00000000 {flags:08X} {kind:04X} {state:02X}     0{gap}{name}");
        })
    }
}

impl NetworkInfo for Net {
    fn table(&self, table: Table, into: LeaseMut<'_>) -> Result<usize> {
        let sheet = &mut Sheet { into, len: 0, unwritten: String::new() };
        match table {
            Table::Devices => self.show_devices(sheet),
            Table::Routes => self.show_routes(sheet, false),
            Table::Routes6 => self.show_routes(sheet, true),
            Table::Arp => self.show_arp(sheet),
            Table::Addresses6 => self.show_addresses(sheet),
            Table::Lease => self.show_lease(sheet),
            Table::Tcp => self.show_sockets(sheet, AF_INET, SOCK_STREAM)?,
            Table::Tcp6 => self.show_sockets(sheet, AF_INET6, SOCK_STREAM)?,
            Table::Udp => self.show_sockets(sheet, AF_INET, SOCK_DGRAM)?,
            Table::Udp6 => self.show_sockets(sheet, AF_INET6, SOCK_DGRAM)?,
            Table::Raw => self.show_sockets(sheet, AF_INET, SOCK_RAW)?,
            Table::Raw6 => self.show_sockets(sheet, AF_INET6, SOCK_RAW)?,
            Table::Unix => self.show_unix(sheet)?,
        }
        sheet.flush();
        Ok(sheet.len)
    }

    fn interface(&self, index: u32, into: &mut InterfaceFacts) -> Result<()> {
        let interface = self.ip.interface(index)?;
        *into = InterfaceFacts {
            name: interface.name().0,
            state: Name::new(interface.operational_state().1.as_bytes()).0,
            received: interface.received.read(),
            sent: interface.sent.read(),
            index,
            flags: interface.flags(),
            mtu: interface.mtu(),
            queue_length: interface.queue_length.load(Relaxed),
            hardware_type: interface.hardware_type(),
            address: interface.hardware_address(),
            broadcast: interface.hardware_broadcast(),
            padding: [0; _],
        };
        Ok(())
    }

    fn setting(&self, which: Setting) -> Result<u32> {
        Ok(match which {
            Setting::Forwarding => self.ip.is_forwarding(false).into(),
            Setting::Forwarding6 => self.ip.is_forwarding(true).into(),
            Setting::Masquerade => self.ip.outside(),
            Setting::Flows => self.ip.translated_flows() as u32,
            Setting::FirstEchoGroup => self.echo_groups.0[0].load(Relaxed),
            Setting::LastEchoGroup => self.echo_groups.0[1].load(Relaxed),
        })
    }

    fn tune(&self, which: Setting, value: u32) -> Result<()> {
        match which {
            Setting::Forwarding => self.ip.set_forwarding(false, value != 0),
            Setting::Forwarding6 => self.ip.set_forwarding(true, value != 0),
            Setting::Masquerade => self.ip.set_outside(value)?,
            Setting::Flows => return Err(Errno::EPERM),
            _ if value == u32::MAX => return Err(Errno::EINVAL),
            Setting::FirstEchoGroup => self.echo_groups.0[0].store(value, Relaxed),
            Setting::LastEchoGroup => self.echo_groups.0[1].store(value, Relaxed),
        }
        Ok(())
    }
}
