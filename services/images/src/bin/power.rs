//! power's image.
#![no_std]
#![no_main]

use tessera_interfaces::power::Power;

tessera_runtime::image! {
    POWER: tessera_power::Power => [Power];
}
