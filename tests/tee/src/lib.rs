//! What the test images of a TEE share.
#![no_std]

use tessera_interfaces::Result;
use tessera_runtime::interface;

#[interface("brittle-key")]
pub trait BrittleKey {
    fn crash(&self) -> Result<()>;
}

#[interface("brittle-vault")]
pub trait BrittleVault {
    fn crash(&self) -> Result<()>;
}

impl BrittleKey for tessera_vault::Key {
    fn crash(&self) -> Result<()> {
        panic!("told to crash")
    }
}

impl BrittleVault for tessera_vault::Vault {
    fn crash(&self) -> Result<()> {
        panic!("told to crash")
    }
}
