//! init: starts the system file's services and programs, and restarts services that fault or hang.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod keepsakes;
mod pace;
mod ward;

use alloc::vec::Vec;

use tessera_interfaces::containers::ContainerEnds;
use tessera_interfaces::linux::Linux;
use tessera_interfaces::recovery::{Keepsakes, MAX_KEEPSAKE, Recovery};
use tessera_interfaces::supervisor::{State, Supervisor};
use tessera_runtime::abi::bundle::{Name, ON_FAULT_RESTART, PROGRAM_END, Policy};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::{self, services};
use tessera_runtime::{Errno, LeaseMut, Peer, Service, Wait, budget, config, info, log, thread};
use zerocopy::FromBytes;

use self::ward::Ward;

/// Domain 0 is the core.
const INIT: u32 = 1;
/// Above applications, so that a restart does not queue behind those who wait for it.
const SUPERVISOR_PRIORITY: u8 = SERVICE_PRIORITY + 8;

pub struct Init {
    linux: Peer<dyn Linux>,
    devmgr: Peer<dyn ContainerEnds>,
    /// One for each domain, from its own on.
    wards: Vec<Ward>,
}

/// Each domain's policy, and the programs to start.
fn configuration() -> (&'static [Policy], &'static [u8]) {
    <[Policy]>::ref_from_prefix_with_elems(config(), info().domains as usize)
        .expect("xtask gives init a policy for each domain")
}

impl Service for Init {
    const NAME: &'static str = "init";

    fn new() -> Self {
        let ward = |domain: u32| {
            Ward::new(domain, configuration().0[domain as usize], (domain == INIT).into())
        };
        Self {
            linux: Peer::new(),
            devmgr: Peer::new(),
            wards: (INIT..info().domains).map(ward).collect(),
        }
    }

    fn start(&'static self) -> Result<(), Errno> {
        // First, because a container that faults as it starts may share a line with the next.
        thread::spawn(SUPERVISOR_PRIORITY, || self.supervise())?;
        self.wards[1..].iter().try_for_each(Ward::start)?;
        for program in configuration()
            .1
            .split(|&byte| byte == PROGRAM_END)
            .filter(|program| !program.is_empty())
        {
            self.linux.spawn(program).inspect_err(|errno| {
                let path = program.split(|&byte| byte == 0).next().unwrap_or_default();
                log!("cannot start {}: {errno:?}", path.escape_ascii());
            })?;
        }
        Ok(())
    }
}

impl Init {
    fn ward(&self, domain: u32) -> Result<&Ward, Errno> {
        self.wards.get(domain.wrapping_sub(INIT) as usize).ok_or(Errno::EINVAL)
    }

    fn supervise(&'static self) {
        while let Ok((domain, policy)) = services::await_fault() {
            // A system need not have a devmgr.
            let _ = self.devmgr.ended(domain);
            let (ON_FAULT_RESTART, Ok(ward)) = (policy, self.ward(domain)) else {
                let _ = self.linux.service_ended(domain);
                continue;
            };
            // Only a want of memory makes one restart wait for another.
            let restart = || ward.restart(&*self.linux);
            if thread::spawn(SUPERVISOR_PRIORITY, restart).is_err() {
                restart();
            }
        }
    }
}

impl Supervisor for Init {
    fn name(&self, service: u32, into: &mut Name) -> Result<(), Errno> {
        self.ward(service).and_then(|_| services::status(service)).map(|it| *into = it.name)
    }

    fn state(&self, service: u32) -> Result<State, Errno> {
        self.ward(service)?.state()
    }

    fn starts(&self, service: u32) -> Result<u32, Errno> {
        self.ward(service).map(Ward::starts)
    }

    fn kill(&self, service: u32) -> Result<(), Errno> {
        self.ward(service)?.kill()
    }

    fn ended(&self, service: u32) -> Result<u64, Errno> {
        self.ward(service).and(services::last_end(service)).map(|(when, _)| when)
    }
}

impl Keepsakes for Init {
    fn put(&self, shelf: u32, key: u64, value: &[u8]) -> Result<(), Errno> {
        self.ward(native::caller()?)?.keepsakes.lock().put((shelf, key), value, budget::admit)
    }

    fn next(&self, shelf: u32, from: u64, mut into: LeaseMut<'_>) -> Result<(u64, u32), Errno> {
        let (mut store, mut room) =
            (self.ward(native::caller()?)?.keepsakes.lock(), [0; MAX_KEEPSAKE]);
        store.is_read = true;
        let (key, value) = store.next((shelf, from)).ok_or(Errno::ENOENT)?;
        let copy = &mut room[..value.len()];
        copy.copy_from_slice(value);
        // The lease may lead to an application's page, which may be slow to come.
        drop(store);
        into.write_all(copy).map(|()| (key, copy.len() as u32))
    }
}

impl Recovery for Init {
    fn await_return(&self, domain: u32, interruptible: bool) -> Result<(u32, u32), Errno> {
        let mode = if interruptible { Wait::Interruptible } else { Wait::Uninterruptible };
        Ok((self.ward(domain)?.await_return(mode)?, services::last_end(domain)?.1.into()))
    }
}
