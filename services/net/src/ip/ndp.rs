//! IPv6's neighbour discovery (RFC 4861), and detecting duplicate addresses.

use core::net::{IpAddr, Ipv6Addr};

use linux_raw_sys::netlink::{IFA_F_DADFAILED, IFA_F_NODAD, IFA_F_TENTATIVE};
use smoltcp::wire::{
    EthernetAddress, IPV6_LINK_LOCAL_ALL_NODES, Icmpv6Packet, IpProtocol, NdiscNeighborFlags,
    NdiscRepr, RawHardwareAddress,
};
use tessera_runtime::log;

use super::links::Link;
use super::neighbours::Evidence;
use super::{Assigned, Header, Interface, Packet, Path, Stack};
use crate::timers::SECOND;

/// Only a message from the link itself can still have this many hops left.
const ON_LINK: u8 = 255;

/// The group in which an address's owner is asked for.
pub fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0) | address & Ipv6Addr::from_bits(0xff_ffff)
}

pub fn ethernet(address: Option<RawHardwareAddress>) -> Option<EthernetAddress> {
    address?.as_bytes().first_chunk().copied().map(EthernetAddress)
}

impl Stack {
    pub(super) fn send_discovery(
        &self,
        interface: &Interface,
        [source, target]: [Ipv6Addr; 2],
        message: NdiscRepr<'_>,
    ) {
        let header = Header::new(source.into(), target.into(), IpProtocol::Icmpv6);
        let (path, len) = (Path::direct(interface, target.into()), message.buffer_len());
        self.send_message(&path, &Header { hops: ON_LINK, ..header }, len, |bytes| {
            message.emit(&mut Icmpv6Packet::new_unchecked(bytes));
        });
    }

    pub(super) fn solicit_neighbour(
        &self,
        (interface, link): (&Interface, &Link),
        source: Ipv6Addr,
        target_addr: Ipv6Addr,
        directly: bool,
    ) {
        let to = if directly { target_addr } else { solicited_node(target_addr) };
        let lladdr = (!source.is_unspecified()).then(|| link.address().into());
        self.send_discovery(
            interface,
            [source, to],
            NdiscRepr::NeighborSolicit { target_addr, lladdr },
        );
    }

    /// Asks whether a neighbour has one of our addresses. It is used meanwhile (RFC 4429).
    pub(super) fn claim(&self, interface: &Interface, address: Ipv6Addr) {
        let Some(link) = interface.link.as_ref().filter(|_| interface.is_running()) else { return };
        let mut config = self.config.lock();
        let is_it = |own: &&mut Assigned| own.interface == interface.index && own.local == address;
        let Some(own) = config.addresses.iter_mut().find(is_it) else { return };
        let must_ask = own.flags & IFA_F_NODAD == 0;
        if must_ask {
            own.contested_until = self.timers.now().after(SECOND);
        }
        drop(config);
        self.report_group(interface, solicited_node(address).into(), true);
        if must_ask {
            self.solicit_neighbour((interface, link), Ipv6Addr::UNSPECIFIED, address, false);
        }
    }

    /// Gives up an address that a neighbour claims, if it is new. Returns whether it did.
    fn concede(&self, interface: &Interface, address: Ipv6Addr) -> bool {
        let now = self.timers.now();
        let is_it = |own: &Assigned| {
            (own.interface, own.local) == (interface.index, address.into())
                && own.is_usable()
                && own.contested_until > now
        };
        if !self.config.lock().addresses.iter().any(is_it) {
            return false;
        }
        log!("{}: another machine has {address}", interface.name());
        self.change(|config| {
            let lost = config.addresses.iter_mut().filter(|own| is_it(own));
            lost.for_each(|own| own.flags |= IFA_F_DADFAILED | IFA_F_TENTATIVE);
        });
        true
    }

    pub(super) fn receive_discovery(&self, packet: &Packet<'_>) -> Option<()> {
        let link = self.link(packet.interface)?;
        let icmp = Icmpv6Packet::new_checked(packet.payload).ok()?;
        let IpAddr::V6(source) = packet.header.source else { return None };
        if packet.header.hops != ON_LINK || icmp.msg_code() != 0 {
            return None;
        }
        match NdiscRepr::parse(&icmp).ok()? {
            NdiscRepr::NeighborSolicit { target_addr, lladdr } => {
                self.answer_solicitation(link, source, target_addr, ethernet(lladdr));
            }
            NdiscRepr::NeighborAdvert { flags, target_addr, lladdr } => {
                let has = |flag| flags.contains(flag);
                let is_answer = has(NdiscNeighborFlags::SOLICITED);
                let evidence = match (is_answer, has(NdiscNeighborFlags::OVERRIDE)) {
                    (true, _) if packet.header.target.is_multicast() => return None,
                    (true, true) => Some(Evidence::Answer),
                    (true, false) => Some(Evidence::TimidAnswer),
                    (false, overrides) => overrides.then_some(Evidence::Hearsay),
                };
                self.concede(link.0, target_addr);
                let is_router = Some(has(NdiscNeighborFlags::ROUTER));
                self.hear_neighbour(
                    link,
                    target_addr.into(),
                    (ethernet(lladdr), evidence?),
                    is_router,
                );
            }
            advert @ NdiscRepr::RouterAdvert { .. } if source.is_unicast_link_local() => {
                self.receive_advert(link, source, advert, icmp.payload());
            }
            _ => {}
        }
        Some(())
    }

    fn answer_solicitation(
        &self,
        link: (&Interface, &Link),
        asker: Ipv6Addr,
        target_addr: Ipv6Addr,
        hardware: Option<EthernetAddress>,
    ) {
        let owner = self.config.lock().owner(target_addr.into(), link.0.index).copied();
        let is_claim = asker.is_unspecified();
        if owner.is_none_or(|own| own.interface != link.0.index)
            || is_claim && self.concede(link.0, target_addr)
        {
            return;
        }
        if !is_claim && hardware.is_some() {
            self.hear_neighbour(link, asker.into(), (hardware, Evidence::Question), None);
        }
        let mut flags = NdiscNeighborFlags::OVERRIDE;
        flags.set(NdiscNeighborFlags::SOLICITED, !is_claim);
        flags.set(NdiscNeighborFlags::ROUTER, self.is_forwarding(true));
        let to = if is_claim { IPV6_LINK_LOCAL_ALL_NODES } else { asker };
        let answer =
            NdiscRepr::NeighborAdvert { flags, target_addr, lladdr: Some(link.1.address().into()) };
        self.send_discovery(link.0, [target_addr, to], answer);
    }
}
