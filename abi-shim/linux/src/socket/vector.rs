//! Sends and receives in several parts. A lease is one range, so a message goes through a buffer
//! here, and a stream goes part by part.

use tessera_interfaces::sockets::{MAX_MESSAGE, MessageFlags};
use tessera_runtime::{Errno, Lease, LeaseMut};

use super::Socket;
use crate::Result;
use crate::calls::io::{Part, each_part};
use crate::user::{UserPtr, zeroed};

/// A stream's parts are joined up to this length, which costs less than a call for each.
const SMALL: usize = 4096;
/// And up to this, when control messages go with them.
const WITH_CONTROL: usize = 64 << 10;

fn buffer(part: &Part) -> UserPtr<u8> {
    UserPtr::new(part.base)
}

/// The part that holds all `total` bytes, if one does.
fn single(parts: &[Part], total: usize) -> Option<Part> {
    parts.iter().copied().find(|part| part.len == total).or((total == 0).then(Part::default))
}

impl Socket {
    /// Sends `parts`. `first` does so for a whole message, or for the start of a stream's data.
    pub fn send_parts(
        &self,
        (parts, total): (&[Part], usize),
        flags: MessageFlags,
        has_control: bool,
        first: impl Fn(Lease<'_>, MessageFlags) -> Result<usize>,
    ) -> Result<usize> {
        if let Some(part) = single(parts, total) {
            return first(buffer(&part).lend(total)?, flags);
        }
        if self.is_stream() && total > if has_control { WITH_CONTROL } else { SMALL } {
            return each_part(parts, 0, |part, _, done| {
                // Only the very last byte is urgent.
                let flags = if done + part.len < total { flags - MessageFlags::OOB } else { flags };
                match (done, buffer(part).lend(part.len)?) {
                    (0, data) => first(data, flags),
                    (_, data) => self.send(data, flags | MessageFlags::CONTINUED),
                }
            });
        }
        if total > MAX_MESSAGE {
            return Err(Errno::EMSGSIZE);
        }
        let (mut joined, mut done) = (zeroed::<u8>(total)?, 0);
        for part in parts {
            buffer(part).read_slice(&mut joined[done..][..part.len])?;
            done += part.len;
        }
        first(Lease::new(&joined), flags)
    }

    /// Receives into `parts`. `first` does so for a whole message, or for the start of a stream's data.
    pub fn receive_parts(
        &self,
        (parts, total): (&[Part], usize),
        flags: MessageFlags,
        has_control: bool,
        mut first: impl FnMut(LeaseMut<'_>) -> Result<usize>,
    ) -> Result<usize> {
        if let Some(part) = single(parts, total) {
            return first(buffer(&part).lend_mut(total)?);
        }
        let at_once = has_control || flags.intersects(MessageFlags::PEEK | MessageFlags::OOB);
        if self.is_stream() && !at_once {
            let mut later = flags | MessageFlags::CONTINUED;
            later |=
                if flags.contains(MessageFlags::WAITALL) { later } else { MessageFlags::DONTWAIT };
            return each_part(parts, 0, |part, _, done| {
                match (done, buffer(part).lend_mut(part.len)?) {
                    (0, room) => first(room),
                    (_, room) => self.receive(room, later),
                }
            });
        }
        let mut joined = zeroed::<u8>(total.min(MAX_MESSAGE))?;
        let len = first(LeaseMut::new(&mut joined))?;
        let mut rest = &joined[..len.min(joined.len())];
        for part in parts {
            let (piece, after) = rest.split_at(part.len.min(rest.len()));
            buffer(part).write_slice(piece)?;
            rest = after;
        }
        Ok(len)
    }

    /// `readv`.
    pub fn read_vector(&self, vector: (&[Part], usize), flags: MessageFlags) -> Result<usize> {
        self.receive_parts(vector, flags, false, |room| self.receive(room, flags))
    }

    /// `writev`.
    pub fn write_vector(&self, vector: (&[Part], usize), flags: MessageFlags) -> Result<usize> {
        let sent = self.send_parts(vector, flags, false, |data, flags| self.send(data, flags));
        self.signal_if_broken(sent, flags)
    }

    #[inline]
    pub fn signal_if_broken(&self, sent: Result<usize>, flags: MessageFlags) -> Result<usize> {
        if sent == Err(Errno::EPIPE) && self.is_stream() && !flags.contains(MessageFlags::NOSIGNAL)
        {
            crate::signal::raise_broken_pipe();
        }
        sent
    }
}
