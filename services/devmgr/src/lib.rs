//! devmgr: finds devices, gives each driver container its own, and names what the containers export.
//!
//! It holds no lock while it calls fs, which calls the container in turn.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod container;
mod device;
mod exports;
mod interrupts;
mod iommu;
#[cfg_attr(test, path = "tests/kernel.rs")]
mod kernel;
mod pc;
mod pci;
mod pressure;
mod processors;
#[cfg(test)]
mod tests;
mod tree;
mod twin;

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::containers::{ContainerEnds, Relief};
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::{Claim, Export, Hardware, LinkList, Nodes, Role, Unit};
use tessera_interfaces::power::{Cluster, CoreModel};
use tessera_runtime::abi::bundle::DeviceRule;
use tessera_runtime::native::{self, devices};
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard, Once};
use tessera_runtime::{Errno, Instant, Peer, Service, Wait, config, log, thread};
use zerocopy::FromBytes;

use crate::container::Container;
use crate::device::{Device, Policy};
use crate::exports::Exports;
use crate::pressure::Pressure;
use crate::twin::Twin;

pub struct Devmgr {
    /// By domain. Each has its own lock, so that none waits for another.
    containers: Once<Vec<(u32, Mutex<Container>)>>,
    twins: Mutex<Vec<Twin>>,
    exports: Mutex<Exports>,
    exported: Condvar,
    pressure: Pressure,
    nodes: Peer<dyn Nodes>,
}

/// The devices that the policy gives to someone.
fn discover(policy: &Policy) -> Result<Vec<Device>> {
    let description = devices::description()?;
    let (mut found, hosts) = match pc::survey(&description, policy) {
        Some(surveyed) => surveyed,
        None => tree::survey(&description, policy)?,
    };
    for host in &hosts {
        found.extend(pci::enumerate(host, policy, &pci::map_bus));
    }
    Ok(found)
}

impl Service for Devmgr {
    const NAME: &'static str = "devmgr";

    fn new() -> Self {
        Self {
            containers: Once::new(),
            twins: Mutex::default(),
            exports: Mutex::new(Exports::default()),
            exported: Condvar::new(),
            pressure: Pressure::default(),
            nodes: Peer::new(),
        }
    }

    fn start(&'static self) -> Result<()> {
        let records = config().chunks_exact(size_of::<DeviceRule>());
        let policy =
            Policy(records.filter_map(|it| DeviceRule::read_from_bytes(it).ok()).collect());
        if !policy.0.is_empty() {
            let found = discover(&policy).inspect_err(|why| log!("cannot find devices: {why:?}"));
            let mut all = container::share_out(&policy, found.unwrap_or_default());
            self.twins.lock().extend(policy.0.iter().filter_map(|rule| Twin::new(rule, &mut all)));
            let all = all.into_iter();
            self.containers.get_or_init(|| all.map(|it| (it.domain, Mutex::new(it))).collect());
        }
        Ok(())
    }
}

impl CoreModel for Devmgr {
    fn clusters(&self, into: &mut [Cluster]) -> Result<usize> {
        let found = processors::survey(&devices::description()?).unwrap_or_default();
        Ok(into.iter_mut().zip(found).map(|(place, cluster)| *place = cluster).count())
    }
}

impl Devmgr {
    /// A domain that the system file gives no device has none.
    fn container(&self, domain: u32) -> Result<&Mutex<Container>> {
        let mut all = self.containers.get().into_iter().flatten();
        all.find(|it| it.0 == domain).map(|it| &it.1).ok_or(Errno::ENODEV)
    }

    /// Acts on the calling container, once its devices have been reset. No lock is held while that takes its time.
    fn with_caller<R>(&self, act: impl FnOnce(&mut Container) -> Result<R>) -> Result<R> {
        let mut container = self.container(native::caller()?)?.lock();
        while container.is_stopped {
            // A call that was under way when it ended must not turn anything on again.
            if !native::caller_lives() {
                return Err(Errno::EIO);
            }
            if let Some(later) = container.recover() {
                MutexGuard::unlocked(&mut container, || {
                    thread::sleep_until(Wait::Killable, later)
                })?;
            }
        }
        act(&mut container)
    }

    /// Acts on the calling twin, and its container.
    fn with_twin<R>(&self, act: impl FnOnce(&mut Twin, &mut Container) -> Result<R>) -> Result<R> {
        let (domain, mut twins) = (native::caller()?, self.twins.lock());
        let twin = twins.iter_mut().find(|it| it.domain == domain).ok_or(Errno::ENODEV)?;
        act(twin, &mut self.container(twin.container)?.lock())
    }
}

impl Hardware for Devmgr {
    fn claim(&self, unit: Unit, into: &mut Claim) -> Result<()> {
        self.with_caller(|container| container.claim(unit)).map(|claim| *into = claim)
    }

    fn connect(&self, unit: Unit, vectors: u32) -> Result<(u32, u32)> {
        self.with_caller(|container| container.connect(unit, vectors))
    }

    fn allow_dma(&self, unit: Unit) -> Result<()> {
        self.with_caller(|container| container.allow_dma(unit))
    }

    fn read_config(&self, unit: Unit, offset: u32) -> Result<u32> {
        self.with_caller(|container| {
            container.device(unit)?.function.as_ref().ok_or(Errno::EINVAL)?.read_checked(offset)
        })
    }

    fn map_firmware_memory(&self, unit: Unit, bus_address: u64, len: u64) -> Result<u64> {
        self.with_caller(|container| container.map_firmware_memory(unit, bus_address, len))
    }

    fn export(&self, role: Role, export: &Export) -> Result<DeviceNumber> {
        let export = Export { domain: native::caller()?, ..*export };
        let (named, is_new) = self.exports.lock().add(role, &export)?;
        if role == Role::Link {
            self.exported.notify_all();
        } else if is_new {
            let withdraw = |_: &Errno| self.exports.lock().remove(role, &export);
            self.nodes.register(role, &named).inspect_err(withdraw)?;
        }
        Ok(named.number)
    }

    fn write_config(&self, unit: Unit, offset: u32, size: u32, value: u32) -> Result<()> {
        self.with_caller(|container| container.write_config(unit, offset, size, value))
    }

    fn connect_message(&self, unit: Unit) -> Result<u32> {
        self.with_caller(|container| container.connect_message(unit))
    }

    fn property(&self, unit: Unit, nth: u32, into: &mut [u8]) -> Result<usize> {
        self.with_caller(|container| container.device(unit)?.property(nth, into))
    }

    fn connect_line(&self, unit: Unit, nth: u32) -> Result<u32> {
        self.with_caller(|container| container.connect_line(unit, nth))
    }

    fn child_property(&self, unit: Unit, nth: u32, into: &mut [u8]) -> Result<usize> {
        self.with_caller(|container| container.device(unit)?.child_property(nth, into))
    }

    fn claim_share(&self, unit: Unit, into: &mut Claim) -> Result<()> {
        self.with_twin(|twin, container| twin.claim(unit, container)).map(|claim| *into = claim)
    }

    fn connect_share(&self, unit: Unit) -> Result<(u32, u32)> {
        self.with_twin(|twin, container| twin.connect(unit, container))
    }

    fn await_pressure(&self) -> Result<()> {
        self.pressure.wait(self.with_caller(|container| Ok(container.domain))?)
    }

    fn release_dma(&self, chunk: u32) -> Result<()> {
        self.with_caller(|container| container.release_dma(chunk))
            .map(|()| self.pressure.note_release())
    }

    fn regain_dma(&self, chunk: u32) -> Result<()> {
        self.with_caller(|container| container.regain_dma(chunk))
    }
}

impl ContainerEnds for Devmgr {
    fn ended(&self, domain: u32) -> Result<()> {
        self.pressure.forget(domain);
        self.container(domain).map_or(Ok(()), |container| container.lock().stop())
    }
}

impl Relief for Devmgr {
    fn relieve(&self) -> Result<()> {
        self.pressure.relieve()
    }
}

impl LinkList for Devmgr {
    fn link(&self, nth: u32, wait: bool, into: &mut Export) -> Result<()> {
        let mut exports = self.exports.lock();
        while wait && exports.link(nth).is_none() {
            self.exported.wait(&mut exports, Wait::Killable, Instant::NEVER)?;
        }
        exports.link(nth).map(|link| *into = link).ok_or(Errno::ENODEV)
    }
}
