//! Segments for a listener: half-open connections, and SYN cookies once there are too many.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smoltcp::wire::TcpControl;
use tessera_runtime::budget;

use super::Connection;
use super::connection::Guard;
use super::control::{Control, Stage, greeting};
use super::segment::{Ends, Origin, Outlet, Segment, Terms};
use super::table::{Purpose, Quota};
use crate::Net;
use crate::inet::tcp::Door;
use crate::timers::SECOND;

/// For each listener, whatever its backlog.
pub const MAX_HALF_OPEN: usize = 1024;
/// The sizes of segment that a cookie can remember.
const SEGMENTS: [u16; 8] = [48, 536, 1200, 1220, 1360, 1440, 1460, 8960];
/// In a cookie, for a peer that does not shift its windows.
const NO_SCALE: u8 = 15;

/// A listener's half-open connections.
#[derive(Default)]
pub struct Porch {
    waiting: Quota,
    /// The first minute in which no cookie that it has given is good. Until then, a guess may be.
    cookies_end: AtomicU64,
}

fn minute(net: &Net) -> u64 {
    net.ip.timers.now().0 / (60 * SECOND)
}

fn pack(terms: Terms) -> u8 {
    let size = SEGMENTS.iter().rposition(|&size| size <= terms.segment).unwrap_or(0) as u8;
    size << 5 | terms.scale.unwrap_or(NO_SCALE) << 1 | u8::from(terms.selective)
}

fn unpack(bits: u8) -> Terms {
    let scale = Some(bits >> 1 & 0xf).filter(|&scale| scale != NO_SCALE);
    Terms { segment: SEGMENTS[usize::from(bits >> 5)], scale, selective: bits & 1 != 0 }
}

/// Numbers that carry the terms in their low byte, and prove in the rest that this machine chose them.
fn cookie(net: &Net, ends: &Ends, minute: u64, peer: Origin, terms: u8) -> Origin {
    Origin(
        (net.tcp.hash(Purpose::Cookie(minute, peer.0, terms), ends) << 8) as i32 | i32::from(terms),
    )
}

/// A segment that belongs to no connection has come to a port that is listened on.
pub fn knock(net: &Net, door: Door, mut outlet: Outlet, segment: &Segment<'_>) {
    match (segment.control, segment.ack_number) {
        (TcpControl::Syn, None) => answer(net, door, outlet, segment),
        (TcpControl::Rst, _) | (_, None) => {}
        (control, Some(ack)) => {
            let (own, peer) = (Origin::with(ack, 0), Origin::with(segment.seq_number, 0));
            let now = minute(net);
            let fits = |minute| cookie(net, &outlet.ends, minute, peer, own.0 as u8).0 == own.0;
            let expected = control != TcpControl::Syn && now < door.porch.cookies_end.load(Relaxed);
            if !(expected && (fits(now) || fits(now.wrapping_sub(1)))) {
                return outlet.refuse(segment);
            }
            if door.listener.has_room()
                && let Some(connection) = admit(net, door, outlet, own, peer, unpack(own.0 as u8))
            {
                let mut state = connection.lock();
                state.hear_answering(segment, || true);
                if !state.opened {
                    state.end(None);
                }
                present(&connection, state);
            }
        }
    }
}

fn answer(net: &Net, door: Door, mut outlet: Outlet, syn: &Segment<'_>) {
    // The peer will try again, and there may be room by then.
    if !door.listener.has_room() {
        return;
    }
    let (ends, peer) = (outlet.ends, Origin::with(syn.seq_number, -1));
    let (terms, limit) = (Terms::of(syn, &ends), (door.listener.load().1 + 1).min(MAX_HALF_OPEN));
    let Some(ticket) = door.porch.waiting.take(limit).filter(|_| !budget::is_tight()) else {
        let (options, now) = (&door.listener.base.options, minute(net));
        door.porch.cookies_end.store(now + 2, Relaxed);
        let own = cookie(net, &ends, now, peer, pack(terms));
        outlet.configure(options);
        let answer = greeting(&outlet, options, terms, own, Some(peer));
        return outlet.send(&answer);
    };
    let own = net.tcp.origin(&ends, net.ip.timers.now());
    if let Some(connection) = admit(net, door, outlet, own, peer, terms) {
        let mut state = connection.lock();
        state.ticket = Some(ticket);
        state.greet();
        connection.settle(state);
    }
}

/// Makes a half-open connection.
fn admit(
    net: &Net,
    door: Door,
    outlet: Outlet,
    own: Origin,
    peer: Origin,
    terms: Terms,
) -> Option<Arc<Connection>> {
    budget::admit(0).ok()?;
    let mut control = Control::new(door.offspring(), outlet, own);
    control.agree(peer, terms);
    Connection::new(&net.tcp, control, door.port.upgrade(), Some(door))
}

/// A segment has come for a half-open connection.
pub fn advance(connection: &Arc<Connection>, mut state: Guard<'_>, segment: &Segment<'_>) {
    let door = state.door.clone();
    // If the backlog is full, the answer that is sent again draws another acknowledgement.
    state.hear_answering(segment, || door.is_none_or(|door| door.listener.has_room()));
    present(connection, state);
}

/// Gives a connection to its listener if it has opened.
fn present(connection: &Arc<Connection>, mut state: Guard<'_>) {
    let is_open = state.stage == Stage::Open;
    let Some(door) = state.door.take_if(|_| is_open) else { return connection.settle(state) };
    let (base, ends) = (state.base.clone(), state.outlet.ends);
    state.ticket = None;
    connection.settle(state);
    if door.welcome(base, ends, connection).is_err() {
        connection.close(true);
    }
}
