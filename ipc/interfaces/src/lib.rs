//! The standard interfaces. A service knows other services only through these traits.
//!
//! A call runs on its caller's thread, so "the caller" below is the application thread at the root
//! of the chain. Flags and numbers are Linux's, in the values that all architectures share; where
//! they differ (`O_DIRECTORY`, `struct stat`), the shim translates.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod blocks;
pub mod capabilities;
pub mod clocks;
pub mod containers;
pub mod control_groups;
pub mod debugging;
pub mod device;
pub mod disks;
pub mod files;
pub mod hardware;
pub mod iommu;
pub mod jobs;
pub mod links;
pub mod linux;
pub mod machines;
pub mod memory;
pub mod message_queues;
pub mod network_info;
pub mod nvme_twin;
pub mod page_cache;
pub mod ping;
pub mod power;
pub mod process_handles;
pub mod process_info;
pub mod processes;
pub mod programs;
pub mod readiness;
pub mod recovery;
pub mod signals;
pub mod sockets;
pub mod supervisor;
pub mod sysv;
pub mod text_node;
pub mod timers;
pub mod trusted;

use tessera_runtime::{Errno, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub type Result<T> = core::result::Result<T, Errno>;

/// The version of Linux whose behaviour programs may expect, as `uname` and procfs give it.
pub const RELEASE: &str = "6.12.0-tessera";
pub const VERSION: &str = concat!("#1 SMP PREEMPT Tessera ", env!("CARGO_PKG_VERSION"));
/// Every [`Pid`] is below this.
pub const PID_LIMIT: u32 = 32768;

/// The id of a thread, process, process group or session.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct Pid(pub u32);

word!(newtype Pid);
