//! The image of the device key's driver.
#![no_std]
#![no_main]

use tessera_interfaces::trusted::DeviceKey;

tessera_runtime::image! {
    KEY: tessera_vault::Key => [DeviceKey];
}
