//! Stopping the whole system, with a report.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tessera_abi::bundle::PANIC_PREFIX;
use tessera_hal::{self as hal, Cpu};

use crate::backtrace::{self, Place};
use crate::console::{self, Text};
use crate::{domain, thread};

static PANICKING: AtomicBool = AtomicBool::new(false);

/// For the kernel image's `#[panic_handler]`.
pub fn report_panic(info: &PanicInfo) -> ! {
    match info.location() {
        Some(location) => {
            stop_system(format_args!("{} ({location})", info.message()), None, hal::frame_pointer())
        }
        None => stop_system(format_args!("{}", info.message()), None, hal::frame_pointer()),
    }
}

pub fn stop_system(message: fmt::Arguments, pc: Option<u64>, frame_pointer: u64) -> ! {
    if PANICKING.swap(true, SeqCst) {
        hal::halt();
    }
    let cpu = Cpu::current();
    let booted = !cpu.thread().is_null();
    (0..hal::cpu_count()).filter(|&other| booted && other != cpu.index()).for_each(hal::kick);
    let _ = writeln!(Text, "\n{PANIC_PREFIX} on core {}: {message}", cpu.index());
    let domain = if booted { Some(thread::current().domain()) } else { domain::get(0).ok() };
    for (depth, address) in pc.into_iter().chain(backtrace::callers(frame_pointer)).enumerate() {
        let _ = match domain {
            Some(domain) => writeln!(Text, "  {depth:2}: {}", Place { address, domain }),
            None => writeln!(Text, "  {depth:2}: {address:#x}"),
        };
    }
    if console::is_hosted() { hal::power_off(false) } else { hal::halt() }
}

pub fn stop_if_panicking() {
    if PANICKING.load(SeqCst) {
        hal::halt();
    }
}
