//! init's image.
#![no_std]
#![no_main]

use tessera_interfaces::supervisor::Supervisor;

tessera_runtime::image! {
    INIT: tessera_init::Init => [Supervisor];
}
