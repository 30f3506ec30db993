//! tty's image.
#![no_std]
#![no_main]

use tessera_interfaces::{device::Device, jobs::Terminals};

tessera_runtime::image! {
    TTY: tessera_tty::Tty => [Device, Terminals];
}
