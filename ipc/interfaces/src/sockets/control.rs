//! Control messages, as `sendmsg` takes them and `recvmsg` gives them.

use tessera_runtime::{Errno, LeaseMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;

/// `struct cmsghdr`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    len: usize,
    level: u32,
    kind: u32,
}

const HEADER: usize = size_of::<Header>();
const ALIGNMENT: usize = size_of::<usize>();

/// The level, type and data of each message in `bytes`. A bad length gives `EINVAL`, and ends them.
pub fn parse(mut bytes: &[u8]) -> impl Iterator<Item = Result<(u32, u32, &[u8])>> {
    core::iter::from_fn(move || {
        let rest = core::mem::take(&mut bytes);
        let (Header { len, level, kind }, _) = Header::read_from_prefix(rest).ok()?;
        let Some(data) = rest.get(HEADER..len) else { return Some(Err(Errno::EINVAL)) };
        bytes = rest.get(len.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        Some(Ok((level, kind, data)))
    })
}

/// Fills a receiver's control buffer. It takes faults, so no lock may be held.
pub struct Writer<'a> {
    into: LeaseMut<'a>,
    pub len: usize,
    /// Something was cut short or left out.
    pub truncated: bool,
}

impl<'a> Writer<'a> {
    /// One that goes on after the `len` bytes that are there.
    pub fn new(into: LeaseMut<'a>, len: usize) -> Self {
        Self { len: len.min(into.len()), into, truncated: false }
    }

    /// The most data that one more message can hold.
    pub fn room(&self) -> usize {
        (self.into.len() - self.len).saturating_sub(HEADER)
    }

    /// Adds as much of a message as fits. Returns whether any of it was written.
    pub fn put(&mut self, level: u32, kind: u32, data: &[u8]) -> bool {
        let kept = &data[..data.len().min(self.room())];
        let header = Header { len: HEADER + kept.len(), level, kind };
        let mut place = self.into.slice(self.len, header.len);
        let written = place.len() == header.len
            && place.write_all(header.as_bytes()).is_ok()
            && place.slice(HEADER, kept.len()).write_all(kept).is_ok();
        self.truncated |= !written || kept.len() < data.len();
        if written {
            self.len = (self.len + header.len.next_multiple_of(ALIGNMENT)).min(self.into.len());
        }
        written
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn what_is_written_parses_and_the_last_message_is_cut_to_fit() {
        let mut bytes = [0; 42];
        let mut writer = Writer::new(LeaseMut::new(&mut bytes), 0);
        assert!(writer.put(1, 2, b"abc") && !writer.truncated);
        assert!(writer.put(3, 4, b"defg") && writer.truncated);
        assert!(!writer.put(5, 6, b""));
        assert_eq!(writer.len, 42);
        let found: Vec<_> = parse(&bytes).collect();
        assert_eq!(found, [Ok((1, 2, &b"abc"[..])), Ok((3, 4, &b"de"[..]))]);
    }

    #[test]
    fn a_length_outside_the_buffer_is_refused() {
        for len in [0, HEADER - 1, HEADER + 1, usize::MAX] {
            let header = Header { len, level: 1, kind: 1 };
            assert_eq!(parse(header.as_bytes()).collect::<Vec<_>>(), [Err(Errno::EINVAL)]);
        }
    }
}
