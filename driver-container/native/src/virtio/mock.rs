//! The device's side of virtqueues, for tests.

use std::sync::{Arc, Mutex, MutexGuard};

use tessera_interfaces::Result;
use tessera_runtime::{Errno, Faults, Instant, Lease, LeaseMut};

use super::queue::{CHAINED, DEVICE_WRITES, Queue};
use super::{EVENT_INDEX, Source, Transport};
use crate::io::Dma;
use crate::watchdog::Ticks;

const BUS: u64 = 0x1_4000_0000;

/// A request: its head, and each buffer's offset in the arena, length and whether the device writes it.
pub struct Chain {
    pub head: u32,
    pub buffers: Vec<(usize, usize, bool)>,
}

pub struct Ring {
    parts: [Dma; 3],
    size: usize,
    seen: u16,
    used: u16,
    /// The driver has notified it since it last found nothing.
    awake: bool,
    pub notifications: u32,
}

pub struct Device {
    arena: Dma,
    features: u64,
    pub configuration: [u32; 6],
    pub queue_limit: u16,
    pub rings: Vec<Ring>,
    /// The sources that have fired, and how often any has.
    pub fired: u64,
    pub interrupts: u32,
    pub abandoned: bool,
    ticks: u32,
}

impl Device {
    fn has_event_index(&self) -> bool {
        self.features & EVENT_INDEX != 0
    }

    /// Like a real one, it sleeps once it has found nothing, until it is notified.
    pub fn take(&mut self, queue: usize) -> Option<Chain> {
        let ring = &mut self.rings[queue];
        let [descriptors, available, used] = ring.parts;
        if !ring.awake || available.read::<u16>(2) == ring.seen {
            if core::mem::take(&mut ring.awake) {
                used.write(4 + ring.size * 8, ring.seen);
            }
            return None;
        }
        let head: u16 = available.read(4 + usize::from(ring.seen) % ring.size * 2);
        ring.seen = ring.seen.wrapping_add(1);
        let (mut buffers, mut at) = (Vec::new(), usize::from(head) * 16);
        loop {
            let (address, len, flags): (u64, u32, u16) =
                (descriptors.read(at), descriptors.read(at + 8), descriptors.read(at + 12));
            buffers.push(((address - BUS) as usize, len as usize, flags & DEVICE_WRITES != 0));
            if flags & CHAINED == 0 {
                return Some(Chain { head: head.into(), buffers });
            }
            at = usize::from(descriptors.read::<u16>(at + 14)) * 16;
        }
    }

    pub fn take_all(&mut self, queue: usize) -> Vec<Chain> {
        core::iter::from_fn(|| self.take(queue)).collect()
    }

    pub fn give_back(&mut self, queue: usize, head: u32, written: usize) {
        let by_index = self.has_event_index();
        let ring = &mut self.rings[queue];
        let ([_, available, used], old) = (ring.parts, ring.used);
        used.write(4 + usize::from(old) % ring.size * 8, head);
        used.write(8 + usize::from(old) % ring.size * 8, written as u32);
        ring.used = old.wrapping_add(1);
        used.write(2, ring.used);
        let event = available.read::<u16>(4 + ring.size * 2);
        if if by_index { event == old } else { available.read::<u16>(0) == 0 } {
            self.fired |= 1 << queue;
            self.interrupts += 1;
        }
    }

    pub fn bytes(&self, (at, len, _): (usize, usize, bool)) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.arena.copy_out(at, LeaseMut::new(&mut bytes), Faults::Refuse);
        bytes
    }

    pub fn fill(&self, (at, len, writable): (usize, usize, bool), bytes: &[u8]) {
        assert!(writable && bytes.len() <= len);
        self.arena.copy_in(at, Lease::new(bytes), Faults::Refuse);
    }
}

type Work = dyn FnMut(&mut Device) + Send;

/// A device that does its work whenever the driver waits.
#[derive(Clone)]
pub struct Mock(Arc<(Mutex<Device>, Mutex<Box<Work>>)>);

impl Mock {
    pub fn new(
        features: u64,
        memory: usize,
        work: impl FnMut(&mut Device) + Send + 'static,
    ) -> (Self, Dma) {
        let arena = Dma::leaked(BUS, memory);
        let (configuration, rings, fired, interrupts, abandoned, ticks) = Default::default();
        let device = Device {
            arena,
            features,
            configuration,
            queue_limit: 256,
            rings,
            fired,
            interrupts,
            abandoned,
            ticks,
        };
        (Self(Arc::new((Mutex::new(device), Mutex::new(Box::new(work))))), arena)
    }

    pub fn device(&self) -> MutexGuard<'_, Device> {
        self.0.0.lock().unwrap()
    }
}

impl Transport for Mock {
    fn negotiate(&mut self, wanted: u64) -> Result<u64> {
        let mut device = self.device();
        device.features &= wanted;
        Ok(device.features)
    }

    fn configuration(&self, offset: usize) -> Result<u32> {
        Ok(self.device().configuration[offset / 4])
    }

    fn queue_limit(&self, _: u16) -> u16 {
        self.device().queue_limit
    }

    fn start(&mut self, queues: &[&Queue], _: &[Source]) -> Result<()> {
        self.device().rings.extend(queues.iter().map(|queue| Ring {
            parts: [queue.descriptors, queue.available, queue.used],
            size: queue.size(),
            seen: 0,
            used: 0,
            awake: false,
            notifications: 0,
        }));
        Ok(())
    }

    fn notify(&self, queue: u16) {
        let ring = &mut self.device().rings[usize::from(queue)];
        (ring.awake, ring.notifications) = (true, ring.notifications + 1);
    }

    /// A wait that the device's work does not end has timed out.
    fn wait(&self, mask: u64, _: Instant) -> Result<u64> {
        std::thread::yield_now();
        let device = &mut *self.device();
        if !device.abandoned {
            self.0.1.lock().unwrap()(device);
        }
        let fired = device.fired & mask;
        device.fired &= !mask;
        if fired == 0 { Err(Errno::ETIMEDOUT) } else { Ok(fired) }
    }

    fn wait_watched(&self) {
        if self.wait(1, Instant::NEVER).is_err() {
            self.device().ticks += 1;
        }
    }

    fn ticks(&self) -> Ticks {
        Ticks(self.device().ticks)
    }

    fn abandon(&self, _: &str) {
        let mut device = self.device();
        (device.abandoned, device.fired) = (true, u64::MAX);
    }
}
