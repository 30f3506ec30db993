//! net's image.
#![no_std]
#![no_main]

use tessera_interfaces::network_info::NetworkInfo;
use tessera_interfaces::sockets::Sockets;

tessera_runtime::image! {
    NET: tessera_net::Net => [Sockets, NetworkInfo];
}
