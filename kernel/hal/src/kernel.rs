//! What the hardware layer asks of the core, and tells it.

use core::ops::Range;

use tessera_abi::call::{Message, Reply};
use tessera_abi::{Access, Frame};

/// What was found at boot.
pub struct Machine {
    /// The bundle, without its root archive.
    pub bundle: &'static [u8],
    /// The root archive. Its chunks are taken already.
    pub root: Range<Frame>,
    /// Nanoseconds per tick, times 2³².
    pub tick_scale: u64,
    /// Whatever entropy the board offers.
    pub seed: [u8; 32],
    /// `MIDR_EL1`, or the signature that CPUID gives.
    pub processor: u64,
}

/// A call into the core, as the gates store it on the kernel stack.
#[repr(C)]
#[derive(Default)]
pub struct Call {
    pub message: Message,
    /// The caller's stack pointer. A call back into its domain continues below it.
    pub stack: u64,
}

/// Where a gate finds what it needs to make a call by itself. The constants are offsets.
///
/// # Safety
/// A thread starts with the top of its free stack in each domain, or 0. A domain starts
/// with a `u32` that is 0 at IC1, and has its shield 8 bytes on. A capability's low byte
/// indexes the array of domains `tessera_servers`, which starts a page, and in which
/// domain `n` is at `n + 1`, and its upper half is the interface. An invocation is the calling
/// domain, the outer invocation and the [`Call`].
pub unsafe trait CallLayout {
    /// The domain that the thread is in, and then its innermost invocation.
    const THREAD_DOMAIN: usize;
    /// The root of its application's space.
    const THREAD_ROOT: usize;
    /// The entry point, and then the domain's root, or 0 if it keeps the thread's.
    const DOMAIN_ENTRY: usize;
    const DOMAIN_CAPABILITIES: usize;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// The time given to `set_timer` has come. It does not fire again until it is set again.
    Timer,
    /// Another core has called `kick`.
    Kick,
    /// The console has input. It does not fire again until `console::watch_input`.
    Console,
    /// In the secure world: the normal one has an interrupt. No other comes until `switch_world`.
    NormalWorld,
    /// If `masked`, it is a wired line that does not fire again until `device::unmask_line`.
    Device { source: crate::device::Source, masked: bool },
}

/// An instruction that the CPU refused, other than for a page fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    IllegalInstruction,
    Breakpoint,
    Step,
    Misaligned,
    DivideByZero,
    FloatingPoint,
    Protection,
    Bus,
}

/// Why an application stopped running.
#[derive(Clone, Copy, Debug)]
pub enum UserTrap {
    Call,
    /// It has been handled.
    Interrupt,
    PageFault {
        address: u64,
        access: Access,
    },
    Exception {
        kind: Exception,
        address: u64,
    },
}

/// What the hardware stopped a service from doing.
pub struct ServiceFault {
    /// Reads as "`cause` at `address`".
    pub cause: &'static str,
    pub address: u64,
    pub pc: u64,
    pub frame_pointer: u64,
}

/// Where a checked copy stopped.
#[derive(Clone, Copy)]
pub struct CopyFault {
    pub copied: usize,
    pub address: u64,
}

/// The core's entry points. [`bind_kernel!`](crate::bind_kernel) connects them.
pub trait Kernel {
    /// Runs on the first core, with memory, the console and interrupts set up.
    fn boot(machine: Machine) -> !;
    /// Runs on each other core, after `start_secondaries`.
    fn secondary() -> !;
    /// A domain, of any class, invokes a capability.
    fn call(call: &Call) -> Reply;
    /// It must not switch threads.
    fn interrupt(source: Interrupt);
    /// Follows interrupts that arrived in a service, at `pc`. It may switch threads.
    fn preempt(pc: u64);
    /// The call that entered the service then returns `ServerDied`.
    fn service_fault(fault: &ServiceFault);
}

/// Connects a [`Kernel`] at link time, so that entering it costs no indirect call.
#[macro_export]
macro_rules! bind_kernel {
    ($kernel:ty) => {
        $crate::bind_kernel! { @ $kernel;
            "Rust" tessera_boot = boot(machine: $crate::Machine) -> !;
            "Rust" tessera_secondary = secondary() -> !;
            "C" tessera_call = call(call: &$crate::Call) -> $crate::abi::call::Reply;
            "Rust" tessera_interrupt = interrupt(source: $crate::Interrupt) -> ();
            "Rust" tessera_preempt = preempt(pc: u64) -> ();
            "Rust" tessera_service_fault = service_fault(fault: &$crate::ServiceFault) -> ();
        }
    };
    (@ $kernel:ty; $($abi:literal $symbol:ident = $method:ident($($name:ident: $ty:ty)?) -> $output:ty;)*) => {$(
        // SAFETY: these names are the hardware layer's own, and it declares the same signatures.
        #[unsafe(no_mangle)]
        extern $abi fn $symbol($($name: $ty)?) -> $output {
            <$kernel as $crate::Kernel>::$method($($name)?)
        }
    )*};
}

// SAFETY: `bind_kernel!` defines these, with these signatures.
unsafe extern "Rust" {
    pub(crate) safe fn tessera_boot(machine: Machine) -> !;
    pub(crate) safe fn tessera_secondary() -> !;
    pub(crate) safe fn tessera_interrupt(source: Interrupt);
    pub(crate) safe fn tessera_preempt(pc: u64);
    pub(crate) safe fn tessera_service_fault(fault: &ServiceFault);
}

// SAFETY: as above.
unsafe extern "C" {
    pub(crate) safe fn tessera_call(call: &Call) -> Reply;
}

/// Why a guest has stopped running.
#[derive(Clone, Copy)]
pub enum GuestTrap {
    /// One of the core's own is pending.
    Interrupt,
    /// It waits for an interrupt, or for another vCPU.
    Idle,
    Spin,
    SystemError,
    /// Its page has the syndrome.
    Other,
}
