//! A cache of a volume's metadata blocks, whose changes reach the disk in transactions.
//!
//! To mount a volume:
//!
//! 1. [`Store::new`] gives a read-only cache, through which to find the journal's blocks.
//! 2. If there is a journal, [`Journal::open`] it and [`Journal::replay`] it. Whatever was read
//!    before that must be read again.
//! 3. To write, [`Store::patch`] the volume's "needs recovery" flag, and call [`Store::start`],
//!    which gives the [`Writer`].
//!
//! The store goes behind the volume's lock, and the writer behind another. A commit takes the
//! writer's lock, calls [`Store::seal`] under the volume's, waits for the file data that the
//! transaction refers to, and calls [`Writer::commit`].
//!
//! To unmount, commit, [`Writer::empty`] the journal, and patch the flag away.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(any(test, all(feature = "std", not(target_os = "none"))))]
extern crate std;

mod cache;
mod crc;
mod disk;
mod error;
#[cfg(any(test, all(feature = "std", not(target_os = "none"))))]
pub mod host;
mod jbd2;
mod store;
#[cfg(test)]
mod tests;
mod transaction;
mod writer;

pub use self::crc::{accelerate_crc32c, crc32c};
pub use disk::{Disk, Write};
pub use error::{Error, Result};
pub use jbd2::{Format, Journal, Replay, Run};
pub use store::{Block, Checksum, Store};
pub use transaction::{Progress, Sealed, Tid};
pub use writer::Writer;
