//! Multicast groups, and telling the link's switches and routers of them: IGMPv2 and MLDv2.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smoltcp::wire::*;
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::config::Config;
use super::ndp::solicited_node;
use super::routes::unspecified;
use super::{Assigned, Header, Interface, Packet, Path, Stack, checksum};

const MAX_GROUPS: usize = 1024;
/// The router alert: as an IPv4 option, and as IPv6's hop-by-hop header before ICMPv6.
const ALERT_V4: [u8; 4] = [0x94, 4, 0, 0];
const ALERT_V6: [u8; 8] = [58, 0, 5, 2, 0, 0, 1, 0];

impl Config {
    /// The groups that an interface is in because of its IPv6 addresses.
    fn solicited_groups(&self, interface: u32) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(move |own| match *own {
            Assigned { local: IpAddr::V6(local), .. } if own.interface == interface => {
                Some(solicited_node(local).into())
            }
            _ => None,
        })
    }

    pub fn is_member(&self, interface: u32, group: IpAddr, is_router: bool) -> bool {
        is_everyone(group)
            || is_router && group == IPV6_LINK_LOCAL_ALL_ROUTERS
            || self.groups.contains_key(&(interface, group))
            || self.solicited_groups(interface).any(|solicited| solicited == group)
    }
}

fn is_everyone(group: IpAddr) -> bool {
    group == IPV4_MULTICAST_ALL_SYSTEMS || group == IPV6_LINK_LOCAL_ALL_NODES
}

impl Stack {
    pub fn is_member(&self, interface: u32, group: IpAddr) -> bool {
        self.config.lock().is_member(interface, group, self.is_forwarding(true))
    }

    /// Counts one more socket in a group.
    pub fn join(&self, interface: u32, group: IpAddr) -> Result<()> {
        let (interface, mut config) = (self.interface(interface)?, self.config.lock());
        if config.groups.len() >= MAX_GROUPS {
            return Err(Errno::ENOBUFS);
        }
        let members = config.groups.entry((interface.index, group)).or_default();
        *members += 1;
        let is_first = *members == 1;
        drop(config);
        if is_first {
            self.report_group(interface, group, true);
            self.flush();
        }
        Ok(())
    }

    pub fn leave(&self, interface: u32, group: IpAddr) {
        let mut config = self.config.lock();
        let Some(members) = config.groups.get_mut(&(interface, group)) else { return };
        *members -= 1;
        if *members == 0 {
            config.groups.remove(&(interface, group));
            drop(config);
            self.interface(interface)
                .into_iter()
                .for_each(|on| self.report_group(on, group, false));
            self.flush();
        }
    }

    /// Answers a router's query, for one group or with the wildcard for all of the family.
    pub(super) fn answer_query(&self, packet: &Packet<'_>, asked: IpAddr) {
        let Ok(interface) = self.interface(packet.interface) else { return };
        let config = self.config.lock();
        let joined = config.groups.keys().filter(|(on, _)| *on == interface.index).map(|key| key.1);
        let groups: Vec<_> = (joined.chain(config.solicited_groups(interface.index)))
            .filter(|group| [*group, unspecified(*group)].contains(&asked))
            .collect();
        drop(config);
        if !groups.is_empty() && self.may_answer() {
            groups.into_iter().for_each(|group| self.report_group(interface, group, true));
        }
    }

    pub(super) fn report_group(&self, interface: &Interface, group: IpAddr, is_member: bool) {
        if interface.is_loopback() || !interface.is_running() || is_everyone(group) {
            return;
        }
        match group {
            IpAddr::V4(group) => self.send_igmp(interface, group, is_member),
            IpAddr::V6(group) if interface.carries_ipv6() => {
                self.send_mld(interface, group, is_member)
            }
            IpAddr::V6(_) => {}
        }
    }

    fn report_header(&self, interface: &Interface, to: IpAddr, protocol: IpProtocol) -> Header {
        let source = self.config.lock().source(interface.index, to, to);
        Header { hops: 1, ..Header::new(source.unwrap_or(unspecified(to)), to, protocol) }
    }

    fn send_igmp(&self, interface: &Interface, group_addr: Ipv4Addr, is_member: bool) {
        let (to, report) = match is_member {
            true => (
                group_addr,
                IgmpRepr::MembershipReport { group_addr, version: IgmpVersion::Version2 },
            ),
            false => (IPV4_MULTICAST_ALL_ROUTERS, IgmpRepr::LeaveGroup { group_addr }),
        };
        let header = self.report_header(interface, to.into(), IpProtocol::Igmp);
        let start = IPV4_HEADER_LEN + ALERT_V4.len();
        self.send(&Path::direct(interface, to.into()), start + report.buffer_len(), |packet| {
            packet.fill(0);
            header.write(0, packet)[..ALERT_V4.len()].copy_from_slice(&ALERT_V4);
            Ipv4Packet::new_unchecked(&mut *packet).set_header_len(start as u8);
            checksum::fill_header(&mut packet[..start]);
            report.emit(&mut IgmpPacket::new_unchecked(&mut packet[start..]));
        });
    }

    fn send_mld(&self, interface: &Interface, group: Ipv6Addr, is_member: bool) {
        // To exclude no source is to want them all.
        let kind =
            if is_member { MldRecordType::ChangeToExclude } else { MldRecordType::ChangeToInclude };
        let records = [MldAddressRecordRepr::new(kind, group)];
        let report = MldRepr::ReportRecordReprs(&records);
        let to = IPV6_LINK_LOCAL_ALL_MLDV2_ROUTERS.into();
        let header = self.report_header(interface, to, IpProtocol::HopByHop);
        let len = ALERT_V6.len() + report.buffer_len() + records[0].buffer_len();
        self.send_message(&Path::direct(interface, to), &header, len, |payload| {
            let (alert, icmp) = payload.split_at_mut(ALERT_V6.len());
            alert.copy_from_slice(&ALERT_V6);
            report.emit(&mut Icmpv6Packet::new_unchecked(&mut *icmp));
            checksum::fill_payload(header.source, to, IpProtocol::Icmpv6, icmp);
        });
    }
}
