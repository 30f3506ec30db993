//! TCP over links. This file has what IP calls: it holds no lock meanwhile, and flushes afterwards.
//!
//! A segment's connection is found in the `table`. Its `control` block checks the segment and keeps
//! the timers, and its data lives in `rings`. Waking and sending wait for the end of the link's
//! batch, so that a run of segments costs one of each.
//!
//! A connection's lock comes after its socket's, and before the tables, a listener's and IP's.

mod calls;
mod congestion;
mod connection;
mod control;
mod flight;
mod passive;
mod rings;
mod segment;
mod table;
#[cfg(test)]
mod tests;

use alloc::sync::Arc;

use smoltcp::wire::TcpSeqNumber;

pub use self::congestion::Algorithm;
pub use self::connection::Connection;
use self::connection::Guard;
pub use self::control::{Info, Shown, Stage};
pub use self::passive::Porch;
pub use self::segment::Ends;
use self::segment::{Outlet, Segment};
pub use self::table::Table;
use crate::Net;
use crate::ip::{Failure, Packet};

/// The open connection that had a batch's last segment, and is likely to have its next.
#[derive(Default)]
pub struct Recent(Option<Arc<Connection>>);

/// A segment for one of this machine's unicast addresses, from a link. Its checksums are right.
pub fn receive(net: &Net, packet: &Packet<'_>, recent: &mut Recent) {
    let (Some((remote, local)), Some(segment)) = (packet.ends(), segment::parse(packet.payload))
    else {
        return;
    };
    let ends = Ends { local, remote };
    if let Some(connection) = &recent.0 {
        let state = connection.lock();
        if state.stage == Stage::Open && state.outlet.ends == ends {
            return hear(net, connection, state, &segment);
        }
    }
    if let Some(connection) = net.tcp.find(&net.tcp.key(ends)) {
        let mut state = connection.lock();
        if state.door.is_some() {
            return passive::advance(&connection, state, &segment);
        }
        if !state.yields_to(&segment) {
            hear(net, &connection, state, &segment);
            recent.0 = Some(connection);
            return;
        }
        state.end(None);
        connection.settle(state);
    }
    let Some(mut outlet) = Outlet::back(&net.ip, ends, packet) else { return };
    match net.ports.tcp.find(remote, local, packet.interface) {
        Some(door) => passive::knock(net, door, outlet, &segment),
        None => outlet.refuse(&segment),
    }
}

#[inline]
fn hear(net: &Net, connection: &Arc<Connection>, mut state: Guard<'_>, segment: &Segment<'_>) {
    state.hear(segment);
    if state.stage != Stage::Open {
        // The next segment may be for a new connection between the same ends.
        connection.settle(state);
    } else if !core::mem::replace(&mut state.touched, true) {
        net.tcp.touched.lock().push(connection.clone());
    }
}

/// The end of a link's batch of frames, in which [`receive`] was called. Each link has a thread.
pub fn end_batch(net: &Net) {
    let next = || net.tcp.touched.lock().pop();
    while let Some(connection) = next() {
        let mut state = connection.lock();
        state.touched = false;
        connection.settle(state);
    }
}

/// A segment that this machine sent did not arrive.
pub fn hear_failure(net: &Net, failure: &Failure<'_>) {
    let number = failure.sent.payload.get(4..).and_then(<[u8]>::first_chunk);
    if let (Some((local, remote)), Some(&number)) = (failure.sent.ends(), number)
        && let Some(connection) = net.tcp.find(&net.tcp.key(Ends { local, remote }))
    {
        let mut state = connection.lock();
        state.hear_failure(failure, TcpSeqNumber(i32::from_be_bytes(number)));
        connection.settle(state);
    }
}
