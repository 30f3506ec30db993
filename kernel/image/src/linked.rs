//! Joins the core to the `dispatch` of a kernel's IC0 services.

use tessera_runtime::rpc::{Message, Reply};

struct Linked;

impl tessera_core::Ic0 for Linked {
    const DISPATCH: extern "C" fn(&Message) -> Reply = crate::dispatch;
}

tessera_hal::bind_kernel!(tessera_core::Core<Linked>);

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    tessera_core::report_panic(info)
}
