//! init: starts the system file's services and programs, and restarts services that fault.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod pace;
mod ward;

use alloc::vec::Vec;

use tessera_interfaces::containers::ContainerEnds;
use tessera_interfaces::linux::Linux;
use tessera_interfaces::supervisor::{State, Supervisor};
use tessera_runtime::abi::bundle::{Name, ON_FAULT_RESTART, PROGRAM_END};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::services;
use tessera_runtime::{Errno, Peer, Service, config, info, log, thread};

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

impl Service for Init {
    const NAME: &'static str = "init";

    fn new() -> Self {
        let ward = |domain| Ward::new(domain, (domain == INIT).into());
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
        for program in
            config().split(|&byte| byte == PROGRAM_END).filter(|program| !program.is_empty())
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
            let _ = self.linux.service_ended(domain);
            // Only a want of memory makes one restart wait for another.
            if let (ON_FAULT_RESTART, Ok(ward)) = (policy, self.ward(domain))
                && thread::spawn(SUPERVISOR_PRIORITY, || ward.restart()).is_err()
            {
                ward.restart();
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
}
