//! The ground floor: what the core, the services and the build tool must agree on.
#![no_std]
#![forbid(unsafe_code)]

pub mod archive;
pub mod bundle;
pub mod layout;
