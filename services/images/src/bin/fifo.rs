//! The image of the channels' hub.
#![no_std]
#![no_main]

use tessera_interfaces::machines::Fifos;

tessera_runtime::image! {
    HUB: tessera_fifo::Hub => [Fifos];
}
