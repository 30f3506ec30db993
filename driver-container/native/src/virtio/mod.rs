//! Virtio devices on PCI. Section numbers are those of the virtio 1.2 specification.

pub mod block;
pub mod entropy;
#[cfg(test)]
mod mock;
pub mod net;
pub mod pci;
mod queue;
mod relay;
#[cfg(test)]
mod tests;

use tessera_interfaces::Result;
use tessera_runtime::Instant;

use self::queue::Queue;
use crate::watchdog::Ticks;

/// Features of every kind of device (6).
const EVENT_INDEX: u64 = 1 << 29;

/// An interrupt that a driver asks for. Each is a bit of the masks that a [`Transport`] takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Queue(u16),
    Configuration,
}

/// How a driver reaches its device: through PCI, or in tests through a mock.
pub trait Transport: Send + Sync + 'static {
    /// Agrees on those of `wanted` that the device has, and returns them.
    fn negotiate(&mut self, wanted: u64) -> Result<u64>;
    /// An aligned word of the device's own configuration.
    fn configuration(&self, offset: usize) -> Result<u32>;
    /// The most entries that a queue can have, rounded down to a power of two.
    fn queue_limit(&self, index: u16) -> u16;
    /// Sets the queues up, numbered in this order, and lets the device run.
    fn start(&mut self, queues: &[&Queue], sources: &[Source]) -> Result<()>;
    fn notify(&self, queue: u16);
    /// Waits for any of the sources in `mask`, and returns those that fired. It fails at the
    /// deadline, and if the calling service faults.
    fn wait(&self, mask: u64, deadline: Instant) -> Result<u64>;
    /// Waits for the first source, or for the [watchdog](crate::watchdog)'s next tick.
    fn wait_watched(&self);
    #[inline]
    fn ticks(&self) -> Ticks {
        Ticks::now()
    }
    /// Resets a device that has misbehaved, says why, and wakes whoever waits for it.
    fn abandon(&self, why: &str);
}
