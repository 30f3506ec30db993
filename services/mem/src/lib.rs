//! Frames, mappings and copy-on-write.
#![no_std]
#![forbid(unsafe_code)]
