//! The DHCP client that each link has (RFC 2131).
//!
//! smoltcp's own works only inside one of its interfaces, with a second ARP cache and routing table.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

use linux_raw_sys::netlink::RTPROT_BOOT;
use smoltcp::wire::*;
use tessera_interfaces::Result;
use tessera_runtime::Instant;

use super::config::Config;
use super::links::Link;
use super::routes::{self, Entry};
use super::{Assigned, Header, Interface, Origin, Packet, Path, Stack, random_word};
use crate::timers::{MILLISECOND, SECOND};

const MASK: u8 = 1;
const ROUTERS: u8 = 3;
const NAME_SERVERS: u8 = 6;
const DOMAIN: u8 = 15;
/// What BOOTP's relays expect (RFC 1542, 2.1).
const MIN_MESSAGE: usize = 300;
/// The pause after the first try. It doubles eight times, to about a minute.
const FIRST_PAUSE: u64 = 250 * MILLISECOND;
const REQUEST_TRIES: u32 = 5;
const MIN_LEASE: u32 = 10;

/// What a server has granted.
#[derive(Clone)]
pub struct Lease {
    address: Ipv4Addr,
    prefix_len: u8,
    router: Option<Ipv4Addr>,
    pub server: Ipv4Addr,
    pub name_servers: Vec<Ipv4Addr>,
    pub domain: Option<String>,
    renew_at: Instant,
    rebind_at: Instant,
    ends: Instant,
}

#[derive(Default)]
enum Phase {
    /// The link is not running.
    #[default]
    Idle,
    Selecting,
    /// An address, and the server that has offered it.
    Requesting(Ipv4Addr, Ipv4Addr),
    Bound(Lease),
    /// Someone has configured the interface by hand.
    Yielded,
}

#[derive(Default)]
pub struct Client {
    phase: Phase,
    transaction: u32,
    /// How many messages have gone unanswered.
    tries: u32,
    /// How many times in a row a server has refused.
    refusals: u32,
}

fn is_host(address: Ipv4Addr) -> bool {
    !(address.octets()[0] == 0 || address.octets()[0] >= 224 || address.is_loopback())
}

fn pause(tries: u32) -> u64 {
    FIRST_PAUSE << tries.min(8)
}

impl Lease {
    fn new(packet: &DhcpPacket<&[u8]>, ack: &DhcpRepr<'_>, now: Instant) -> Option<Self> {
        let option = |kind| packet.options().find(|option| option.kind == kind).map(|o| o.data);
        let hosts = |kind| {
            let all = option(kind).unwrap_or_default().as_chunks().0.iter();
            all.map(|octets| Ipv4Addr::from_octets(*octets)).filter(|host| is_host(*host))
        };
        let prefix_len = match ack.subnet_mask {
            Some(mask) => routes::mask_len(mask).filter(|len| *len != 0)?,
            None => routes::class_len(ack.your_ip),
        };
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
        let domain = option(DOMAIN).map(|name| name.strip_suffix(&[0]).unwrap_or(name));
        let domain = domain.filter(|name| !name.is_empty() && name.iter().all(is_plain));
        let whole = ack.lease_duration.unwrap_or(u32::MAX).max(MIN_LEASE);
        let rebind = ack.rebind_duration.filter(|time| (2..whole).contains(time));
        let rebind = rebind.unwrap_or(whole - whole / 8);
        let renew = ack.renew_duration.filter(|time| (1..rebind).contains(time));
        let after = |seconds| match whole {
            u32::MAX => Instant::NEVER,
            _ => now.after(u64::from(seconds) * SECOND),
        };
        Some(Self {
            address: Some(ack.your_ip).filter(|address| is_host(*address))?,
            prefix_len,
            router: hosts(ROUTERS).next(),
            server: ack.server_identifier?,
            name_servers: hosts(NAME_SERVERS).take(3).collect(),
            domain: domain.map(|name| String::from_utf8_lossy(name).into()),
            renew_at: after(renew.unwrap_or(rebind.min(whole / 2))),
            rebind_at: after(rebind),
            ends: after(whole),
        })
    }

    fn settings(&self) -> (Ipv4Addr, u8, Option<Ipv4Addr>) {
        (self.address, self.prefix_len, self.router)
    }

    /// The first default route has no metric, as with Linux's `ip=dhcp`, and later ones yield to it.
    fn install(&self, config: &mut Config, interface: u32) -> Result<()> {
        let mut own = Assigned::new(interface, self.address.into(), self.prefix_len, Origin::Dhcp);
        own.broadcast = own.subnet_broadcast();
        config.assign(own, true)?;
        let Some(router) = self.router else { return Ok(()) };
        let is_later = config.routes.iter().any(|old| old.to.len == 0 && old.to.address.is_ipv4());
        let metric = if is_later { interface } else { 0 };
        config
            .routes
            .insert(Entry::default_through(router.into(), interface, RTPROT_BOOT, metric), false)
    }
}

fn is_leased(interface: &Interface) -> impl Fn(&Assigned) -> bool {
    |own| own.interface == interface.index && own.origin == Origin::Dhcp
}

impl Stack {
    /// The lease of the first link that has one.
    pub fn lease(&self) -> Option<Lease> {
        self.interfaces().find_map(|interface| match &interface.link.as_ref()?.dhcp.lock().phase {
            Phase::Bound(lease) => Some(lease.clone()),
            _ => None,
        })
    }

    /// Changes an interface's addresses of one family. That ends DHCP, unless its lease survives.
    pub(super) fn by_hand(
        &self,
        interface: &Interface,
        family: IpAddr,
        change: impl FnOnce(&mut Config) -> Result<()>,
    ) -> Result<()> {
        let client =
            interface.link.as_ref().filter(|_| family.is_ipv4()).map(|link| link.dhcp.lock());
        self.change(|config| {
            change(config)?;
            if let Some(mut client) = client
                && !config.addresses.iter().any(is_leased(interface))
            {
                client.phase = Phase::Yielded;
            }
            Ok(())
        })
    }

    /// For a link that has gone up or down, or gained or lost its carrier.
    pub(super) fn restart_dhcp(&self, interface: &Interface, link: &Link) {
        let mut client = link.dhcp.lock();
        match &mut client.phase {
            Phase::Yielded => return,
            Phase::Bound(_) if interface.is_up() && !interface.is_running() => return,
            // It may be on another network now, so any server is asked at once.
            Phase::Bound(lease) if interface.is_up() => {
                (lease.renew_at, lease.rebind_at) = (Instant(0), Instant(0));
                client.tries = 0;
            }
            _ => self.begin(interface, &mut client),
        }
        self.step((interface, link), &mut client);
    }

    /// Gives up what the client has, and starts afresh.
    fn begin(&self, interface: &Interface, client: &mut Client) {
        if let Phase::Bound(lease) = &client.phase {
            self.uninstall(interface, lease);
        }
        client.phase = if interface.is_running() { Phase::Selecting } else { Phase::Idle };
        (client.transaction, client.tries) = (random_word(), 0);
    }

    fn uninstall(&self, interface: &Interface, lease: &Lease) {
        let way = (interface.index, lease.router.map(IpAddr::V4));
        self.change(|config| {
            config.unassign(is_leased(interface));
            config.routes.remove(|old| {
                old.to.len == 0 && way.1.is_some() && (old.interface, old.gateway) == way
            });
        });
    }

    pub(super) fn advance_dhcp(&self, index: u32) {
        self.link(index).into_iter().for_each(|link| self.step(link, &mut link.1.dhcp.lock()));
    }

    /// Sends what is due, and sets the timer.
    fn step(&self, link: (&Interface, &Link), client: &mut Client) {
        let now = self.timers.now();
        match &client.phase {
            Phase::Bound(lease) if lease.ends <= now => self.begin(link.0, client),
            Phase::Requesting(..) if client.tries >= REQUEST_TRIES => self.begin(link.0, client),
            _ => {}
        }
        let retry = now.after(pause(client.tries));
        let next = match &client.phase {
            Phase::Idle | Phase::Yielded => Instant::NEVER,
            Phase::Bound(lease) if now < lease.renew_at => lease.renew_at,
            phase => {
                self.send_dhcp(link, client, now);
                client.tries += 1;
                match phase {
                    Phase::Bound(lease) if now < lease.rebind_at => retry.min(lease.rebind_at),
                    Phase::Bound(lease) => retry.min(lease.ends),
                    _ => retry,
                }
            }
        };
        self.timers.set(&link.1.dhcp_timer, next);
    }

    fn send_dhcp(&self, (interface, link): (&Interface, &Link), client: &Client, now: Instant) {
        let (nobody, everybody) = (Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST);
        let (own, server, offer) = match client.phase {
            Phase::Requesting(address, server) => (nobody, everybody, Some((address, server))),
            Phase::Bound(ref lease) if now < lease.rebind_at => (lease.address, lease.server, None),
            Phase::Bound(ref lease) => (lease.address, everybody, None),
            _ => (nobody, everybody, None),
        };
        let is_first = matches!(client.phase, Phase::Selecting);
        let message = DhcpRepr {
            message_type: if is_first {
                DhcpMessageType::Discover
            } else {
                DhcpMessageType::Request
            },
            transaction_id: client.transaction,
            client_hardware_address: link.address(),
            client_identifier: Some(link.address()),
            client_ip: own,
            requested_ip: offer.map(|offer| offer.0),
            server_identifier: offer.map(|offer| offer.1),
            parameter_request_list: Some(&[MASK, ROUTERS, NAME_SERVERS, DOMAIN]),
            ..blank_message()
        };
        let routed =
            self.way(own.into(), server.into(), interface.index).ok().and_then(|way| way.path);
        let path = routed.unwrap_or(Path::direct(interface, everybody.into()));
        let len = UDP_HEADER_LEN + message.buffer_len().max(MIN_MESSAGE);
        self.send_message(
            &path,
            &Header::new(own.into(), server.into(), IpProtocol::Udp),
            len,
            |bytes| {
                let mut udp = UdpPacket::new_unchecked(bytes);
                udp.set_src_port(DHCP_CLIENT_PORT);
                udp.set_dst_port(DHCP_SERVER_PORT);
                udp.set_len(len as u16);
                let _ = message.emit(&mut DhcpPacket::new_unchecked(udp.payload_mut()));
            },
        );
    }

    /// Shows a packet to its link's client. Returns whether that was waiting for it.
    #[inline]
    pub(super) fn offer_to_dhcp(&self, packet: &Packet<'_>) -> bool {
        const PORTS: [u8; 4] = [0, DHCP_SERVER_PORT as u8, 0, DHCP_CLIENT_PORT as u8];
        packet.payload.starts_with(&PORTS)
            && packet.header.protocol == IpProtocol::Udp
            && packet.header.target.is_ipv4()
            && self.receive_dhcp(packet).is_some()
    }

    #[cold]
    fn receive_dhcp(&self, packet: &Packet<'_>) -> Option<()> {
        let link = self.link(packet.interface)?;
        let bytes =
            DhcpPacket::new_checked(&packet.as_udp(false)?.payload[UDP_HEADER_LEN..]).ok()?;
        let answer = DhcpRepr::parse(&bytes).ok()?;
        let (client, now) = (&mut *link.1.dhcp.lock(), self.timers.now());
        let addressee = (answer.transaction_id, answer.client_hardware_address);
        if addressee != (client.transaction, link.1.address()) || client.tries == 0 {
            return None;
        }
        match (answer.message_type, &client.phase) {
            (DhcpMessageType::Offer, Phase::Selecting) if is_host(answer.your_ip) => {
                client.phase = Phase::Requesting(answer.your_ip, answer.server_identifier?);
            }
            (_, Phase::Requesting(_, server)) if answer.server_identifier != Some(*server) => {
                return None;
            }
            (DhcpMessageType::Ack, Phase::Requesting(..) | Phase::Bound(_)) => {
                self.bind(link.0, client, Lease::new(&bytes, &answer, now)?);
            }
            (DhcpMessageType::Nak, Phase::Requesting(..) | Phase::Bound(_)) => {
                // Without a pause, a server that offers and then refuses would keep both busy.
                self.begin(link.0, client);
                self.timers.set(&link.1.dhcp_timer, now.after(pause(client.refusals)));
                client.refusals = client.refusals.saturating_add(1);
                return Some(());
            }
            _ => return None,
        }
        client.tries = 0;
        self.step(link, client);
        Some(())
    }

    /// A renewal on the same terms leaves the routes as they have been changed since.
    fn bind(&self, interface: &Interface, client: &mut Client, lease: Lease) {
        let old = if let Phase::Bound(old) = &client.phase { Some(old) } else { None };
        if old.is_none_or(|old| old.settings() != lease.settings()) {
            old.into_iter().for_each(|old| self.uninstall(interface, old));
            if let Err(errno) = self.change(|config| lease.install(config, interface.index)) {
                tessera_runtime::log!(
                    "{}: cannot take on {}: {errno:?}",
                    interface.name(),
                    lease.address
                );
            }
        }
        (client.phase, client.refusals) = (Phase::Bound(lease), 0);
    }
}

/// A request with no addresses and no options.
pub fn blank_message() -> DhcpRepr<'static> {
    let nobody = Ipv4Addr::UNSPECIFIED;
    DhcpRepr {
        message_type: DhcpMessageType::Request,
        transaction_id: 0,
        secs: 0,
        client_hardware_address: EthernetAddress([0; 6]),
        client_ip: nobody,
        your_ip: nobody,
        server_ip: nobody,
        relay_agent_ip: nobody,
        router: None,
        subnet_mask: None,
        broadcast: false,
        requested_ip: None,
        client_identifier: None,
        server_identifier: None,
        parameter_request_list: None,
        dns_servers: None,
        max_size: None,
        lease_duration: None,
        renew_duration: None,
        rebind_duration: None,
        additional_options: &[],
    }
}
