//! What xtask and the launcher, the guest's first process, say to each other: a [`Request`] in a
//! file, and then [frames](frame) over the serial port.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod frame;
#[cfg(test)]
mod fuzz;
mod parts;
mod request;
mod startup;

pub use request::{
    Link, MAX_REQUEST, MAX_STRINGS, PROGRAM_END, Request, Streams, UUID_PREFIX, WindowSize,
};
pub use startup::{Address, Daemon, MAX_DAEMONS, Respawn};

use core::ffi::CStr;

/// Holds the files below, until the launcher removes it.
pub const FOLDER: &CStr = c"/.tessera";
pub const LAUNCHER: &CStr = c"/.tessera/launch";
pub const REQUEST: &CStr = c"/.tessera/request";
/// With a number from 0 after it, each of the modules that Linux is to load.
pub const MODULE_PREFIX: &str = "/.tessera/module-";

/// With no host, the launcher's last line has this and the command's status, or else one of the next two.
pub const ENDED: &str = "the command ended with status ";
pub const STOPPING: [&str; 2] = ["powering off", "restarting"];
