//! The image of the TEE's front.
#![no_std]
#![no_main]

use tessera_interfaces::trusted::NormalFiles;

tessera_runtime::image! {
    FRONT: tessera_tee::Front => [NormalFiles];
}
