//! A connection's data: a ring for each direction, and the record of what has come past a gap.

use alloc::boxed::Box;
use core::ops::Range;

use smoltcp::storage::{Assembler, RingBuffer};
use tessera_interfaces::Result;
use tessera_runtime::account::Charge;
use tessera_runtime::budget;
use tessera_runtime::transfer::zeroes;

use super::segment::Position;

type Ring = RingBuffer<'static, u8>;

/// The sizes of the rings.
#[derive(Clone, Copy)]
pub struct Shape {
    pub receive: usize,
    pub send: usize,
}

pub struct Rings {
    /// What has come past a gap lies in its free part, where `islands` says.
    incoming: Ring,
    islands: Assembler,
    outgoing: Ring,
    /// Where each ring's first byte is in its stream.
    read: Position,
    acked: Position,
    /// Data that has come after a gap, if any has: the latest, or else the first.
    pub island: Option<Range<Position>>,
    pub charge: Charge,
}

fn ring(size: usize) -> Result<Ring> {
    budget::admit(size)?;
    zeroes(size).map(Ring::new)
}

/// Moves what `old` holds to a ring of `size` bytes, which must have room for it.
fn resize(old: &mut Ring, size: usize) -> Result<()> {
    if size != old.capacity() {
        let mut new = ring(size)?;
        let _ = old.read_allocated(0, new.enqueue_many(old.len()));
        *old = new;
    }
    Ok(())
}

impl Rings {
    /// Empty rings, for a connection that has got as far as `acked` and `read`.
    pub fn new(shape: Shape, acked: Position, read: Position) -> Result<Box<Self>> {
        let (incoming, outgoing) = (ring(shape.receive)?, ring(shape.send)?);
        let (islands, island) = (Assembler::new(), None);
        Ok(Box::new(Self {
            incoming,
            islands,
            outgoing,
            read,
            acked,
            island,
            charge: Charge::default(),
        }))
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        Shape { receive: self.incoming.capacity(), send: self.outgoing.capacity() }
    }

    /// The receiving ring may change only while there is no [island](Self::island).
    pub fn reshape(&mut self, shape: Shape) -> Result<()> {
        resize(&mut self.outgoing, shape.send)?;
        resize(&mut self.incoming, shape.receive)
    }

    /// The end of what has come without a gap.
    #[inline]
    pub fn received(&self) -> Position {
        self.read + self.incoming.len() as Position
    }

    /// Takes in what fits of data that starts at `at`, which is not before [`Self::received`].
    #[inline]
    pub fn deliver(&mut self, at: Position, data: &[u8]) {
        let offset = (at - self.received()) as usize;
        let len = self.incoming.write_unallocated(offset, data);
        if offset == 0 && self.island.is_none() {
            self.incoming.enqueue_unallocated(len);
        } else if len != 0 {
            self.reassemble(at, offset, len);
        }
    }

    #[cold]
    fn reassemble(&mut self, at: Position, offset: usize, len: usize) {
        // With too many gaps it is forgotten, and will come again.
        let joined = self.islands.add_then_remove_front(offset, len).unwrap_or(0);
        self.incoming.enqueue_unallocated(joined);
        let position = |offset| self.received() + offset as Position;
        let islands = || self.islands.iter_data().map(|(from, to)| position(from)..position(to));
        self.island = islands().find(|island| island.contains(&at)).or_else(|| islands().next());
    }

    /// Lets go of what the peer has acknowledged.
    #[inline]
    pub fn release(&mut self, acked: Position) {
        if acked > self.acked {
            self.outgoing.dequeue_allocated((acked - self.acked) as usize);
            self.acked = acked;
        }
    }

    /// Fills `into` with what was written from `at` on, which must be there.
    #[inline]
    pub fn fetch(&mut self, at: Position, into: &mut [u8]) {
        let _ = self.outgoing.read_allocated((at - self.acked) as usize, into);
    }

    /// Offers `fill` the free parts of the sending ring until it leaves some, and returns how much
    /// it wrote. Its first argument is how much it has written so far.
    #[inline]
    pub fn write(&mut self, len: usize, mut fill: impl FnMut(usize, &mut [u8]) -> usize) -> usize {
        in_two_parts(len, |done| {
            self.outgoing.enqueue_many_with(|free| (fill(done, free), free.len()))
        })
    }

    /// As [`write`](Self::write), for what has been received.
    #[inline]
    pub fn read(&mut self, len: usize, mut drain: impl FnMut(usize, &[u8]) -> usize) -> usize {
        let done = in_two_parts(len, |done| {
            self.incoming.dequeue_many_with(|data| (drain(done, data), data.len()))
        });
        self.read += done as Position;
        done
    }

    /// As [`read`](Self::read), but leaves the data, and starts `skip` bytes in.
    pub fn peek(
        &self,
        skip: usize,
        len: usize,
        mut visit: impl FnMut(usize, &[u8]) -> usize,
    ) -> usize {
        in_two_parts(len, |done| {
            let data = self.incoming.get_allocated(skip + done, len - done);
            (visit(done, data), data.len())
        })
    }
}

/// A ring's contents may wrap. `step` gives how much it moved and how much it could have.
#[inline]
fn in_two_parts(len: usize, mut step: impl FnMut(usize) -> (usize, usize)) -> usize {
    match step(0) {
        (moved, offered) if moved == offered && moved < len => moved + step(moved).0,
        (moved, _) => moved,
    }
}
