//! Terminals and the line discipline.
#![no_std]
#![forbid(unsafe_code)]
