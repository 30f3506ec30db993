//! The contents of files that are made as they are read, and that act on what is written to them.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Faults, Lease, LeaseMut};

use crate::Fs;
use crate::copy::partial;
use crate::filesystem::Node;

/// No setting is longer, and Linux ignores the rest of one that is.
const MAX_WRITE: usize = 256;

#[derive(Default)]
pub struct Text(pub Vec<u8>);

impl Text {
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if self.0.capacity() - self.0.len() < bytes.len() {
            let more = bytes.len().max(self.0.capacity()).max(MAX_WRITE);
            tessera_runtime::budget::admit(self.0.len() + more)?;
            self.0.try_reserve_exact(more).map_err(|_| Errno::ENOMEM)?;
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// With each of the `special` bytes in octal.
    pub fn escaped(&mut self, bytes: &[u8], special: &[u8]) -> Result<()> {
        bytes.iter().try_for_each(|byte| {
            if special.contains(byte) { write!(self, "\\{byte:03o}") } else { self.bytes(&[*byte]) }
        })
    }

    /// What `write!` calls.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) -> Result<()> {
        fmt::write(self, arguments).map_err(|_| Errno::ENOMEM)
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// What has been written to a file, without the space around it.
pub fn trimmed(written: &[u8]) -> Result<&str> {
    str::from_utf8(crate::copy::unpadded(written).trim_ascii()).or(Err(Errno::EINVAL))
}

/// The decimal number that has been written to a file.
pub fn number<T: core::str::FromStr>(written: &[u8]) -> Result<T> {
    trimmed(written)?.parse().or(Err(Errno::EINVAL))
}

#[derive(Default)]
pub struct Snapshot {
    /// An open file's text, as of its last read at offset 0.
    text: Mutex<Option<Arc<Vec<u8>>>>,
    /// From [`Node::opened_by`].
    pub acceptor: Option<Box<dyn Node>>,
}

impl Snapshot {
    #[inline(never)]
    pub fn read(
        &self,
        fs: &Fs,
        node: &dyn Node,
        mut into: LeaseMut<'_>,
        position: &AtomicU64,
    ) -> Result<usize> {
        let offset = position.load(Relaxed);
        let old = self.text.lock().clone().filter(|_| offset != 0);
        let text = match old {
            Some(text) => text,
            None => Arc::new(node.generate(fs)?),
        };
        *self.text.lock() = Some(text.clone());
        let rest = text.get(offset as usize..).unwrap_or_default();
        if rest.is_empty() || into.is_empty() {
            return Ok(0);
        }
        let copied = into.write(rest, Faults::Take);
        position.store(offset + copied as u64, Relaxed);
        partial(copied, Errno::EFAULT)
    }
}

/// Each write is a whole value, whatever its offset.
#[inline(never)]
pub fn write(fs: &Fs, node: &dyn Node, from: Lease<'_>) -> Result<usize> {
    let mut room = [0; MAX_WRITE];
    let value = &mut room[..from.len().min(MAX_WRITE)];
    if !value.is_empty() {
        from.slice(0, value.len()).read_exact(value)?;
        node.accept(fs, value)?;
    }
    Ok(from.len())
}
