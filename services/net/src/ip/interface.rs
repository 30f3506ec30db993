//! Network interfaces: their names, flags and counters, and what going up or down sets off.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use linux_raw_sys::net::net_device_flags::*;
use smoltcp::wire::{EthernetAddress, IPV6_MIN_MTU};
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use super::Stack;
use super::links::Link;

/// Loopback's index.
pub const LOOPBACK: u32 = 1;
const LOOPBACK_MTU: u32 = 65536;
/// The least that IPv4 allows (RFC 791).
const MIN_MTU: u32 = 68;
const UP: u32 = IFF_UP as u32;
const SETTABLE: u32 = UP
    | IFF_DEBUG as u32
    | IFF_NOTRAILERS as u32
    | IFF_NOARP as u32
    | IFF_PROMISC as u32
    | IFF_ALLMULTI as u32
    | IFF_MULTICAST as u32;

/// An interface's name or an address's label, padded with at least one NUL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Name(pub [u8; 16]);

impl Name {
    /// As much as fits of what comes before the first NUL.
    pub fn new(bytes: &[u8]) -> Self {
        let mut name = Self::default();
        let text = bytes.iter().take_while(|&&byte| byte != 0);
        name.0[..15].iter_mut().zip(text).for_each(|(to, from)| *to = *from);
        name
    }

    pub fn text(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn with_nul(&self) -> &[u8] {
        &self.0[..=self.text().len()]
    }

    fn is_valid(&self) -> bool {
        !matches!(self.text(), b"" | b"." | b"..")
            && self.text().iter().all(|byte| byte.is_ascii_graphic() && !b"/:%".contains(byte))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(self.text()).unwrap_or("?"))
    }
}

/// The traffic in one direction.
#[derive(Default)]
pub struct Counters {
    pub packets: AtomicU64,
    pub bytes: AtomicU64,
    pub errors: AtomicU64,
    pub dropped: AtomicU64,
}

impl Counters {
    pub(super) fn count(&self, packets: usize, bytes: usize) {
        self.packets.fetch_add(packets as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// Packets, bytes, errors and drops.
    pub fn read(&self) -> [u64; 4] {
        [&self.packets, &self.bytes, &self.errors, &self.dropped].map(|count| count.load(Relaxed))
    }
}

pub struct Interface {
    pub index: u32,
    name: Mutex<Name>,
    /// The `IFF_*` that can be set.
    flags: AtomicU32,
    carrier: AtomicBool,
    mtu: AtomicU32,
    /// It is only kept: the driver's ring is the queue.
    pub queue_length: AtomicU32,
    pub received: Counters,
    pub sent: Counters,
    /// Loopback has none.
    pub(super) link: Option<Link>,
}

impl Interface {
    pub(super) fn new(index: u32, name: Name, link: Option<Link>, carrier: bool) -> Self {
        Self {
            index,
            name: Mutex::new(name),
            flags: link.as_ref().map_or(0, |_| IFF_MULTICAST as u32).into(),
            carrier: carrier.into(),
            mtu: link.as_ref().map_or(LOOPBACK_MTU, |link| link.max_mtu).into(),
            queue_length: 1000.into(),
            received: Counters::default(),
            sent: Counters::default(),
            link,
        }
    }

    pub(super) fn loopback() -> Self {
        Self::new(LOOPBACK, Name::new(b"lo"), None, true)
    }

    pub fn name(&self) -> Name {
        *self.name.lock()
    }

    pub fn is_loopback(&self) -> bool {
        self.link.is_none()
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.flags.load(Relaxed) & UP != 0
    }

    #[inline]
    pub fn has_carrier(&self) -> bool {
        self.carrier.load(Relaxed)
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_up() && self.has_carrier()
    }

    pub(super) fn resolves_neighbours(&self) -> bool {
        self.flags.load(Relaxed) & IFF_NOARP as u32 == 0
    }

    pub(super) fn carries_ipv6(&self) -> bool {
        self.mtu() >= IPV6_MIN_MTU as u32
    }

    pub fn flags(&self) -> u32 {
        let running = if self.is_running() { IFF_RUNNING as u32 | IFF_LOWER_UP as u32 } else { 0 };
        let kind = if self.is_loopback() { IFF_LOOPBACK } else { IFF_BROADCAST };
        self.flags.load(Relaxed) | kind as u32 | running
    }

    #[inline]
    pub fn mtu(&self) -> u32 {
        self.mtu.load(Relaxed)
    }

    /// `ARPHRD_LOOPBACK` or `ARPHRD_ETHER`.
    pub fn hardware_type(&self) -> u16 {
        if self.is_loopback() { 772 } else { 1 }
    }

    pub fn hardware_address(&self) -> [u8; 6] {
        self.link.as_ref().map_or([0; 6], |link| link.address().0)
    }

    pub fn hardware_broadcast(&self) -> [u8; 6] {
        self.link.as_ref().map_or([0; 6], |_| EthernetAddress::BROADCAST.0)
    }

    /// Its `IF_OPER_*` (RFC 2863), and the name of that.
    pub fn operational_state(&self) -> (u8, &'static str) {
        match (self.is_running(), self.is_loopback()) {
            (false, _) => (2, "down"),
            (true, true) => (0, "unknown"),
            (true, false) => (6, "up"),
        }
    }
}

impl Stack {
    #[inline]
    pub fn interface(&self, index: u32) -> Result<&Interface> {
        let place = self.interfaces.get(index.wrapping_sub(1) as usize);
        place.and_then(|place| place.get()).map(|interface| &**interface).ok_or(Errno::ENODEV)
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        (1..).map_while(|index| self.interface(index).ok())
    }

    pub fn named(&self, name: Name) -> Result<&Interface> {
        self.interfaces().find(|interface| interface.name() == name).ok_or(Errno::ENODEV)
    }

    pub fn rename(&self, interface: &Interface, name: Name) -> Result<()> {
        let _transition = self.transitions.lock();
        match self.named(name) {
            _ if !name.is_valid() => return Err(Errno::EINVAL),
            Ok(other) if other.index != interface.index => return Err(Errno::EEXIST),
            _ => *interface.name.lock() = name,
        }
        Ok(())
    }

    pub(super) fn raise(&self, interface: &Interface) {
        self.set_flags(interface, UP, UP);
    }

    /// Makes a change that an interface must be down for. It is then up again if it was.
    pub(super) fn while_down(&self, interface: &Interface, change: impl FnOnce()) {
        let flags = interface.flags();
        self.set_flags(interface, 0, UP);
        change();
        self.set_flags(interface, flags, UP);
    }

    /// Sets the flags in `mask`, as far as they can be set.
    pub fn set_flags(&self, interface: &Interface, flags: u32, mask: u32) {
        let mask = mask & SETTABLE;
        self.transition(interface, || {
            interface.flags.store(interface.flags.load(Relaxed) & !mask | flags & mask, Relaxed);
        });
    }

    pub(super) fn set_carrier(&self, interface: &Interface, carrier: bool) {
        self.transition(interface, || interface.carrier.store(carrier, Relaxed));
    }

    pub fn set_mtu(&self, interface: &Interface, mtu: u32) -> Result<()> {
        let most = interface.link.as_ref().map_or(i32::MAX as u32, |link| link.max_mtu);
        if !(MIN_MTU..=most).contains(&mtu) {
            return Err(Errno::EINVAL);
        }
        self.transition(interface, || interface.mtu.store(mtu, Relaxed));
        Ok(())
    }

    /// Makes a change, and then whatever follows from it.
    fn transition(&self, interface: &Interface, change: impl FnOnce()) {
        let _transition = self.transitions.lock();
        let state = || (interface.is_up(), interface.is_running(), interface.carries_ipv6());
        let (was_up, was_running, had_ipv6) = state();
        change();
        let (is_up, is_running, has_ipv6) = state();
        self.change(|config| {
            if was_up && !is_up {
                config.withdraw(interface.index, |_| true);
            } else if is_up && (!was_up || has_ipv6 && !had_ipv6) {
                config.restore(interface);
            }
            if !has_ipv6 {
                config.withdraw(interface.index, |address| address.is_ipv6());
            }
        });
        let Some(link) = &interface.link else { return };
        if was_running && !is_running || was_up && !is_up {
            link.outbox.lock().neighbours.clear(!is_up);
        }
        if (was_up, was_running) != (is_up, is_running) {
            self.restart_dhcp(interface, link);
        }
        if is_running && has_ipv6 && !(was_running && had_ipv6) {
            self.start_autoconf(interface, link);
        }
        self.flush();
    }
}
