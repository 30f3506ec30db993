//! Names, open files, pipes, tmpfs, devfs and procfs.
#![no_std]
#![forbid(unsafe_code)]
