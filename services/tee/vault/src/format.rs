//! A sealed file, in version 1. `docs/tee.md` has the format, which later releases must go on reading.

use chacha20poly1305::{AeadInPlace, KeyInit, XChaCha20Poly1305};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use tessera_interfaces::Result;
use tessera_interfaces::trusted::Uuid;
use tessera_runtime::Errno;

const MAGIC: [u8; 7] = *b"TESSEAL";
const VERSION: u8 = 1;
const NONCE_LEN: usize = 24;
pub const HEADER_LEN: usize = MAGIC.len() + 1 + NONCE_LEN;
pub const TAG_LEN: usize = 16;

/// HMAC-SHA-256 of the parts, each after its length in eight bytes.
pub fn mac(key: &[u8; 32], parts: &[&[u8]]) -> [u8; 32] {
    let mut mac = <Hmac<Sha256> as Mac>::new_from_slice(key).expect("any length will do");
    for part in parts {
        mac.update(&(part.len() as u64).to_le_bytes());
        mac.update(part);
    }
    mac.finalize().into_bytes().into()
}

/// What an application's secret is derived from the device key by.
pub fn label(application: Uuid) -> [u8; 23] {
    let mut label = [0; 23];
    label[..7].copy_from_slice(&MAGIC);
    label[7..].copy_from_slice(&application);
    label
}

/// One application's secret.
pub struct Keys(pub [u8; 32]);

impl Keys {
    pub fn file_name(&self, name: &[u8]) -> [u8; 16] {
        *mac(&self.0, &[b"name", name]).first_chunk().expect("it is longer")
    }

    pub fn random(&self, salt: &[u8]) -> [u8; 32] {
        mac(&self.0, &[b"random", salt])
    }

    /// Each object has its own, so none can be passed off as another.
    fn cipher(&self, name: &[u8]) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&mac(&self.0, &[b"cipher", name]).into())
    }

    /// `file` has the data between room for the header and for the tag. The nonce depends on the data, so a
    /// salt that repeats gives nothing away but that the data does too.
    pub fn seal(&self, name: &[u8], salt: &[u8], file: &mut [u8]) {
        let (header, rest) = file.split_at_mut(HEADER_LEN);
        let (data, tag) = rest.split_at_mut(rest.len() - TAG_LEN);
        let nonce = &mac(&self.0, &[b"nonce", name, salt, data])[..NONCE_LEN];
        header.copy_from_slice(&[&MAGIC[..], &[VERSION], nonce].concat());
        let made = self.cipher(name).encrypt_in_place_detached(nonce.into(), header, data);
        tag.copy_from_slice(&made.expect("an object is not too long for the cipher"));
    }

    pub fn open<'a>(&self, name: &[u8], file: &'a mut [u8]) -> Result<&'a [u8]> {
        let (header, rest) = file.split_first_chunk_mut::<HEADER_LEN>().ok_or(Errno::EBADMSG)?;
        if header.starts_with(&MAGIC) && header[MAGIC.len()] > VERSION {
            return Err(Errno::EPROTO);
        }
        let (data, tag) = rest.split_last_chunk_mut::<TAG_LEN>().ok_or(Errno::EBADMSG)?;
        let (nonce, tag) = (&header[HEADER_LEN - NONCE_LEN..], &tag[..]);
        let opened =
            self.cipher(name).decrypt_in_place_detached(nonce.into(), header, data, tag.into());
        opened.map(|()| &*data).or(Err(Errno::EBADMSG))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{DEVELOPMENT_KEY, derive};

    /// Made from the description of version 1 by another implementation. It must open for ever.
    const FILE: &str = "5445535345414c017227b2cd7f260e1cfd6dcbc8bf97f862544e32ecd67fdb24\
        179be9c9a38426323501685dcf7c30b71410751cbb574ac4";
    const FILE_NAME: &str = "864e18ecdbbdddf0c8df9646ca80bc3f";

    fn bytes(hex: &str) -> Vec<u8> {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    }

    fn keys(application: u8) -> Keys {
        Keys(derive(DEVELOPMENT_KEY, &label([application; 16])))
    }

    #[test]
    fn version_one_opens_and_is_what_is_written() {
        assert_eq!(keys(7).file_name(b"name"), &bytes(FILE_NAME)[..]);
        assert_eq!(keys(7).open(b"name", &mut bytes(FILE)), Ok(&b"a secret"[..]));
        let mut file = [&[0; HEADER_LEN][..], b"a secret", &[0; TAG_LEN]].concat();
        keys(7).seal(b"name", b"salt", &mut file);
        assert_eq!(file, bytes(FILE));
    }

    #[test]
    fn nothing_else_opens() {
        assert_eq!(keys(8).open(b"name", &mut bytes(FILE)), Err(Errno::EBADMSG));
        assert_eq!(keys(7).open(b"other", &mut bytes(FILE)), Err(Errno::EBADMSG));
        for at in 0..bytes(FILE).len() {
            let mut changed = bytes(FILE);
            changed[at] ^= 2;
            let refusal = if at == MAGIC.len() { Errno::EPROTO } else { Errno::EBADMSG };
            assert_eq!(keys(7).open(b"name", &mut changed), Err(refusal));
            assert_eq!(keys(7).open(b"name", &mut bytes(FILE)[..at]), Err(Errno::EBADMSG));
        }
    }
}
