//! Ethernet links: finding them, and the thread that receives from each.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use smoltcp::wire::EthernetAddress;
use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Export, LinkList};
use tessera_interfaces::links::{LinkState, Links};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::sync::Mutex;
use tessera_runtime::transfer::zeroes;
use tessera_runtime::{Errno, LeaseMut, Peer, Wait, log, thread, time};

use super::output::Outbox;
use super::{Interface, Name, Stack, dhcp, random_word};
use crate::Net;
use crate::timers::{Chore, MILLISECOND, SECOND};

/// A batch has room for the longest IP packet, so that any can be built in one.
const BATCH_SIZE: usize = (64 << 10) + 256;

static LINK_LIST: Peer<dyn LinkList> = Peer::new();

pub struct Link {
    pub driver: &'static dyn Links,
    /// The driver's number for it.
    pub unit: u32,
    pub address: EthernetAddress,
    pub max_mtu: u32,
    pub outbox: Mutex<Outbox>,
    pub dhcp: Mutex<dhcp::Client>,
    /// How many more times routers are asked to advertise.
    pub solicitations: AtomicU32,
    pub neighbour_timer: Arc<Chore>,
    pub dhcp_timer: Arc<Chore>,
    pub router_timer: Arc<Chore>,
}

impl Stack {
    #[inline]
    pub(super) fn link(&self, index: u32) -> Option<(&Interface, &Link)> {
        let interface = self.interface(index).ok()?;
        Some((interface, interface.link.as_ref()?))
    }

    /// Makes an interface of a driver's link, and brings it up.
    pub fn attach(&self, name: Name, driver: &'static dyn Links, unit: u32) -> Result<&Interface> {
        let mut state = LinkState::default();
        driver.state(unit, &mut state)?;
        let transition = self.transitions.lock();
        let index = self.interfaces().count() as u32 + 1;
        let place = self.interfaces.get(index as usize - 1).ok_or(Errno::ENOSPC)?;
        let link = Link {
            driver,
            unit,
            address: EthernetAddress(state.address),
            max_mtu: state.mtu.clamp(68, u16::MAX - 32).into(),
            outbox: Mutex::new(Outbox::new(zeroes(BATCH_SIZE)?)),
            dhcp: Mutex::default(),
            solicitations: 0.into(),
            neighbour_timer: Chore::new(Net::age_neighbours, index),
            dhcp_timer: Chore::new(|net, index| net.ip.advance_dhcp(index), index),
            router_timer: Chore::new(|net, index| net.ip.solicit_routers(index), index),
        };
        let interface = Interface::new(index, name, Some(link), state.carrier != 0);
        let interface = place.get_or_init(|| Box::new(interface));
        self.next_ident.store(random_word(), Relaxed);
        drop(transition);
        self.raise(interface);
        Ok(interface)
    }
}

impl Net {
    /// Takes on the links that there are, and starts the threads for timers and for later links.
    pub(crate) fn start_links(&'static self) -> Result<()> {
        thread::spawn(SERVICE_PRIORITY, || self.serve_timers())?;
        let mut nth = 0;
        let end = loop {
            match self.adopt(nth, false) {
                Ok(()) => nth += 1,
                Err(errno) => break errno,
            }
        };
        // The system has no devmgr.
        if end == Errno::EPERM {
            return Ok(());
        }
        let await_more = move || {
            for nth in nth.. {
                persist(|| self.adopt(nth, true));
            }
        };
        thread::spawn(SERVICE_PRIORITY, await_more).map(drop)
    }

    /// Fails if it is worth trying again.
    fn adopt(&'static self, nth: u32, wait: bool) -> Result<()> {
        let mut export = Export::default();
        LINK_LIST.link(nth, wait, &mut export)?;
        let name = Name::new(&export.name);
        let adopted = zeroes(BATCH_SIZE).and_then(|mut batch| {
            let driver = Peer::<dyn Links>::in_domain(export.domain).ok_or(Errno::EPERM)?;
            let index = self.ip.attach(name, driver, export.index)?.index;
            thread::spawn(SERVICE_PRIORITY, move || {
                loop {
                    persist(|| self.serve_link(index, &mut batch));
                }
            })
        });
        match adopted {
            Err(Errno::EIO) => return Err(Errno::EIO),
            Err(errno) => log!("{name} cannot be used: {errno:?}"),
            Ok(_) => {}
        }
        Ok(())
    }

    /// Waits for one batch of frames or one change of state, and deals with it. While the driver
    /// is away, the link has no carrier and keeps its addresses.
    pub(crate) fn serve_link(&self, index: u32, batch: &mut [u8]) -> Result<()> {
        let (interface, link) = self.ip.link(index).ok_or(Errno::ENODEV)?;
        let check_carrier = || {
            let mut state = LinkState::default();
            let outcome = link.driver.state(link.unit, &mut state);
            self.ip.set_carrier(interface, outcome.is_ok() && state.carrier != 0);
            outcome
        };
        // A driver that has restarted reports no change.
        if !interface.has_carrier() {
            check_carrier()?;
        }
        match link.driver.receive(link.unit, LeaseMut::new(batch)) {
            Ok(0) => check_carrier()?,
            Ok(len) => self.receive_batch(interface, link, &batch[..len.min(batch.len())]),
            Err(errno) => {
                self.ip.set_carrier(interface, false);
                return Err(errno);
            }
        }
        Ok(())
    }
}

/// Tries until it succeeds, with longer and longer pauses for a server to restart in.
fn persist(mut attempt: impl FnMut() -> Result<()>) {
    let mut pause = MILLISECOND;
    while attempt().is_err() {
        let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(pause));
        pause = (2 * pause).min(10 * SECOND);
    }
}
