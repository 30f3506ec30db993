//! init: starts the system file's services and programs, and restarts services that fault.
#![no_std]
#![forbid(unsafe_code)]

use tessera_interfaces::linux::Linux;
use tessera_runtime::abi::bundle::{ON_FAULT_RESTART, PROGRAM_END};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::services;
use tessera_runtime::{Errno, Peer, Service, Wait, config, info, log, thread, time};

/// Domain 0 is the core and 1 is init.
const FIRST_SERVICE: u32 = 2;
/// Above applications, so that a restart does not queue behind those who wait for it.
const SUPERVISOR_PRIORITY: u8 = SERVICE_PRIORITY + 8;
const UNWIND_POLL_NANOS: u64 = 1_000_000;

pub struct Init {
    linux: Peer<dyn Linux>,
}

impl Service for Init {
    const NAME: &'static str = "init";

    fn new() -> Self {
        Self { linux: Peer::new() }
    }

    fn start(&'static self) -> Result<(), Errno> {
        for domain in FIRST_SERVICE..info().domains {
            services::start(domain)?;
        }
        thread::spawn(SUPERVISOR_PRIORITY, supervise)?;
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

fn supervise() {
    while let Ok((domain, policy)) = services::await_fault() {
        if policy == ON_FAULT_RESTART {
            while services::start(domain) == Err(Errno::EBUSY) {
                let _ = thread::sleep_until(
                    Wait::Uninterruptible,
                    time::now().after(UNWIND_POLL_NANOS),
                );
            }
        }
    }
}
