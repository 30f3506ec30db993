//! The kernel: the core, with the Linux shim at IC0.
#![no_std]
#![no_main]

use tessera_interfaces::linux::Linux;
use tessera_interfaces::ping::Ping;
use tessera_interfaces::readiness::Readiness;
use tessera_runtime::rpc::{Message, Reply};

tessera_runtime::serve! {
    SHIM: tessera_linux::Shim => [Readiness, Linux, Ping];
}

struct Linked;

impl tessera_core::Ic0 for Linked {
    const DISPATCH: extern "C" fn(&Message) -> Reply = dispatch;
}

tessera_hal::bind_kernel!(tessera_core::Core<Linked>);

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    tessera_core::report_panic(info)
}
