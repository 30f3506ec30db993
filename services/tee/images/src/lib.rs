//! The standard trusted applications. `services/tee/tessera-tee.h` has their commands, for clients.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod keystore;
mod sealer;

use alloc::vec::Vec;

use tessera_trusted::{Client, Code, Parameters, Result};
use zerocopy::IntoBytes;

pub use self::keystore::KeyStore;
pub use self::sealer::Sealer;

const MAX_NAME: usize = 64;

/// Each client has its own objects. The first parameter names one.
fn object_name(client: &Client, parameters: &Parameters<'_>) -> Result<Vec<u8>> {
    let name = Some(parameters.input(0)?).filter(|name| (1..=MAX_NAME).contains(&name.len()));
    Ok([client.as_bytes(), name.ok_or(Code::BAD_PARAMETERS)?].concat())
}
