//! What the test services share.
#![no_std]
#![forbid(unsafe_code)]

pub mod control;
pub mod sabotage;
pub mod workshop;
