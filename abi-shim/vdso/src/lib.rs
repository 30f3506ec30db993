//! The vDSO: a shared object in every program, through which it reads clocks without a system call.
//!
//! `image/` holds its source, which runs in the application. proc maps [`IMAGE`] just above a
//! read-only page that starts with [`Data`], and keeps that up to date.
#![no_std]
#![forbid(unsafe_code)]

include!("layout.rs");

/// An ELF file of at most a page, which needs no relocation. It is empty on the host.
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vdso.so"));
const _: () = assert!(IMAGE.len() <= 4096);

/// Where in it a signal handler returns to if it was given no restorer; 0 if there is no such place.
/// The linker leaves that as the file's entry point.
pub const RESTORER: u64 = match IMAGE.first_chunk::<32>() {
    Some(header) => u64::from_le_bytes(*header.last_chunk().unwrap()),
    None => 0,
};
