//! init's image.
#![no_std]
#![no_main]

use tessera_interfaces::recovery::{Keepsakes, Recovery};
use tessera_interfaces::supervisor::Supervisor;

tessera_runtime::image! {
    INIT: tessera_init::Init => [Supervisor, Keepsakes, Recovery];
}
