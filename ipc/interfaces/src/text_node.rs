//! The short way to a node in `/dev`, for a service that a shell is to use with `cat` and `echo`.

use alloc::collections::BTreeMap;
use alloc::string::String;

use tessera_runtime::abi::bundle::Name;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::Result;
use crate::device::{Device, DeviceHandle, Node};
use crate::files::{DeviceNumber, OpenFlags};
use crate::readiness::{ListId, PollEvents};

/// Linux keeps this major number for local use.
const MAJOR: u32 = 241;
const MAX_WRITE: usize = 4096;

/// Whoever implements this serves [`Device`].
pub trait TextNode: Sync {
    /// Up to 24 bytes.
    const NODE: &'static str;
    const MODE: u32 = 0o600;

    /// The text that an open file gives, from its first read to its end.
    fn show(&self) -> Result<String>;
    /// Takes one `write`, of up to 4 KiB, without the white space around it.
    fn store(&self, text: &str) -> Result<()>;
}

/// The last handle, and each open file's text and offset, once it has been read.
type Files = (u64, BTreeMap<DeviceHandle, Option<(String, usize)>>);
static FILES: Mutex<Files> = Mutex::new((0, BTreeMap::new()));

/// The minor number comes from the name, so services need not agree on any.
fn number_of(name: &str) -> DeviceNumber {
    let hash = name
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, it| (hash ^ u32::from(it)).wrapping_mul(0x0100_0193));
    DeviceNumber { major: MAJOR, minor: hash >> 12 }
}

impl<S: TextNode> Device for S {
    fn nodes(&self, skip: u32, into: &mut [Node]) -> Result<usize> {
        let Some(first) = into.first_mut().filter(|_| skip == 0) else { return Ok(0) };
        let name = Name::new(S::NODE).ok_or(Errno::ENAMETOOLONG)?.0;
        *first = Node { name, number: number_of(S::NODE), mode: S::MODE, gid: 0 };
        Ok(1)
    }

    fn open(&self, number: DeviceNumber, _: OpenFlags) -> Result<DeviceHandle> {
        if number != number_of(S::NODE) {
            return Err(Errno::ENXIO);
        }
        let (last, files) = &mut *FILES.lock();
        *last += 1;
        files.insert(DeviceHandle(*last), None);
        Ok(DeviceHandle(*last))
    }

    fn close(&self, handle: DeviceHandle) -> Result<()> {
        FILES.lock().1.remove(&handle).map(drop).ok_or(Errno::EBADF)
    }

    fn read(&self, handle: DeviceHandle, mut into: LeaseMut<'_>, _: bool) -> Result<usize> {
        // No lock is held while the service runs, or while the reader's pages are brought in.
        let begun = FILES.lock().1.get(&handle).ok_or(Errno::EIO)?.clone();
        let (text, offset) = begun.map_or_else(|| self.show().map(|text| (text, 0)), Ok)?;
        let len = into.len().min(text.len() - offset);
        into.write_all(&text.as_bytes()[offset..][..len])?;
        FILES.lock().1.entry(handle).and_modify(|it| *it = Some((text, offset + len)));
        Ok(len)
    }

    fn write(&self, _: DeviceHandle, from: Lease<'_>, _: bool) -> Result<usize> {
        let mut room = [0; MAX_WRITE];
        let bytes = room.get_mut(..from.len()).ok_or(Errno::EFBIG)?;
        from.read_exact(bytes)?;
        self.store(str::from_utf8(bytes).or(Err(Errno::EINVAL))?.trim()).map(|()| bytes.len())
    }

    fn watch(&self, _: DeviceHandle, _: ListId, _: bool) -> Result<PollEvents> {
        Err(Errno::EPERM)
    }

    fn ioctl(&self, _: DeviceHandle, _: u32, _: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        Err(Errno::ENOTTY)
    }
}
