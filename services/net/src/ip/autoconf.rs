//! IPv6's link-local addresses, and the addresses and routes that routers advertise (RFC 4862).

use core::net::{IpAddr, Ipv6Addr};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::netlink::{IFA_F_MANAGETEMPADDR, RTPROT_RA};
use smoltcp::time::Duration;
use smoltcp::wire::{
    IPV6_LINK_LOCAL_ALL_ROUTERS, IPV6_MIN_MTU, NdiscOption, NdiscOptionRepr, NdiscPrefixInfoFlags,
    NdiscPrefixInformation, NdiscRepr,
};
use tessera_runtime::Instant;

use super::config::Config;
use super::links::Link;
use super::ndp::ethernet;
use super::neighbours::Evidence;
use super::routes::{Entry, Prefix, USUAL_METRIC};
use super::{Assigned, Interface, Origin, Stack};
use crate::timers::{SECOND, Timed};

const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0);
const SOLICITATIONS: u32 = 3;
const SOLICITATION_INTERVAL: u64 = 4 * SECOND;
/// Routers add nothing to an interface that has this many addresses, or routes.
const MAX_ADDRESSES: usize = 16;
const MAX_ROUTES: usize = 64;
/// An advertisement cannot cut an address's life shorter than this, since anyone may have sent it.
const SAFE_LIFETIME: u64 = 2 * 3600 * SECOND;

/// A link's address in a 64-bit prefix, by modified EUI-64.
fn address_in(prefix: Ipv6Addr, link: &Link) -> Ipv6Addr {
    let ([a, b, c, d, e, f], mut octets) = (link.address().0, prefix.octets());
    octets[8..].copy_from_slice(&[a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    octets.into()
}

fn end_of(lifetime: Duration, now: Instant) -> Instant {
    if lifetime.secs() >= u32::MAX.into() {
        Instant::NEVER
    } else {
        now.after(lifetime.secs() * SECOND)
    }
}

impl Config {
    /// Adds, prolongs or ends a route that a router advertises. One set by hand stays as it is.
    fn advertise(&mut self, route: Entry, now: Instant) {
        let old = self.routes.iter().find(|old| old.is_like(&route)).copied();
        let count = self.routes.iter().filter(|other| other.interface == route.interface).count();
        match old {
            Some(old) if old.expires == Instant::NEVER && old.protocol != RTPROT_RA as u8 => {}
            _ if route.expires <= now => drop(self.routes.remove(|old| old.is_like(&route))),
            None if count >= MAX_ROUTES => {}
            _ => drop(self.routes.insert(route, false)),
        }
    }

    /// Takes on or prolongs the link's address in a prefix. Returns it if it is new.
    fn adopt(
        &mut self,
        (interface, link): (&Interface, &Link),
        prefix: &NdiscPrefixInformation,
        now: Instant,
    ) -> Option<Ipv6Addr> {
        let address = address_in(prefix.prefix, link);
        let valid_until = end_of(prefix.valid_lifetime, now);
        let preferred_until = end_of(prefix.preferred_lifetime, now);
        let is_near = |own: &Assigned| own.interface == interface.index && own.local.is_ipv6();
        if let Some(old) =
            self.addresses.iter_mut().find(|own| is_near(own) && own.local == address)
        {
            if old.origin == Origin::Router {
                old.valid_until = valid_until.max(old.valid_until.min(now.after(SAFE_LIFETIME)));
                old.preferred_until = preferred_until;
            }
            return None;
        }
        let has_room = self.addresses.iter().filter(|own| is_near(own)).count() < MAX_ADDRESSES;
        let mut new = Assigned::new(interface.index, address.into(), 64, Origin::Router);
        (new.valid_until, new.preferred_until) = (valid_until, preferred_until);
        new.flags = IFA_F_MANAGETEMPADDR;
        (has_room && valid_until > now && self.assign(new, true).is_ok()).then_some(address)
    }
}

impl Stack {
    /// For a link that has begun to run.
    pub(super) fn start_autoconf(&self, interface: &Interface, link: &Link) {
        let own =
            Assigned::new(interface.index, address_in(LINK_LOCAL, link).into(), 64, Origin::Link);
        let _ = self.change(|config| config.assign(own, true));
        for own in self.addresses().iter().filter(|own| own.interface == interface.index) {
            if let IpAddr::V6(address) = own.local {
                self.claim(interface, address);
            }
        }
        link.solicitations.store(SOLICITATIONS, Relaxed);
        self.solicit_routers(interface.index);
    }

    pub(super) fn solicit_routers(&self, index: u32) {
        let Some((interface, link)) = self.link(index) else { return };
        let routers = IPV6_LINK_LOCAL_ALL_ROUTERS;
        let source = self.config.lock().source(index, routers.into(), routers.into());
        if let Some(IpAddr::V6(source)) = source
            && !self.is_forwarding(true)
            && link.solicitations.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        {
            self.timers.set(&link.router_timer, self.timers.now().after(SOLICITATION_INTERVAL));
            let lladdr = Some(link.address().into());
            self.send_discovery(interface, [source, routers], NdiscRepr::RouterSolicit { lladdr });
        }
    }

    /// `options` are the advertisement's, which has room for only one of their prefixes.
    pub(super) fn receive_advert(
        &self,
        link: (&Interface, &Link),
        router: Ipv6Addr,
        advert: NdiscRepr<'_>,
        mut options: &[u8],
    ) {
        let NdiscRepr::RouterAdvert { router_lifetime, lladdr, mtu, .. } = advert else { return };
        if let hardware @ Some(_) = ethernet(lladdr) {
            self.hear_neighbour(link, router.into(), (hardware, Evidence::Question), Some(true));
        }
        // A router takes no advice from others.
        if self.is_forwarding(true) {
            return;
        }
        link.1.solicitations.store(0, Relaxed);
        self.timers.cancel(link.1.router_timer.timer());
        let (index, now) = (link.0.index, self.timers.now());
        let mtu = mtu.filter(|mtu| (IPV6_MIN_MTU as u32..link.0.mtu()).contains(mtu)).unwrap_or(0);
        let default = Entry::default_through(router.into(), index, RTPROT_RA, USUAL_METRIC);
        let expires = end_of(router_lifetime, now);
        self.change(|config| config.advertise(Entry { expires, mtu, ..default }, now));
        while let Ok(option) = NdiscOption::new_checked(options) {
            options = &options[usize::from(option.data_len()) * 8..];
            let Ok(NdiscOptionRepr::PrefixInformation(prefix)) = NdiscOptionRepr::parse(&option)
            else {
                continue;
            };
            if prefix.prefix.is_unicast_link_local()
                || prefix.prefix.is_multicast()
                || prefix.prefix_len > 128
                || prefix.preferred_lifetime > prefix.valid_lifetime
            {
                continue;
            }
            let new = self.change(|config| {
                if prefix.flags.contains(NdiscPrefixInfoFlags::ON_LINK) {
                    let direct =
                        Entry::direct(Prefix::of(prefix.prefix.into(), prefix.prefix_len), index);
                    let expires = end_of(prefix.valid_lifetime, now);
                    config.advertise(Entry { expires, mtu, ..direct }, now);
                }
                let is_for_hosts = prefix.flags.contains(NdiscPrefixInfoFlags::ADDRCONF);
                (is_for_hosts && prefix.prefix_len == 64)
                    .then(|| config.adopt(link, &prefix, now))?
            });
            new.into_iter().for_each(|address| self.claim(link.0, address));
        }
    }
}
