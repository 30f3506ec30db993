//! The monitor of one virtual machine. It loads the guest, and is every device that the guest has but its timer and
//! its CPU interface. `docs/machines.md` describes the machine.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod boot;
mod bus;
mod cell;
mod gic;
mod legacy;
mod memory;
mod output;
mod pci;
mod power;
mod tree;
mod vcpu;
mod virtio;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use tessera_interfaces::machines::{Fifos, GUEST_RAM, Plan};
use tessera_runtime::abi::machine::Vcpu;
use tessera_runtime::{Errno, Peer, Service, log, machine, thread};
use zerocopy::FromBytes;

use self::gic::Gic;
use self::memory::Memory;
use self::output::Output;
use self::pci::Function;
use self::power::Power;
use self::virtio::Transport;

static FIFOS: Peer<dyn Fifos> = Peer::new();

/// What a guest has done that ends its machine.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Outside(u64),
    Queue(&'static str),
    Other(&'static str),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Outside(address) => write!(f, "reached outside its memory, to {address:#x}"),
            Self::Queue(flaw) => write!(f, "posted a malformed virtio request: {flaw}"),
            Self::Other(what) => f.write_str(what),
        }
    }
}

type Result<T> = core::result::Result<T, Fault>;

struct Machine {
    plan: Plan,
    /// The kernel or cell, the initial RAM disk and the command line.
    parts: [&'static [u8]; 3],
    memory: Memory,
    vcpus: Vec<&'static Vcpu>,
    gic: Gic,
    power: Power,
    output: &'static Output,
    virtio: Vec<Transport>,
    function: Option<Function>,
}

pub struct Vmm;

impl Service for Vmm {
    const NAME: &'static str = "vmm";

    fn new() -> Self {
        Self
    }

    /// The work is left to a thread, so that the services after this one need not wait.
    fn start(&'static self) -> core::result::Result<(), Errno> {
        thread::spawn(tessera_runtime::abi::call::DEFAULT_PRIORITY, || {
            if let Err(why) = Machine::new().and_then(Machine::start) {
                log!("the machine cannot start: {why}");
                // Only the machine that has the console has that grant.
                tessera_runtime::native::power::off(false);
            }
        })
        .map(drop)
    }
}

impl Machine {
    fn new() -> core::result::Result<&'static Self, &'static str> {
        let own = machine::Machine::open(bus::CPU_INTERFACE).map_err(|errno| match errno {
            Errno::ENOMEM => "it has no RAM",
            _ => "the CPU did not start at EL2, or its GIC has no virtual interface",
        })?;
        let (plan, mut rest) = Plan::read_from_prefix(own.payload).or(Err("it has no plan"))?;
        let parts = plan.lens.map(|len| rest.split_off(..len as usize).unwrap_or_default());
        let function =
            (plan.flags & Plan::DEVICE != 0).then(|| Function::claim(&own)).transpose()?;
        let memory = function
            .as_ref()
            .map_or(Memory { start: GUEST_RAM, bytes: own.memory }, |it| it.memory);
        own.map_memory(memory.start, memory.bytes).or(Err("its RAM cannot be mapped"))?;

        let vcpus: Vec<_> = own.vcpus().collect();
        let output = Box::leak(Box::new(Output::new(plan.flags & Plan::CONSOLE != 0)));
        let virtio =
            if plan.flags & Plan::CELL == 0 { virtio::devices(&plan, output) } else { Vec::new() };
        let (gic, power) = (Gic::new(own.gic, vcpus.clone()), Power::new(vcpus.len()));
        Ok(Box::leak(Box::new(Self {
            plan,
            parts,
            memory,
            vcpus,
            gic,
            power,
            output,
            virtio,
            function,
        })))
    }

    fn is_cell(&self) -> bool {
        self.plan.flags & Plan::CELL != 0
    }

    /// All of its threads have the machine's priority.
    fn spawn(
        &self,
        body: impl FnOnce() + Send + 'static,
    ) -> core::result::Result<(), &'static str> {
        thread::spawn(self.plan.priority as u8, body)
            .map(drop)
            .or(Err("there is no memory for its threads"))
    }

    fn start(&'static self) -> core::result::Result<(), &'static str> {
        self.check_fit()?;
        (0..self.vcpus.len()).try_for_each(|number| self.spawn(move || self.be_vcpu(number)))?;
        for transport in &self.virtio {
            if let Some(feed) = transport.feeder() {
                self.spawn(move || feed(self, transport))?;
            }
        }
        if self.is_cell() && FIFOS.channel(0).is_ok() {
            self.spawn(|| self.ring_cell())?;
        }
        self.function
            .iter()
            .try_for_each(|function| self.spawn(|| function.forward_interrupts(&self.gic)))?;
        self.spawn(|| self.supervise())
    }
}
