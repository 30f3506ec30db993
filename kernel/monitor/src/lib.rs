//! The monitor: what runs above the core, and holds even if kernel mode is subverted. See
//! `docs/monitor.md`.
#![cfg_attr(not(test), no_std)]

#[cfg(all(target_arch = "aarch64", target_os = "none"))]
mod aarch64;
pub mod entry;

#[cfg(all(target_arch = "aarch64", target_os = "none"))]
pub use aarch64::interface::*;
