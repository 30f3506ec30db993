//! The system calls that every architecture has, by subject.

pub mod anonymous;
pub mod attribute;
pub mod barrier;
pub mod capability;
pub mod clock;
pub mod clone;
pub mod control;
pub mod copy;
pub mod descriptor;
pub mod epoll;
pub mod exec;
pub mod futex;
pub mod identity;
pub mod inspect;
pub mod io;
pub mod ioctl;
pub mod memory;
pub mod name;
pub mod pidfd;
pub mod poll;
pub mod process;
pub mod resource;
pub mod schedule;
pub mod signal;
pub mod status;
pub mod system;
