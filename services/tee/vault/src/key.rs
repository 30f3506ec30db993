//! The standard driver of the device key. An integrator whose key needs more than reading writes another.

use tessera_interfaces::Result;
use tessera_interfaces::trusted::{DeviceKey, KeySource};
use tessera_runtime::world;
use tessera_runtime::{Errno, Service, config, info, log};
use zerocopy::{FromBytes, transmute};

use crate::format::mac;

/// Anyone can read it here.
pub const DEVELOPMENT_KEY: &[u8; 32] = b"Tessera's public development key";

pub struct Key(Option<[u8; 32]>);

pub fn derive(key: &[u8; 32], label: &[u8]) -> [u8; 32] {
    mac(key, &[label])
}

impl Service for Key {
    const NAME: &'static str = "key";

    fn new() -> Self {
        let KeySource { kind, offset, key } =
            KeySource::read_from_bytes(config()).expect("xtask gives the key's source");
        let read = |word: usize| world::read_register(offset as usize + 4 * word);
        let key = match kind {
            KeySource::GIVEN => key,
            KeySource::REGISTERS => transmute!(core::array::from_fn::<u32, 8, _>(read)),
            _ => *DEVELOPMENT_KEY,
        };
        let is_blank = key.iter().all(|&byte| byte == key[0]);
        if is_blank {
            log!("the device key is blank, so there is no sealed storage");
        } else if key == *DEVELOPMENT_KEY
            && info().loads.load(core::sync::atomic::Ordering::Relaxed) == 1
        {
            log!(
                "WARNING: this is the public development key, so nothing that is sealed is secret"
            );
        }
        Self((!is_blank).then_some(key))
    }
}

impl DeviceKey for Key {
    fn derive(&self, label: &[u8], into: &mut [u8; 32]) -> Result<()> {
        self.0.map(|key| *into = derive(&key, label)).ok_or(Errno::ENODEV)
    }
}
