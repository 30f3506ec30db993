//! The image `drivers`, with a fuse.
#![no_std]
#![no_main]

use tessera_interfaces::{device::Device, disks::Disks, links::Links, power::CoreClock};
use tessera_test_services::sabotage::{Fuse, Sabotage};

tessera_runtime::image! {
    DRIVERS: tessera_drivers::Drivers => [Disks, Links, Device, CoreClock];
    FUSE: Fuse => [Sabotage];
}
