//! TCP over links: what IP calls. It holds no lock meanwhile, and flushes afterwards.

use crate::Net;
use crate::ip::{Failure, Packet};

/// A segment for one of this machine's unicast addresses, from a link. Its checksums are right, its
/// payload is at least a TCP header long, and it has no IP options or extension headers.
pub fn receive(_net: &Net, _packet: &Packet<'_>) {}

/// The end of a link's batch of frames, in which [`receive`] was called. Each link has a thread.
pub fn end_batch(_net: &Net) {}

/// A segment that this machine sent did not arrive.
pub fn hear_failure(_net: &Net, _failure: &Failure<'_>) {}
