//! What the shim does for services, or in its place the POSIX library's steward.

use alloc::vec::Vec;

use tessera_runtime::{Errno, ThreadId, interface};

use crate::Result;
use crate::files::{ContextId, FileId};
use crate::processes::ExecRequest;

/// What [`Linux::spawn`]'s arguments are to `Processes::exec`.
pub fn exec_request(arguments: &[u8]) -> Result<(Vec<u8>, ExecRequest)> {
    const WORKING_DIRECTORY: i32 = -100;
    let mut strings = arguments.split_inclusive(|&byte| byte == 0);
    let path = strings.next().filter(|_| arguments.ends_with(&[0])).ok_or(Errno::EINVAL)?;
    let count = 1 + strings.count() as u32;
    let request =
        ExecRequest { arguments: count, descriptor: WORKING_DIRECTORY, ..Default::default() };
    Ok(([path, arguments].concat(), request))
}

#[interface("linux")]
pub trait Linux {
    /// Starts a program as root in `/`, with no descriptors. Each argument ends with a NUL byte, and
    /// the first is the path. The first program is process 1, and later ones are its children.
    fn spawn(&self, arguments: &[u8]) -> Result<()>;
    /// The file behind a descriptor of `thread`, which may close it at any time.
    fn descriptor(&self, thread: ThreadId, descriptor: u32) -> Result<FileId>;
    fn context(&self, thread: ThreadId) -> Result<ContextId>;
    /// Its open descriptors from `from` on, as far as they fit. Returns how many.
    fn descriptors(&self, thread: ThreadId, from: u32, into: &mut [u32]) -> Result<usize>;
    /// What `F_GETFL` gives for a descriptor, with `O_CLOEXEC` if that is set.
    fn descriptor_flags(&self, thread: ThreadId, descriptor: u32) -> Result<u32>;
    /// From init, before any restart: what the domain kept is gone, so those who poll it must be woken.
    fn service_ended(&self, _domain: u32) -> Result<()> {
        Err(Errno::ENOSYS)
    }
    /// In place of that, for a domain with keepsakes: its files are ready for nothing while it is away.
    fn service_paused(&self, _domain: u32) -> Result<()> {
        Err(Errno::ENOSYS)
    }
    /// It is back, and the files that it has not published anew are gone.
    fn service_resumed(&self, _domain: u32) -> Result<()> {
        Err(Errno::ENOSYS)
    }
}
