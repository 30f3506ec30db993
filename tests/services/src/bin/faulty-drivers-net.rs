//! The image `drivers-net`, with a fuse.
#![no_std]
#![no_main]

use tessera_interfaces::network_info::NetworkInfo;
use tessera_interfaces::{
    device::Device, disks::Disks, links::Links, power::CoreClock, sockets::Sockets,
};
use tessera_test_services::sabotage::{Fuse, Sabotage};

tessera_runtime::image! {
    DRIVERS: tessera_drivers::Drivers => [Disks, Links, Device, CoreClock];
    NET: tessera_net::Net => [Sockets, NetworkInfo];
    FUSE: Fuse => [Sabotage];
}
