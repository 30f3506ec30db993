//! The image `nvme-twin`, with a fuse.
#![no_std]
#![no_main]

use tessera_interfaces::{disks::Disks, nvme_twin::NvmeTwin};
use tessera_test_services::sabotage::{Fuse, Sabotage};

tessera_runtime::image! {
    TWIN: tessera_drivers::twin::Twin => [Disks, NvmeTwin];
    FUSE: Fuse => [Sabotage];
}
