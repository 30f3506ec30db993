//! A cell's hypercalls. `services/vmm/tessera-cell.h` describes them.

use core::sync::atomic::Ordering::SeqCst;

use tessera_runtime::abi::machine::{TIMER, TIMER_CONTROL};
use tessera_runtime::{Lease, LeaseMut, machine};

use crate::power::{Ending, INVALID, NOT_SUPPORTED, Start};
use crate::vcpu::Next;
use crate::{FIFOS, Machine, Result};

const VERSION: i64 = 1;
const CHANNEL_INTERRUPT: u32 = 32;
/// The most bytes that one call moves.
const PIECE: usize = 4096;

impl Machine {
    pub fn hypercall(&self, number: usize, [call, a, b, c]: [u64; 4]) -> Result<Next> {
        let (vcpu, port) = (self.vcpus[number], u32::try_from(a).unwrap_or(0));
        let count =
            |outcome: tessera_interfaces::Result<usize>| outcome.map_or(INVALID, |len| len as i64);
        Ok(Next::Return(match call {
            0 => VERSION,
            1 => self.with_bytes(a, b, |bytes| (self.output.write(bytes), bytes.len() as i64).1)?,
            2 => return Ok(self.end(Ending::Off)),
            3 => return Ok(self.end(Ending::Reset)),
            4 => self.vcpus.len() as i64,
            5 => self.power.start(a, Start { entry: b, argument: c }),
            6 => return Ok(Next::Stop),
            7 => vcpu.enabled.swap(a, SeqCst) as i64,
            8 => {
                /// It is on, unmasked, and had expired at this exit.
                const FIRED: u64 = 0b101;
                let timer =
                    u64::from(vcpu.saved.system[TIMER_CONTROL].load(SeqCst) & 0b111 == FIRED)
                        << TIMER;
                let enabled = vcpu.enabled.load(SeqCst);
                ((vcpu.pending.fetch_and(!enabled, SeqCst) | timer) & enabled) as i64
            }
            9 if a < self.vcpus.len() as u64 && b < 16 => (machine::raise(a as usize, 1 << b), 0).1,
            9 => INVALID,
            10 => {
                self.with_bytes(b, c, |bytes| count(FIFOS.send(port, Lease::new(bytes), false)))?
            }
            11 => {
                let (place, mut room) = (self.memory.part(b, (c as usize).min(PIECE))?, [0; PIECE]);
                let received =
                    FIFOS.receive(port, LeaseMut::new(&mut room[..place.0.len()]), false);
                count(received.inspect(|&len| place.write(&room[..len])))
            }
            12 => {
                let mut all = (0..).map_while(|nth| FIFOS.channel(nth).ok());
                all.find(|it| it.0 == a).map_or(INVALID, |it| it.1.into())
            }
            _ => NOT_SUPPORTED,
        }))
    }

    fn with_bytes(&self, address: u64, len: u64, act: impl FnOnce(&[u8]) -> i64) -> Result<i64> {
        let room = &mut [0; PIECE][..(len as usize).min(PIECE)];
        self.memory.part(address, room.len())?.read(room);
        Ok(act(room))
    }

    pub fn ring_cell(&self) {
        while FIFOS.await_change().is_ok() {
            machine::raise(0, 1 << CHANNEL_INTERRUPT);
        }
    }
}
