//! Inside a TEE: calling trusted applications, and their storage. `docs/tee.md` describes the parts.

use tessera_runtime::{Lease, LeaseMut, interface};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// The most bytes in all of one operation's buffers.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// The most bytes in a stored object, and in its name.
pub const MAX_OBJECT: usize = 32 << 10;
pub const MAX_NAME: usize = 128;
/// Room for the largest object once it is sealed.
pub const MAX_FILE: usize = MAX_OBJECT + 256;

/// In the order in which it is written.
pub type Uuid = [u8; 16];

/// The system file's word for who an application is. Its front and its vault each have an array of these.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Listing {
    pub uuid: Uuid,
    pub domain: u32,
}

/// A result code of GlobalPlatform's.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Code(pub u32);

impl Code {
    pub const SUCCESS: Self = Self(0);
    pub const GENERIC: Self = Self(0xffff_0000);
    pub const ACCESS_DENIED: Self = Self(0xffff_0001);
    pub const ACCESS_CONFLICT: Self = Self(0xffff_0003);
    pub const EXCESS_DATA: Self = Self(0xffff_0004);
    pub const BAD_PARAMETERS: Self = Self(0xffff_0006);
    pub const ITEM_NOT_FOUND: Self = Self(0xffff_0008);
    pub const NOT_SUPPORTED: Self = Self(0xffff_000a);
    pub const OUT_OF_MEMORY: Self = Self(0xffff_000c);
    pub const SHORT_BUFFER: Self = Self(0xffff_0010);
    pub const TARGET_DEAD: Self = Self(0xffff_3024);
    pub const CORRUPT_OBJECT: Self = Self(0xf010_0001);
    pub const STORAGE_NOT_AVAILABLE: Self = Self(0xf010_0003);
}

/// Two values; or a buffer, as its offset in the payload and its size.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Parameter {
    /// GlobalPlatform's `TEE_PARAM_TYPE_*`, which is made of the bits below.
    pub kind: u32,
    pub a: u32,
    pub b: u32,
}

impl Parameter {
    pub const INPUT: u32 = 1;
    pub const OUTPUT: u32 = 2;
    pub const BUFFER: u32 = 4;
}

/// Who the normal world says that the caller is: a `TEEC_LOGIN_*`, and what Linux derives from its ids.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Client {
    pub login: u32,
    pub uuid: Uuid,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Operation {
    pub step: u32,
    pub session: u32,
    pub command: u32,
    pub client: Client,
    pub parameters: [Parameter; 4],
}

impl Operation {
    pub const OPEN: u32 = 0;
    pub const INVOKE: u32 = 1;
    pub const CLOSE: u32 = 2;
}

/// The front makes one call at a time to each.
#[interface("trusted-application")]
pub trait TrustedApplication {
    /// `output` gets the payload as the application leaves it, and `changed` the parameters. Returns a [`Code`].
    fn perform(
        &self,
        operation: &Operation,
        input: Lease<'_>,
        output: LeaseMut<'_>,
        changed: &mut [Parameter; 4],
    ) -> Result<u32>;
}

/// Served by the vault. Each application has objects of its own.
#[interface("sealed-storage")]
pub trait SealedStorage {
    /// Returns its length. `ENOENT` if there is none, `EBADMSG` if it has been tampered with or has another
    /// device's key, and `EPROTO` if it is of a later format.
    fn read(&self, name: &[u8], into: LeaseMut<'_>) -> Result<usize>;
    /// Replaces it all at once.
    fn write(&self, name: &[u8], data: Lease<'_>) -> Result<()>;
    fn remove(&self, name: &[u8]) -> Result<()>;
    /// Bytes that cannot be guessed without the device key, however poor the entropy.
    fn random(&self, into: &mut [u8; 32]) -> Result<()>;
}

/// Served by the front, for the vault, on the thread of an operation. The normal world may answer anything.
/// `EREMOTEIO` says that it has failed.
#[interface("normal-files")]
pub trait NormalFiles {
    fn read(&self, name: &[u8; 16], into: LeaseMut<'_>) -> Result<usize>;
    fn replace(&self, name: &[u8; 16], data: Lease<'_>) -> Result<()>;
    fn remove(&self, name: &[u8; 16]) -> Result<()>;
}

/// Served by the driver that has the device key, which never leaves it.
#[interface("device-key")]
pub trait DeviceKey {
    /// A secret that depends on the device and on `label` alone.
    fn derive(&self, label: &[u8], into: &mut [u8; 32]) -> Result<()>;
}

/// What the system file tells the standard driver.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct KeySource {
    pub kind: u32,
    /// Of the key among its registers.
    pub offset: u32,
    pub key: [u8; 32],
}

impl KeySource {
    pub const DEVELOPMENT: u32 = 0;
    pub const GIVEN: u32 = 1;
    pub const REGISTERS: u32 = 2;
}
