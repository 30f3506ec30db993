//! The native driver container's image.
#![no_std]
#![no_main]

use tessera_interfaces::hardware::BoardFirmware;
use tessera_interfaces::{device::Device, disks::Disks, links::Links, power::CoreClock};

tessera_runtime::image! {
    DRIVERS: tessera_drivers::Drivers => [Disks, Links, Device, CoreClock, BoardFirmware];
}
