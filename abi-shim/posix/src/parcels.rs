//! Files cannot be sent through a socket: each program has its table to itself.

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::sockets::Parcel;
use tessera_runtime::Errno;

use crate::Result;
use crate::file::OpenFile;
use crate::socket::{SOCKETS, Socket};
use crate::task::Task;

pub type Files = Vec<Arc<OpenFile>>;

pub fn pack(_: &Task, _: &Socket, files: Files) -> Result<Parcel> {
    if files.is_empty() { Ok(Parcel::NONE) } else { Err(Errno::EOPNOTSUPP) }
}

pub fn take(_: Parcel) -> Files {
    Files::new()
}

pub use take as peek;

pub fn discard(_: Parcel) {}

pub fn release(_: Files) {}

pub fn note_life(_: u32) {}

/// One that the steward never came to hold.
impl Drop for Socket {
    fn drop(&mut self) {
        if !*self.closed.get_mut() {
            let _ = SOCKETS.close(self.id);
        }
    }
}
