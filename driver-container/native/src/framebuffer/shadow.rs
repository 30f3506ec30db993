//! The copy of the screen that programs map. While there is one it holds the picture, and the screen follows.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::blocks::{BlockId, Shadows};
use tessera_runtime::transfer::room_for;
use tessera_runtime::{Faults, Lease, LeaseMut, Peer};

use crate::io::Dma;

static MEM: Peer<dyn Shadows> = Peer::new();

/// Bytes pass through a buffer of this size, since only RAM can be lent.
const STEP: usize = 64 << 10;

pub struct Shadow {
    pub block: BlockId,
    buffer: Vec<u8>,
}

fn steps(range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    range.clone().step_by(STEP).map(move |at| (at, STEP.min(range.end - at)))
}

impl Shadow {
    /// It starts as a copy of the first `len` bytes of `screen`.
    pub fn new(screen: Dma, len: usize) -> Result<Self> {
        let mut buffer = room_for(STEP)?;
        buffer.resize(STEP, 0);
        let mut shadow = Self { block: MEM.create(len as u64)?, buffer };
        shadow.capture(screen, 0..len).map(|()| shadow)
    }

    pub fn is_mapped(&self) -> bool {
        MEM.is_mapped(self.block) == Ok(true)
    }

    pub fn capture(&mut self, screen: Dma, range: Range<usize>) -> Result<()> {
        steps(range).try_for_each(|(at, len)| {
            screen.copy_out(at, LeaseMut::new(&mut self.buffer[..len]), Faults::Refuse);
            MEM.write(self.block, at as u64, Lease::new(&self.buffer[..len]))
        })
    }

    pub fn show(&mut self, screen: Dma, range: Range<usize>) -> Result<()> {
        steps(range).try_for_each(|(at, len)| {
            MEM.read(self.block, at as u64, LeaseMut::new(&mut self.buffer[..len]))?;
            screen.copy_in(at, Lease::new(&self.buffer[..len]), Faults::Refuse);
            Ok(())
        })
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        let _ = MEM.release(self.block);
    }
}
