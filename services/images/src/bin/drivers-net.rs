//! The native driver container and net, coalesced.
#![no_std]
#![no_main]

use tessera_interfaces::hardware::BoardFirmware;
use tessera_interfaces::network_info::NetworkInfo;
use tessera_interfaces::{
    device::Device, disks::Disks, links::Links, power::CoreClock, sockets::Sockets,
};

tessera_runtime::image! {
    DRIVERS: tessera_drivers::Drivers => [Disks, Links, Device, CoreClock, BoardFirmware];
    NET: tessera_net::Net => [Sockets, NetworkInfo];
}
