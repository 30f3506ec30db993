//! The core's data structures. They need no hardware, so they are tested on the host.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod capability;
pub mod heap;
pub mod list;
pub mod run_queue;
pub mod shelves;
