//! The NVMe twin's image.
#![no_std]
#![no_main]

use tessera_interfaces::{disks::Disks, nvme_twin::NvmeTwin};

tessera_runtime::image! {
    TWIN: tessera_drivers::twin::Twin => [Disks, NvmeTwin];
}
