//! Processes, credentials, sessions, signals and exec.
#![no_std]
#![forbid(unsafe_code)]
