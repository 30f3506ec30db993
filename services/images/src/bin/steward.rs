//! The image of the POSIX library's steward.
#![no_std]
#![no_main]

use tessera_interfaces::programs::{Lives, Steward};
use tessera_interfaces::{linux::Linux, readiness::Readiness};

tessera_runtime::image! {
    STEWARD: tessera_steward::Steward => [Readiness, Steward, Lives, Linux];
}
