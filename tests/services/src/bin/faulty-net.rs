//! The image `net`, with a fuse.
#![no_std]
#![no_main]

use tessera_interfaces::network_info::NetworkInfo;
use tessera_interfaces::sockets::Sockets;
use tessera_test_services::sabotage::{Fuse, Sabotage};

tessera_runtime::image! {
    NET: tessera_net::Net => [Sockets, NetworkInfo];
    FUSE: Fuse => [Sabotage];
}
