//! The vault, which also crashes on request.
#![no_std]
#![no_main]

use tessera_interfaces::trusted::SealedStorage;
use tessera_tee_tests::BrittleVault;

tessera_runtime::image! {
    VAULT: tessera_vault::Vault => [SealedStorage, BrittleVault];
}
