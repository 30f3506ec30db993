//! The image `tty`, with a fuse.
#![no_std]
#![no_main]

use tessera_interfaces::{device::Device, jobs::Terminals};
use tessera_test_services::sabotage::{Fuse, Sabotage};

tessera_runtime::image! {
    TTY: tessera_tty::Tty => [Device, Terminals];
    FUSE: Fuse => [Sabotage];
}
