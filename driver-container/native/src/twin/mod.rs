//! The NVMe twin: the data path of controllers that Linux's driver, in a container, looks after.
//!
//! It owns one pair of I/O queues on each, and changes nothing else. Whatever needs more than sending
//! a command goes to the container, which resets the controller and creates the queues again.

mod flow;
mod limits;
#[cfg(test)]
mod mock;
mod port;
mod queues;
mod share;
#[cfg(test)]
mod tests;
mod volume;

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::{Export, Role};
use tessera_interfaces::nvme_twin::{Controller, MAX_NAMESPACES, Namespace, NvmeTwin, Queues};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::sync::{Condvar, Mutex, Once};
use tessera_runtime::{Errno, Instant, Service, Wait, info, log, thread};

use self::flow::Flow;
use self::port::Pci;
use self::share::Share;
use self::volume::Volume;
use crate::disk::pages::PAGE;
use crate::disk::serve_disks;
use crate::io::{Claimed, devmgr};

/// Tells the container to ask which controllers need a reset.
struct Bell {
    has_rung: Mutex<bool>,
    rung: Condvar,
}

impl Bell {
    /// A twin that has just started needs one for each.
    const fn new() -> Self {
        Self { has_rung: Mutex::new(true), rung: Condvar::new() }
    }

    fn ring(&self) {
        *self.has_rung.lock() = true;
        self.rung.notify_all();
    }

    fn wait(&self) -> Result<()> {
        let mut has_rung = self.has_rung.lock();
        while !core::mem::take(&mut *has_rung) {
            self.rung.wait(&mut has_rung, Wait::Killable, Instant::NEVER)?;
        }
        Ok(())
    }
}

static BELL: Bell = Bell::new();

pub struct Twin {
    /// With each, the service itself, for its threads. Calls fail until this is set, as they did
    /// while the twin was down.
    shares: Once<(Vec<Share<Pci>>, &'static Self)>,
    /// The disks that devmgr has been told of.
    exported: Mutex<Vec<u32>>,
    /// Disks that are found at boot wait for each other, so that they are named in the order of the bus.
    has_settled: AtomicBool,
}

impl Service for Twin {
    const NAME: &'static str = "nvme-twin";

    fn new() -> Self {
        let has_settled = AtomicBool::new(info().loads.load(SeqCst) > 1);
        Self { shares: Once::new(), exported: Mutex::new(Vec::new()), has_settled }
    }

    fn start(&'static self) -> Result<()> {
        let complain = |errno: &Errno| log!("cannot claim a controller: {errno:?}");
        let claimed: Vec<_> = Claimed::shares().flat_map(|it| it.inspect_err(complain)).collect();
        let share = |(nth, device): (usize, &Claimed)| {
            let mut arena = device.arena();
            let len = arena.size() / claimed.len() / PAGE * PAGE;
            let memory = arena.take(nth * len, 1).and_then(|_| arena.take(len, PAGE))?;
            let port = Pci::new(device.unit(), device.registers(0)?.window(0, PAGE, PAGE)?);
            Some(Share::new(device.description().location, port, memory, &BELL))
        };
        self.shares.get_or_init(|| (claimed.iter().enumerate().filter_map(share).collect(), self));
        Ok(())
    }
}

impl Twin {
    #[inline]
    fn shares(&self) -> Result<&[Share<Pci>]> {
        Ok(&self.shares.get().ok_or(Errno::EIO)?.0)
    }

    fn share(&self, location: u32) -> Result<&Share<Pci>> {
        self.shares()?.iter().find(|share| share.location == location).ok_or(Errno::ENODEV)
    }

    /// After a restart, one that the container has yet to describe is as good as down.
    #[inline]
    fn disk(&self, index: u32) -> Result<&Volume<Pci>> {
        let share = self.shares()?.get(index as usize / MAX_NAMESPACES).ok_or(Errno::ENODEV)?;
        share.volumes[index as usize % MAX_NAMESPACES].get().ok_or(Errno::EIO)
    }

    fn export_new_disks(&self) -> Result<()> {
        let mut exported = self.exported.lock();
        for (index, volume) in (0..).zip(self.shares()?.iter().flat_map(|share| &share.volumes)) {
            let Some(volume) = volume.get().filter(|_| !exported.contains(&index)) else {
                continue;
            };
            exported.push(index);
            // The numbers that the container would give it.
            let number =
                DeviceNumber { major: 259, minor: (volume.number.wrapping_sub(1) % 256) << 12 };
            let mut export = Export { number, minors: 16, mode: 0o660, index, ..Export::default() };
            let pattern = format!("nvme#n{}", volume.number);
            export.name[..pattern.len()].copy_from_slice(pattern.as_bytes());
            if let Err(errno) = devmgr().export(Role::Disk, &export) {
                log!("cannot export {pattern}: {errno:?}");
            }
        }
        Ok(())
    }
}

serve_disks!(Twin);

impl NvmeTwin for Twin {
    fn prepare(&self, controller: &Controller, into: &mut Queues) -> Result<()> {
        self.share(controller.location)?.prepare(controller).map(|queues| *into = queues)
    }

    fn run(&self, location: u32, namespaces: &[Namespace]) -> Result<()> {
        let &(_, twin) = self.shares.get().ok_or(Errno::EIO)?;
        if self.share(location)?.run(namespaces)? && self.has_settled.load(SeqCst) {
            // Not on the container's thread, which must stay free to reset the controller.
            thread::spawn(SERVICE_PRIORITY, || _ = twin.export_new_disks())?;
        }
        Ok(())
    }

    fn hold(&self, location: u32, indefinitely: bool) -> Result<u32> {
        Ok(self.share(location)?.flow().map_or(0, |flow| flow.hold(indefinitely)))
    }

    fn abandon(&self, location: u32) -> Result<()> {
        self.share(location).map(|share| share.flow().into_iter().for_each(Flow::abandon))
    }

    fn needs_reset(&self, location: u32) -> Result<bool> {
        Ok(self.share(location)?.flow().is_none_or(Flow::needs_reset))
    }

    fn await_need(&self) -> Result<()> {
        let flows = self.shares()?.iter().filter_map(Share::flow);
        BELL.wait().inspect_err(|_| flows.for_each(Flow::orphan))
    }

    fn await_exports(&self) -> Result<()> {
        self.has_settled.store(true, SeqCst);
        self.export_new_disks()
    }
}
