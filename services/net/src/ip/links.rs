//! Ethernet links: finding them, and the thread that receives from each.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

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
use crate::timers::{Chore, MILLISECOND};

/// A batch has room for the longest IP packet, so that any can be built in one.
const BATCH_SIZE: usize = (64 << 10) + 256;
/// A link that is away is asked after this often, which is how long it may go unused once it is back.
const LONGEST_PAUSE: u64 = 250 * MILLISECOND;

static LINK_LIST: Peer<dyn LinkList> = Peer::new();

pub struct Link {
    pub driver: &'static dyn Links,
    /// The driver's number for it.
    pub unit: u32,
    /// The hardware address, in the low six bytes.
    address: AtomicU64,
    pub max_mtu: u32,
    pub outbox: Mutex<Outbox>,
    pub dhcp: Mutex<dhcp::Client>,
    /// How many more times routers are asked to advertise.
    pub solicitations: AtomicU32,
    pub neighbour_timer: Arc<Chore>,
    pub dhcp_timer: Arc<Chore>,
    pub router_timer: Arc<Chore>,
}

impl Link {
    #[inline]
    pub fn address(&self) -> EthernetAddress {
        let [address @ .., _, _] = self.address.load(Relaxed).to_le_bytes();
        EthernetAddress(address)
    }
}

fn packed([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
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
            address: packed(state.address).into(),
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

    /// Takes up what a link's driver says of it.
    fn follow(&self, (interface, link): (&Interface, &Link), state: &LinkState) {
        if state.address != link.address().0 {
            // Another adapter has taken its place, and the old one's lease and addresses are not its.
            self.set_carrier(interface, false);
            self.while_down(interface, || link.address.store(packed(state.address), Relaxed));
        }
        self.set_carrier(interface, state.carrier != 0);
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

    /// Fails if devmgr has no such link to give.
    fn adopt(&'static self, nth: u32, wait: bool) -> Result<()> {
        let mut export = Export::default();
        LINK_LIST.link(nth, wait, &mut export)?;
        let name = Name::new(&export.name);
        let adopted = zeroes(BATCH_SIZE).and_then(|mut batch| {
            let driver = Peer::<dyn Links>::in_domain(export.domain).ok_or(Errno::EPERM)?;
            let attach = move || self.ip.attach(name, driver, export.index).map(|it| it.index);
            // Its own thread waits for one that is away, so that later links need not.
            let first = match attach() {
                Err(errno) if !matches!(errno, Errno::EIO | Errno::ENODEV) => return Err(errno),
                first => first,
            };
            thread::spawn(SERVICE_PRIORITY, move || {
                let index = first.unwrap_or_else(|_| persist(attach));
                loop {
                    // Under a flood it never sleeps.
                    (0..8).for_each(|_| persist(|| self.serve_link(index, &mut batch)));
                    thread::progress();
                }
            })
        });
        if let Err(errno) = adopted {
            log!("{name} cannot be used: {errno:?}");
        }
        Ok(())
    }

    /// Waits for one batch of frames or one change of state, and deals with it. While the driver
    /// or the device is away, the link has no carrier and keeps its addresses.
    pub(crate) fn serve_link(&self, index: u32, batch: &mut [u8]) -> Result<()> {
        let (interface, link) = self.ip.link(index).ok_or(Errno::ENODEV)?;
        let check_carrier = || {
            let mut state = LinkState::default();
            let outcome = link.driver.state(link.unit, &mut state);
            match outcome {
                Ok(()) => self.ip.follow((interface, link), &state),
                Err(_) => self.ip.set_carrier(interface, false),
            }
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
fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> T {
    let mut pause = MILLISECOND;
    loop {
        if let Ok(result) = attempt() {
            return result;
        }
        let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(pause));
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
