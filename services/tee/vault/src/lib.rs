//! The vault seals applications' objects before the normal world stores them.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod format;
mod key;

use tessera_interfaces::Result;
use tessera_interfaces::recovery::{Until, outlast};
use tessera_interfaces::trusted::{
    DeviceKey, Listing, MAX_FILE, MAX_NAME, MAX_OBJECT, NormalFiles, SealedStorage,
};
use tessera_runtime::{
    Errno, Lease, LeaseMut, Peer, Service, config, native, random, time, transfer,
};
use zerocopy::FromBytes;

use self::format::{HEADER_LEN, Keys, TAG_LEN};
pub use self::key::Key;

static FILES: Peer<dyn NormalFiles> = Peer::new();
static KEY: Peer<dyn DeviceKey> = Peer::new();

pub struct Vault;

impl Service for Vault {
    const NAME: &'static str = "vault";

    fn new() -> Self {
        Self
    }
}

/// Those of the calling application, by the system file's word for who that is.
fn keys(name: &[u8]) -> Result<Keys> {
    let (listings, caller) =
        (<[Listing]>::ref_from_bytes(config()).unwrap_or_default(), native::caller()?);
    let uuid = listings.iter().find(|it| it.domain == caller).ok_or(Errno::EPERM)?.uuid;
    let (label, mut secret) = (format::label(uuid), [0; 32]);
    outlast::<dyn DeviceKey, _>(Until::Done, || KEY.derive(&label, &mut secret))?;
    if name.len() > MAX_NAME { Err(Errno::E2BIG) } else { Ok(Keys(secret)) }
}

/// As good as the machine's entropy, which may be poor.
fn salt() -> [u8; 40] {
    let mut salt = [0; 40];
    random::fill(&mut salt[..32]);
    salt[32..].copy_from_slice(&time::now().0.to_le_bytes());
    salt
}

impl SealedStorage for Vault {
    fn read(&self, name: &[u8], mut into: LeaseMut<'_>) -> Result<usize> {
        let (keys, mut file) = (keys(name)?, transfer::zeros(MAX_FILE)?);
        let len = FILES.read(&keys.file_name(name), LeaseMut::new(&mut file))?;
        let data = keys.open(name, file.get_mut(..len).ok_or(Errno::EBADMSG)?)?;
        into.write_all(data).map(|()| data.len())
    }

    fn write(&self, name: &[u8], data: Lease<'_>) -> Result<()> {
        let (keys, len) =
            (keys(name)?, Some(data.len()).filter(|&len| len <= MAX_OBJECT).ok_or(Errno::E2BIG)?);
        let mut file = transfer::zeros(HEADER_LEN + len + TAG_LEN)?;
        data.read_exact(&mut file[HEADER_LEN..][..len])?;
        keys.seal(name, &salt(), &mut file);
        FILES.replace(&keys.file_name(name), Lease::new(&file))
    }

    fn remove(&self, name: &[u8]) -> Result<()> {
        FILES.remove(&keys(name)?.file_name(name))
    }

    fn random(&self, into: &mut [u8; 32]) -> Result<()> {
        keys(b"").map(|keys| *into = keys.random(&salt()))
    }
}
