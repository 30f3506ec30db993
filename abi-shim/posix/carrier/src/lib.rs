//! The carrier runs programs' threads, passes their RPCs on, and tells them of interruptions. It decodes
//! no Linux call, and knows nothing of files, processes or signals.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod arch;
mod requests;
mod thread;

use alloc::boxed::Box;

use tessera_core::app;
use tessera_interfaces::Result;
use tessera_interfaces::programs::{self, Lives, Start};
use tessera_interfaces::recovery::domain_of;
use tessera_runtime::abi::token::Table;
use tessera_runtime::{Errno, Peer, Service};

static LIVES: Peer<dyn Lives> = Peer::new();

pub struct Carrier;

impl Service for Carrier {
    const NAME: &'static str = "carrier";

    fn new() -> Self {
        Self
    }

    fn start(&'static self) -> Result<()> {
        domain_of::<dyn Lives>().map(app::set_overseer).ok_or(Errno::ENOENT)
    }
}

impl programs::Carrier for Carrier {
    fn launch(&self) -> Result<()> {
        app::create_thread()?.start(Box::new(|| {
            let mut start = Start::default();
            if LIVES.first_program(&mut start).is_ok() {
                thread::Thread::at(start).run();
            }
        }));
        Ok(())
    }

    fn extend_events(&self, index: u32, writer: u32) -> Result<()> {
        Ok(app::extend_token(Table::Events, index, writer)?)
    }
}
