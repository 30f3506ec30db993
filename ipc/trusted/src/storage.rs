//! Sealed storage: objects that only this application, on this device, can read or forge.

use alloc::vec::Vec;

use tessera_interfaces::recovery::{Until, outlast};
use tessera_interfaces::trusted::{Code, SealedStorage};
pub use tessera_interfaces::trusted::{MAX_NAME, MAX_OBJECT};
use tessera_runtime::{Errno, Lease, LeaseMut, Peer, transfer};

use crate::Result;

static VAULT: Peer<dyn SealedStorage> = Peer::new();

fn ask<T>(name: &[u8], call: impl FnMut() -> core::result::Result<T, Errno>) -> Result<T> {
    if name.len() > MAX_NAME {
        return Err(Code::EXCESS_DATA);
    }
    outlast::<dyn SealedStorage, T>(Until::Done, call).map_err(|errno| match errno {
        Errno::ENOENT => Code::ITEM_NOT_FOUND,
        Errno::EBADMSG => Code::CORRUPT_OBJECT,
        Errno::EPROTO => Code::NOT_SUPPORTED,
        Errno::E2BIG => Code::EXCESS_DATA,
        Errno::ENOMEM => Code::OUT_OF_MEMORY,
        Errno::EPERM => Code::ACCESS_DENIED,
        _ => Code::STORAGE_NOT_AVAILABLE,
    })
}

/// The normal world can make it `ITEM_NOT_FOUND`, or any value that it has had, but nothing else.
pub fn read(name: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = transfer::zeros(MAX_OBJECT).or(Err(Code::OUT_OF_MEMORY))?;
    let len = ask(name, || VAULT.read(name, LeaseMut::new(&mut bytes)))?;
    bytes.truncate(len);
    Ok(bytes)
}

/// Replaces it all at once.
pub fn write(name: &[u8], data: &[u8]) -> Result<()> {
    ask(name, || VAULT.write(name, Lease::new(data)))
}

pub fn remove(name: &[u8]) -> Result<()> {
    ask(name, || VAULT.remove(name))
}

/// Fit for a key.
pub fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    ask(b"", || VAULT.random(&mut bytes)).map(|()| bytes)
}
