//! ECDSA keys on P-256, which are made here and never leave unsealed.

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use tessera_trusted::{Application, Client, Code, Parameters, Result, storage};

const GENERATE: u32 = 0;
const PUBLIC_KEY: u32 = 1;
const SIGN: u32 = 2;
const REMOVE: u32 = 3;

/// A stored key starts with its kind.
const P256: u8 = 1;
/// A `SubjectPublicKeyInfo` in DER (RFC 5480), up to the point.
const KEY_INFO: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

#[derive(Default)]
pub struct KeyStore;

fn load(name: &[u8]) -> Result<SigningKey> {
    match storage::read(name)?.split_first() {
        Some((&P256, scalar)) => SigningKey::from_slice(scalar).or(Err(Code::CORRUPT_OBJECT)),
        _ => Err(Code::NOT_SUPPORTED),
    }
}

/// It never replaces a key.
fn generate(name: &[u8]) -> Result<()> {
    match storage::read(name) {
        Err(Code::ITEM_NOT_FOUND) => {}
        Ok(_) => return Err(Code::ACCESS_CONFLICT),
        Err(code) => return Err(code),
    }
    loop {
        let scalar = storage::random()?;
        if SigningKey::from_slice(&scalar).is_ok() {
            return storage::write(name, &[&[P256], &scalar[..]].concat());
        }
    }
}

impl Application for KeyStore {
    type Session = Client;

    fn open(&mut self, client: &Client, _: &mut Parameters<'_>) -> Result<Client> {
        Ok(*client)
    }

    fn invoke(
        &mut self,
        client: &mut Client,
        command: u32,
        parameters: &mut Parameters<'_>,
    ) -> Result<()> {
        let name = crate::object_name(client, parameters);
        match command {
            GENERATE => generate(&name?),
            PUBLIC_KEY => {
                let point = load(&name?)?.verifying_key().to_encoded_point(false);
                parameters.output(1, &[KEY_INFO, point.as_bytes()].concat())
            }
            SIGN => {
                let signature: Signature = load(&name?)?.sign(parameters.input(1)?);
                parameters.output(2, signature.to_der().as_bytes())
            }
            REMOVE => storage::remove(&name?),
            _ => Err(Code::NOT_SUPPORTED),
        }
    }
}
