//! The calls, by subject. Most are the shim's files.
#![allow(dead_code, reason = "the shim has calls that the library leaves out")]

pub mod futex;
pub mod life;
pub mod own;

#[path = "../../../linux/src/calls/attribute.rs"]
pub mod attribute;
#[path = "../../../linux/src/calls/clock.rs"]
pub mod clock;
#[path = "../../../linux/src/calls/descriptor.rs"]
pub mod descriptor;
#[path = "../../../linux/src/calls/fcntl.rs"]
pub mod fcntl;
#[path = "../../../linux/src/calls/io.rs"]
pub mod io;
#[path = "../../../linux/src/calls/ioctl.rs"]
pub mod ioctl;
#[path = "../../../linux/src/calls/memory.rs"]
pub mod memory;
#[path = "../../../linux/src/calls/mount.rs"]
pub mod mount;
#[path = "../../../linux/src/calls/name.rs"]
pub mod name;
#[path = "../../../linux/src/calls/poll.rs"]
pub mod poll;
#[path = "../../../linux/src/calls/process.rs"]
pub mod process;
#[path = "../../../linux/src/calls/resource.rs"]
pub mod resource;
#[path = "../../../linux/src/calls/schedule.rs"]
pub mod schedule;
#[path = "../../../linux/src/calls/signal.rs"]
pub mod signal;
#[path = "../../../linux/src/calls/socket/mod.rs"]
pub mod socket;
#[path = "../../../linux/src/calls/status.rs"]
pub mod status;
#[path = "../../../linux/src/calls/strings.rs"]
pub mod strings;
#[path = "../../../linux/src/calls/system.rs"]
pub mod system;
#[path = "../../../linux/src/calls/timer.rs"]
pub mod timer;
#[path = "../../../linux/src/calls/writeback.rs"]
pub mod writeback;

/// There are no pidfds.
mod pidfd {
    pub fn awaited(_: &crate::task::Task, _: i32) -> crate::Result<(i64, bool)> {
        Err(tessera_runtime::Errno::EBADF)
    }
}
