//! The kernel: the core, with the Linux shim at IC0.
#![no_std]
#![no_main]

mod linked;

use tessera_interfaces::linux::Linux;
use tessera_interfaces::ping::Ping;
use tessera_interfaces::readiness::Readiness;

tessera_runtime::serve! {
    SHIM: tessera_linux::Shim => [Readiness, Linux, Ping];
}
