//! The ground floor: what the core, the services and the build tool must agree on.
#![no_std]
#![forbid(unsafe_code)]

pub mod archive;
pub mod bundle;
pub mod call;
mod errno;
pub mod info;
pub mod layout;
pub mod lease;
pub mod machine;
pub mod token;
mod types;

pub use errno::Errno;
pub use types::{Access, Error, Frame, Instant, SpaceId, ThreadId, Wait};
