//! The IOMMUs' container. It blocks all DMA but what devmgr allows, and reports what was blocked.
//!
//! The hardware goes on by its tables if this faults. A restart blocks every device again, until its
//! driver next asks for DMA.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod memory;
mod pages;
mod report;
mod smmu;
#[cfg(test)]
mod tests;
mod unit;
mod vtd;

use alloc::boxed::Box;
use alloc::vec::Vec;

use tessera_drivers::delay::{self, MILLISECOND};
use tessera_drivers::io::{Claimed, devmgr};
use tessera_interfaces::Result;
use tessera_interfaces::iommu::{Iommu, Names, Table, Target};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::interrupts;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, Service, log, thread, time};

use crate::memory::Memory;
use crate::smmu::Smmu;
use crate::unit::{Remapper, Unit};
use crate::vtd::Vtd;

/// A device that faults without end gets no more of a core than this many faults in each pause.
const BATCH: usize = 128;
const PAUSE: u64 = 10 * MILLISECOND;

pub struct Iommus {
    /// Each with the physical address of its registers. The lock is never held in a call to devmgr.
    units: Mutex<Vec<(u64, Unit)>>,
}

/// Each of the `count` units has a part of the DMA memory to itself, so that setting one up after a
/// restart does not write over tables that another still goes by.
fn set_up(device: &Claimed, count: usize) -> Result<Unit> {
    let mut memory = Memory::part(device.arena(), device.unit().0 as usize, count)?;
    let registers = device.registers(0).ok_or(Errno::EPROTO)?;
    let remapper: Box<dyn Remapper> = match device.compatible() {
        b"arm,smmu-v3" if cfg!(target_arch = "aarch64") => {
            Box::new(Smmu::new(registers, &mut memory)?)
        }
        b"DMAR" if cfg!(target_arch = "x86_64") => Box::new(Vtd::new(registers, &mut memory)?),
        _ => return Err(Errno::EOPNOTSUPP),
    };
    Ok(Unit::new(remapper, memory))
}

impl Service for Iommus {
    const NAME: &'static str = "iommu";

    fn new() -> Self {
        Self { units: Mutex::new(Vec::new()) }
    }

    fn start(&'static self) -> Result<()> {
        let (all, mut mask) = (Vec::from_iter(Claimed::all()), 0);
        for device in &all {
            let started = device.as_ref().map_err(|&errno| errno).and_then(|device| {
                let connected = devmgr().connect(device.unit(), 1);
                let unit = set_up(device, all.len())?;
                self.units.lock().push((device.description().regions[0].physical, unit));
                Ok(connected)
            });
            match started {
                Ok(Ok((bit, _))) => mask |= 1 << bit,
                Ok(Err(errno)) => log!("an IOMMU has no interrupt to report with: {errno:?}"),
                Err(errno) => log!("cannot set an IOMMU up, so its devices get no DMA: {errno:?}"),
            }
        }
        if mask != 0 {
            thread::spawn(SERVICE_PRIORITY, move || self.report_faults(mask))?;
        }
        Ok(())
    }
}

impl Iommus {
    fn report_faults(&self, mask: u64) {
        while interrupts::wait(mask, Instant::NEVER).is_ok() {
            // A unit interrupts again only once it has been emptied.
            while self.report_batch() != 0 {
                delay::sleep(PAUSE);
            }
        }
    }

    /// Returns how many faults there were.
    fn report_batch(&self) -> usize {
        let print = |report: core::fmt::Arguments| log!("{report}");
        let batch = |(_, unit): &mut (u64, Unit)| {
            (0..BATCH).take_while(|_| unit.report_fault(time::now(), print)).count()
        };
        self.units.lock().iter_mut().map(batch).sum()
    }

    fn with_unit(&self, table: &Table, act: impl FnOnce(&mut Unit) -> Result<()>) -> Result<()> {
        let mut units = self.units.lock();
        act(&mut units.iter_mut().find(|it| it.0 == table.iommu).ok_or(Errno::ENODEV)?.1)
    }
}

impl Iommu for Iommus {
    fn attach(&self, table: &Table, requester: u32, names: &Names) -> Result<()> {
        self.with_unit(table, |unit| unit.attach(table, requester, names))
    }

    fn map(&self, table: &Table, start: u64, end: u64, target: Target) -> Result<()> {
        self.with_unit(table, |unit| unit.map(table, start..end, target))
    }

    fn unmap(&self, table: &Table, start: u64, end: u64) -> Result<()> {
        self.with_unit(table, |unit| unit.unmap(table, start..end))
    }
}
