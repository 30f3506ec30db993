//! What xtask and the launcher, the guest's first process, say to each other: a [`Request`] in a
//! file, and then [frames](frame) over the serial port.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod frame;
#[cfg(test)]
mod fuzz;
mod request;

pub use request::{Link, MAX_REQUEST, MAX_STRINGS, PROGRAM_END, Request, Streams, WindowSize};

use core::ffi::CStr;

/// Holds the files below, until the launcher removes it.
pub const FOLDER: &CStr = c"/.tessera";
pub const LAUNCHER: &CStr = c"/.tessera/launch";
pub const REQUEST: &CStr = c"/.tessera/request";
/// With a number from 0 after it, each of the modules that Linux is to load.
pub const MODULE_PREFIX: &str = "/.tessera/module-";
