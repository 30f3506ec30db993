//! Sockets (virtio 1.2, section 5.10). A stream to the host's port is the machine's end of the channel with that port.
//!
//! The channel outlasts the stream. A new stream to a port resets the old one.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use tessera_interfaces::machines::Fifos;
use tessera_runtime::{Lease, LeaseMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::queue::{Chain, Queue};
use super::{Device, Kind, Transport};
use crate::memory::Memory;
use crate::{FIFOS, Fault, Machine, Result};

const HOST: u64 = 2;
const GUEST: u64 = 3;
const STREAM: u16 = 1;
pub const REQUEST: u16 = 1;
pub const RESPONSE: u16 = 2;
pub const RESET: u16 = 3;
pub const SHUTDOWN: u16 = 4;
pub const DATA: u16 = 5;
const CREDIT: u16 = 6;
const CREDIT_REQUEST: u16 = 7;
/// In a shutdown.
const NO_RECEIVING: u32 = 1;
const NOTHING_MORE: u32 = 3;
/// How much a guest may send beyond what the channel has taken.
pub const WINDOW: u32 = 4096;
/// With so many answers waiting for a buffer, it takes no more packets.
const MAX_ANSWERS: usize = 64;

#[repr(C, packed)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    pub from: u64,
    pub to: u64,
    pub from_port: u32,
    pub to_port: u32,
    pub len: u32,
    pub kind: u16,
    pub operation: u16,
    pub flags: u32,
    pub window: u32,
    pub forwarded: u32,
}

#[derive(Default)]
struct Stream {
    port: u32,
    guests_port: u32,
    /// What the channel has yet to take, how much it has taken, and how much of that the guest knows of.
    backlog: Vec<u8>,
    forwarded: u32,
    announced: u32,
    /// The same for the other way, as the guest tells it.
    sent: u32,
    guests_forwarded: u32,
    guests_window: u32,
    shutdown: u32,
}

impl Stream {
    fn header(&mut self, operation: u16, len: usize) -> Header {
        self.announced = self.forwarded;
        let (from_port, to_port, forwarded) = (self.port, self.guests_port, self.forwarded);
        Header {
            from: HOST,
            to: GUEST,
            from_port,
            to_port,
            len: len as u32,
            kind: STREAM,
            operation,
            flags: 0,
            window: WINDOW,
            forwarded,
        }
    }

    fn credit(&self) -> usize {
        let unread = self.sent.wrapping_sub(self.guests_forwarded);
        if self.shutdown & NO_RECEIVING == 0 {
            self.guests_window.saturating_sub(unread) as usize
        } else {
            0
        }
    }
}

pub struct Vsock {
    fifos: &'static dyn Fifos,
    ports: Vec<u32>,
    /// At most one for each port.
    streams: Vec<Stream>,
    answers: VecDeque<Header>,
}

fn feed(machine: &Machine, transport: &Transport) {
    while FIFOS.await_change().is_ok() {
        transport.serve(machine).unwrap_or_else(|fault| super::fail(machine, fault));
    }
}

impl Vsock {
    pub fn new(fifos: &'static dyn Fifos) -> Self {
        let ports = (0..).map_while(|nth| fifos.channel(nth).ok()).map(|it| it.0 as u32).collect();
        Self { fifos, ports, streams: Vec::new(), answers: VecDeque::new() }
    }

    fn take(&mut self, chain: &Chain) -> Result<()> {
        let Header {
            to,
            from_port: guests_port,
            to_port: port,
            len,
            kind,
            operation,
            flags,
            window,
            forwarded,
            ..
        } = chain.readable.header()?;
        if len as usize > chain.readable.len() - size_of::<Header>() {
            return Err(Fault::Queue("it is shorter than its header says"));
        }
        let mut fresh = Stream { port, guests_port, guests_window: window, ..Stream::default() };
        let is_ours = to == HOST && kind == STREAM && self.ports.contains(&port);
        let old = self.streams.iter_mut().find(|it| it.port == port);
        match (operation, old.filter(|_| is_ours)) {
            (REQUEST, old) if is_ours => {
                // What the old one had sent is not lost, so the new one starts with that much less room.
                if let Some(old) = old {
                    self.answers.push_back(old.header(RESET, 0));
                    fresh.backlog = core::mem::take(&mut old.backlog);
                    fresh.forwarded = (fresh.backlog.len() as u32).wrapping_neg();
                }
                self.answers.push_back(fresh.header(RESPONSE, 0));
                self.streams.retain(|it| it.port != port);
                self.streams.push(fresh);
            }
            (_, Some(stream)) if stream.guests_port == guests_port => {
                (stream.guests_window, stream.guests_forwarded) = (window, forwarded);
                let at = stream.backlog.len();
                match operation {
                    DATA if at + len as usize <= WINDOW as usize => {
                        stream.backlog.resize(at + len as usize, 0);
                        chain.readable.read(size_of::<Header>(), &mut stream.backlog[at..]);
                    }
                    DATA => return Err(Fault::Queue("it has sent more than its credit")),
                    CREDIT => {}
                    CREDIT_REQUEST => self.answers.push_back(stream.header(CREDIT, 0)),
                    SHUTDOWN => stream.shutdown |= flags & NOTHING_MORE,
                    _ => stream.shutdown = NOTHING_MORE,
                }
            }
            (RESET, _) => {}
            _ => self.answers.push_back(Header { from: to, ..fresh.header(RESET, 0) }),
        }
        Ok(())
    }

    /// Passes the guest's bytes on. A stream that the guest has closed ends once they have all gone.
    fn forward(&mut self) {
        self.streams.retain_mut(|stream| {
            if !stream.backlog.is_empty() {
                let len =
                    self.fifos.send(stream.port, Lease::new(&stream.backlog), false).unwrap_or(0);
                stream.backlog.drain(..len);
                stream.forwarded = stream.forwarded.wrapping_add(len as u32);
            }
            let is_over = stream.shutdown == NOTHING_MORE && stream.backlog.is_empty();
            if is_over || stream.forwarded.wrapping_sub(stream.announced) >= WINDOW / 2 {
                self.answers.push_back(stream.header(if is_over { RESET } else { CREDIT }, 0));
            }
            !is_over
        });
    }

    /// Fills one buffer, if there is anything for it. Bytes leave a channel only when there is room for them.
    fn give(&mut self, chain: &Chain) -> Result<Option<usize>> {
        let most = chain
            .writable
            .len()
            .checked_sub(size_of::<Header>())
            .ok_or(Fault::Queue("it has no room for a header"))?;
        if let Some(answer) = self.answers.pop_front() {
            return Ok(Some(chain.writable.write(0, answer.as_bytes())));
        }
        let mut room = [0; 4096];
        for nth in 0..self.streams.len() {
            let stream = &mut self.streams[nth];
            let room = &mut room[..most.min(4096).min(stream.credit())];
            if let Ok(len @ 1..) = self.fifos.receive(stream.port, LeaseMut::new(room), false) {
                stream.sent = stream.sent.wrapping_add(len as u32);
                let at = chain.writable.write(0, stream.header(DATA, len).as_bytes());
                // The others come first next time.
                self.streams.rotate_left(nth + 1);
                return Ok(Some(at + chain.writable.write(at, &room[..len])));
            }
        }
        Ok(None)
    }
}

impl Device for Vsock {
    fn kind(&self) -> Kind {
        Kind {
            id: 19,
            queues: 3,
            features: 0,
            configuration: GUEST.to_le_bytes().into(),
            feeder: Some(feed),
        }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<()> {
        let [inward, outward, _] = queues else { return Ok(()) };
        self.forward();
        // The guest announces whatever it adds to either ring meanwhile.
        for _ in 0..=2 * (inward.size + outward.size) {
            let mut is_idle = true;
            if let Some(chain) = outward.peek(memory)?.filter(|_| self.answers.len() < MAX_ANSWERS)
            {
                self.take(&chain)?;
                self.forward();
                is_idle = outward.push(memory, &chain, 0).map(|()| false)?;
            }
            if let Some(chain) = inward.peek(memory)?
                && let Some(len) = self.give(&chain)?
            {
                is_idle = inward.push(memory, &chain, len).map(|()| false)?;
            }
            if is_idle {
                break;
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.streams.clear();
        self.answers.clear();
    }
}
