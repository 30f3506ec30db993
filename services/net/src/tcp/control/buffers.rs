//! How large a connection's rings are, and the copies into and out of them.
//!
//! They start small, grow with the traffic, and are freed when the connection is idle.

use linux_raw_sys::net::SOCK_RCVBUF_LOCK;
use tessera_interfaces::Result;
use tessera_runtime::account::Kind;
use tessera_runtime::{Errno, Faults, Instant, Lease, LeaseMut, budget};

use super::{Control, Stage};
use crate::options::{Opt, Options};
use crate::tcp::flight::ACK_DELAY;
use crate::tcp::rings::{Rings, Shape};
use crate::tcp::segment::Position;
use crate::timers::{MILLISECOND, SECOND};

const SMALLEST: usize = 4 << 10;
/// The first receiving ring, which takes a peer's first flight. While memory is tight, none grows past it.
const MODEST: usize = 16 << 10;
/// What a connection gets by filling its rings. More goes only to one that is held back by them.
const USUAL: usize = 128 << 10;
const LARGEST: usize = 2 << 20;
const GROWTH: usize = 4;
/// How long empty rings are kept.
const IDLE: u64 = SECOND;
/// The shortest time over which the rate of arrival is judged.
const MIN_PERIOD: u64 = 4 * MILLISECOND;

pub struct Sizes {
    /// The size of the receiving ring, whether or not there is one now.
    pub receive: usize,
    /// When the present period began, and how much had been received then.
    period: (Instant, Position),
}

/// The largest receiving ring that a socket's options allow.
fn receive_limit(options: &Options) -> usize {
    let chosen = options.get(Opt::BufferLocks) & SOCK_RCVBUF_LOCK as i32 != 0;
    if chosen { options.size(Opt::ReceiveBuffer).min(LARGEST) } else { LARGEST }
}

impl Sizes {
    pub fn new(options: &Options) -> Self {
        let first = if budget::is_tight() { SMALLEST } else { MODEST };
        Self { receive: first.min(receive_limit(options)), period: (Instant(0), 0) }
    }
}

impl Control {
    fn shape(&self) -> Shape {
        let first = Shape { receive: self.sizes.receive, send: SMALLEST };
        self.rings.as_deref().map_or(first, Rings::shape)
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.rings.as_ref().map_or(0, |rings| rings.shape().receive + rings.shape().send)
    }

    #[cold]
    fn reshape(&mut self, shape: Shape) -> Result<()> {
        let acked = self.flight.acked.min(self.outbound.written);
        let (bytes, old) = (shape.receive + shape.send, self.shape());
        let charge = match self.base.charge.successor(Kind::Sockets, bytes) {
            // A full budget is no reason to keep larger rings.
            Err(_) if self.rings.is_some() && bytes <= old.receive + old.send => None,
            charge => Some(charge?),
        };
        let rings = match &mut self.rings {
            Some(rings) => {
                rings.release(acked);
                rings.reshape(shape).map(|()| rings)?
            }
            None => self.rings.insert(Rings::new(shape, acked, self.inbound.read)?),
        };
        if let Some(charge) = charge {
            rings.charge = charge;
        }
        self.sizes.receive = shape.receive;
        Ok(())
    }

    /// The rings, which know what the peer has acknowledged. They are made if there are none.
    #[inline]
    fn rings(&mut self) -> Result<&mut Rings> {
        if self.rings.is_none() {
            self.reshape(self.shape())?;
        }
        let rings = self.rings.as_deref_mut().ok_or(Errno::ENOMEM)?;
        rings.release(self.flight.acked.min(self.outbound.written));
        Ok(rings)
    }

    /// When the rings should be freed.
    #[inline]
    pub(super) fn idle_deadline(&self) -> Instant {
        let Some(rings) = self.rings.as_ref().filter(|_| self.unread() + self.queued() == 0) else {
            return Instant::NEVER;
        };
        let is_small = rings.shape().receive.max(rings.shape().send) <= MODEST;
        match self.stage {
            Stage::Open if self.has_gap() => Instant::NEVER,
            Stage::Open if !(self.orphaned || is_small && budget::is_tight()) => {
                self.inbound.data_at.max(self.outbound.data_at).after(IDLE)
            }
            _ => self.now,
        }
    }

    /// Frees the rings if they are no longer needed.
    #[inline]
    pub fn trim(&mut self) {
        if self.idle_deadline() <= self.now || self.orphaned && self.stage != Stage::Open {
            self.rings = None;
            if budget::is_tight() {
                self.sizes.receive = self.sizes.receive.min(MODEST);
            }
        }
    }

    /// Keeps what it can of data from the peer. The rest will come again.
    #[inline]
    pub(super) fn store(&mut self, at: Position, data: &[u8]) {
        let Ok(rings) = self.rings() else { return };
        rings.deliver(at, data);
        self.inbound.received = rings.received();
        self.tune_receiving();
    }

    /// Grows the ring once half of it has arrived in one round trip, or waits to be read.
    #[inline]
    fn tune_receiving(&mut self) {
        let (size, received) = (self.sizes.receive, self.inbound.received);
        if self.now > self.sizes.period.0.after(self.flight.round_trip.mean.max(MIN_PERIOD)) {
            self.sizes.period = (self.now, received);
        }
        let is_fast = (received - self.sizes.period.1) as usize >= size / 2;
        let is_backed_up = self.unread() >= size / 2;
        if !is_fast && !is_backed_up || self.has_gap() || budget::is_tight() {
            return;
        }
        let options = &self.base.options;
        let wanted = match self.terms.scale {
            Some(_) if size >= USUAL && !is_backed_up => size * GROWTH,
            _ => USUAL.max(options.size(Opt::LowWater).saturating_mul(2)),
        };
        let receive = wanted.min(receive_limit(options));
        if receive > size {
            let _ = self.reshape(Shape { receive, ..self.shape() });
        }
    }

    /// The least by which it is worth opening the window (RFC 9293, 3.8.6.2.2).
    #[inline]
    fn window_step(&self) -> usize {
        self.flight.segment.min(self.sizes.receive / 2)
    }

    /// What is left of the window that the peer knows.
    #[inline]
    fn known_window(&self) -> usize {
        (self.inbound.offered - self.inbound.received).max(0) as usize
    }

    /// The window to offer, in bytes.
    #[inline]
    pub(super) fn window(&self) -> usize {
        let free = self.sizes.receive.saturating_sub(self.unread());
        let widest = match self.base.options.get(Opt::WindowClamp) {
            clamp @ 1.. => (clamp as usize).max(self.window_step()),
            _ => usize::MAX,
        };
        let window = free.min(widest).min(usize::from(u16::MAX) << self.own_scale());
        if free < self.window_step() { window.min(self.known_window()) } else { window }
    }

    /// Whether the window has grown so much that the peer may be waiting to hear of it.
    #[inline]
    pub(super) fn has_window_news(&self) -> bool {
        let (known, scale) = (self.known_window(), self.own_scale());
        known < self.sizes.receive / 2
            && self.window() >> scale << scale >= (2 * known).max(known + self.window_step() / 2)
            && !self.is_finished()
    }

    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        self.unread() >= self.base.options.size(Opt::LowWater)
            || self.unread() != 0 && self.window() < self.window_step()
    }

    /// The most that may wait to be acknowledged.
    #[inline]
    fn send_limit(&self) -> usize {
        let wanted = 2 * self.flight.congestion.window.min(self.outbound.widest_window);
        let limit = wanted.clamp(USUAL, LARGEST).min(self.base.options.size(Opt::SendBuffer));
        if budget::is_tight() { limit.min(self.shape().send.max(MODEST)) } else { limit }
    }

    /// How much may be written now.
    #[inline]
    pub fn room(&self) -> usize {
        let enough = self.base.options.get(Opt::UnsentLowWater) as u32 as usize;
        let open = self.stage == Stage::Open && (enough == 0 || self.unsent() < enough);
        if open { self.send_limit().saturating_sub(self.queued()) } else { 0 }
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.room() > self.queued() / 2
    }

    /// Makes the sending ring hold `len` more bytes if it can, and returns how many of them it does.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> usize {
        let (needed, shape) = (self.queued() + len, self.shape());
        if needed > shape.send {
            let grown =
                if self.rings.is_some() && !budget::is_tight() { shape.send * GROWTH } else { 0 };
            let send = needed.next_power_of_two().max(grown.min(LARGEST));
            let _ = self.reshape(Shape { send, ..shape });
        }
        let queued = self.queued();
        self.rings().map_or(0, |rings| len.min(rings.shape().send - queued))
    }

    /// Copies in `data`, for which there is [room](Self::reserve), up to a missing page.
    #[inline]
    pub fn write(&mut self, data: Lease<'_>, more: bool) -> usize {
        if self.queued() == 0 {
            self.outbound.progress_at = self.now;
        }
        // A quick reply is the sign of a conversation, in which acknowledgements can travel with data.
        if self.inbound.received != 0 && self.now < self.inbound.data_at.after(ACK_DELAY) {
            self.base.options.store(Opt::QuickAck, 0);
        }
        let copy = |done, free: &mut [u8]| data.slice(done, usize::MAX).read(free, Faults::Refuse);
        let copied = self.rings.as_mut().map_or(0, |rings| rings.write(data.len(), copy));
        (self.outbound.written, self.outbound.more) =
            (self.outbound.written + copied as Position, more);
        copied
    }

    /// Takes as many bytes as `into` holds, which must be there, up to a missing page.
    #[inline]
    pub fn read(&mut self, mut into: LeaseMut<'_>, discard: bool) -> usize {
        let len = into.len();
        let copy = |done: usize, data: &[u8]| match discard {
            true => data.len().min(len - done),
            false => into.slice(done, usize::MAX).write(data, Faults::Refuse),
        };
        let copied = self.rings.as_mut().map_or(0, |rings| rings.read(len, copy));
        self.inbound.read += copied as Position;
        copied
    }

    /// As [`read`](Self::read), but leaves them, and starts `skip` bytes in.
    pub fn peek(&self, skip: usize, mut into: LeaseMut<'_>) -> usize {
        let len = into.len();
        let copy = |done, data: &[u8]| into.slice(done, usize::MAX).write(data, Faults::Refuse);
        self.rings.as_ref().map_or(0, |rings| rings.peek(skip, len, copy))
    }
}
