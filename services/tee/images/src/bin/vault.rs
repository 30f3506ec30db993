//! The vault's image.
#![no_std]
#![no_main]

use tessera_interfaces::trusted::SealedStorage;

tessera_runtime::image! {
    VAULT: tessera_vault::Vault => [SealedStorage];
}
