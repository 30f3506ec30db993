//! The core: threads, address spaces, capabilities, address tokens, RPC, channels, waits, interrupts,
//! timers and the console.
//! It knows nothing of files, processes, signals or Linux. [`app`] is what IC0 code builds those on.
//!
//! It runs with interrupts masked, so a thread changes core only where it calls the scheduler.
//! Threads, spaces and domains are never freed but reused, which is why they are `&'static`.
//!
//! Spin locks nest in this order: interrupts or channel, wait bucket or deadlines, run queue; and tokens, stacks, space,
//! domain's page table, pool, RAM.
//!
//! `unsafe` is allowed in four modules: `thread` and `sched` (contexts), `rpc` (the invocation
//! stack) and `copy` (foreign memory); and for the header of a stack.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

pub mod app;
mod backtrace;
mod boot;
mod ceilings;
mod channels;
mod console;
#[expect(unsafe_code)]
mod copy;
mod devices;
mod dma;
mod domain;
mod entropy;
mod fault;
mod frames;
mod interrupts;
#[cfg(feature = "kernel-paging")]
mod kernel_paging;
mod lifecycle;
#[cfg(feature = "lock-counters")]
mod lock_counters;
mod machines;
mod native;
mod panic;
mod reclaim;
#[expect(unsafe_code)]
mod rpc;
#[expect(unsafe_code)]
mod sched;
mod space;
mod stacks;
#[expect(unsafe_code)]
mod thread;
mod time;
mod token;
mod wait;
mod watchdog;

use core::marker::PhantomData;

pub use panic::report_panic;
use tessera_abi::call::{Message, Reply};
use tessera_hal::{Call, Interrupt, Kernel, Machine, ServiceFault};

type Result<T> = core::result::Result<T, tessera_abi::Error>;

/// The services that are linked into the core's image.
pub trait Ic0 {
    const DISPATCH: extern "C" fn(&Message) -> Reply;
}

/// The core, for [`tessera_hal::bind_kernel!`].
pub struct Core<S>(PhantomData<S>);

impl<S: Ic0> Kernel for Core<S> {
    fn boot(machine: Machine) -> ! {
        boot::first_core(machine, S::DISPATCH)
    }

    fn secondary() -> ! {
        sched::idle()
    }

    #[inline(always)]
    fn call(call: &Call) -> Reply {
        rpc::invoke(call)
    }

    fn interrupt(source: Interrupt) {
        let mut ticked = false;
        sched::begin_interrupt();
        match source {
            Interrupt::Timer => ticked = time::expire(),
            Interrupt::Kick => panic::stop_if_panicking(),
            Interrupt::Console => console::input_arrived(),
            Interrupt::NormalWorld => native::world::interrupt_is_pending(),
            Interrupt::Device { source, masked } => interrupts::arrived(source, masked),
        }
        if ticked {
            watchdog::tick();
        }
        sched::review(ticked);
    }

    fn preempt(pc: u64) {
        watchdog::check(pc);
        sched::preempt_if_asked();
    }

    fn service_fault(fault: &ServiceFault) {
        lifecycle::fail(thread::current().domain(), fault);
    }
}
