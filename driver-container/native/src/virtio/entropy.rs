//! The entropy device (5.4), as `/dev/hwrng`.

use tessera_interfaces::Result;
use tessera_interfaces::files::OpenFlags;
use tessera_runtime::sync::Mutex;
use tessera_runtime::transfer::partial;
use tessera_runtime::{Errno, Faults, LeaseMut};

use super::queue::{DEVICE_WRITES, Queue};
use super::{Source, Transport};
use crate::character::Character;
use crate::io::Dma;

const BUFFER: usize = 512;

pub struct Entropy<T> {
    transport: T,
    buffer: Dma,
    state: Mutex<State>,
}

struct State {
    queue: Queue,
    /// The part of the buffer that nobody has read.
    fresh: core::ops::Range<usize>,
    asked: bool,
    failed: bool,
}

impl<T: Transport> Entropy<T> {
    pub fn new(mut transport: T, mut memory: Dma) -> Result<Self> {
        transport.negotiate(0)?;
        let queue = Queue::new(&mut memory, transport.queue_limit(0).min(2), false);
        let (queue, buffer) = queue.zip(memory.take(BUFFER, 64)).ok_or(Errno::ENOMEM)?;
        transport.start(&[&queue], &[Source::Queue(0)])?;
        let state = Mutex::new(State { queue, fresh: 0..0, asked: false, failed: false });
        Ok(Self { transport, buffer, state })
    }

    /// Takes bytes from the device, as many as it has. No two readers get the same ones.
    fn draw(&self, into: &mut [u8], nonblocking: bool) -> Result<usize> {
        let (mut state, start) = (self.state.lock(), self.transport.ticks());
        while state.fresh.is_empty() {
            if state.failed || self.transport.ticks().is_too_long_after(start) {
                return Err(Errno::EIO);
            }
            if !state.asked {
                state.asked = true;
                state.queue.describe(0, self.buffer.bus_address(0), BUFFER as u32, DEVICE_WRITES);
                state.queue.offer(0);
                if state.queue.publish() {
                    self.transport.notify(0);
                }
            }
            match state.queue.pop() {
                Ok(Some(used)) if used.head == 0 && (1..=BUFFER).contains(&used.written) => {
                    (state.fresh, state.asked) = (0..used.written, false);
                }
                Ok(None) if nonblocking => return Err(Errno::EAGAIN),
                Ok(None) if state.queue.arm(0) => self.transport.wait_watched(),
                Ok(None) => {}
                _ => {
                    self.transport.abandon("its answer does not fit the request");
                    state.failed = true;
                }
            }
        }
        let len = into.len().min(state.fresh.len());
        self.buffer.copy_out(state.fresh.start, LeaseMut::new(&mut into[..len]), Faults::Refuse);
        state.fresh.start += len;
        Ok(len)
    }
}

impl<T: Transport> Character for Entropy<T> {
    fn open(&'static self, flags: OpenFlags) -> Result<()> {
        let writes = flags.intersects(OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE);
        if writes { Err(Errno::EINVAL) } else { Ok(()) }
    }

    fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        /// The most in one call, since no signal ends it.
        const MOST: usize = 1 << 20;
        let (mut bytes, mut done, total) = ([0; BUFFER], 0, into.len().min(MOST));
        while done < total {
            let wanted = &mut bytes[..BUFFER.min(total - done)];
            let copied = self
                .draw(wanted, nonblocking)
                .and_then(|len| into.slice(done, len).write_all(&wanted[..len]).map(|()| len));
            match copied {
                Ok(len) => done += len,
                Err(errno) => return partial(done, errno),
            }
        }
        Ok(done)
    }
}
