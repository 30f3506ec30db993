//! The device key's driver, which also crashes on request.
#![no_std]
#![no_main]

use tessera_interfaces::trusted::DeviceKey;
use tessera_tee_tests::BrittleKey;

tessera_runtime::image! {
    KEY: tessera_vault::Key => [DeviceKey, BrittleKey];
}
