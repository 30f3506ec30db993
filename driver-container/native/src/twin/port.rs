//! All that the twin has of a controller: a page of doorbells and one interrupt.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Unit;
use tessera_runtime::native::interrupts;

use crate::io::{Registers, devmgr};
use crate::watchdog::{self, Ticks};

pub trait Port: Send + Sync + 'static {
    /// Sets the interrupt up, as each reset needs. Returns its entry in the MSI-X table.
    fn connect(&self) -> Result<u32>;
    fn ring(&self, doorbell: usize, value: u32);
    /// Waits for the interrupt, a [`rouse`](Self::rouse) or the next tick.
    fn wait(&self);
    fn rouse(&self);
    fn ticks(&self) -> Ticks;
}

pub struct Pci {
    unit: Unit,
    doorbells: Registers,
    /// The interrupt's bit, as a mask.
    interrupt: AtomicU64,
}

impl Pci {
    pub fn new(unit: Unit, doorbells: Registers) -> Self {
        Self { unit, doorbells, interrupt: AtomicU64::new(0) }
    }
}

impl Port for Pci {
    fn connect(&self) -> Result<u32> {
        let (bit, vector) = devmgr().connect_share(self.unit)?;
        self.interrupt.store(1 << bit, Relaxed);
        Ok(vector)
    }

    #[inline]
    fn ring(&self, doorbell: usize, value: u32) {
        self.doorbells.write(doorbell, value);
    }

    #[inline]
    fn wait(&self) {
        watchdog::wait(self.interrupt.load(Relaxed));
    }

    fn rouse(&self) {
        interrupts::raise(self.interrupt.load(Relaxed));
    }

    #[inline]
    fn ticks(&self) -> Ticks {
        Ticks::now()
    }
}
