//! virtio 1.2 over MMIO (section 4.2). A request is served on the thread of the vCPU that announces it.

mod block;
mod console;
mod net;
mod queue;
#[cfg(test)]
mod tests;
mod vsock;

use alloc::boxed::Box;
use alloc::vec::Vec;

use tessera_interfaces::machines::{NONE, Plan};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Wait};

use self::queue::{MAX_SIZE, Queue};
use crate::bus::{Access, FIRST_VIRTIO_INTERRUPT};
use crate::memory::Memory;
use crate::output::Output;
use crate::power::Ending;
use crate::{FIFOS, Fault, Machine, Result};

const VERSION_1: u64 = 1 << 32;
const DRIVER_OK: u32 = 4;
const CONFIGURATION: u64 = 0x100;

/// The body of a thread that waits for what comes from outside.
type Feeder = fn(&Machine, &Transport);

struct Kind {
    id: u32,
    queues: usize,
    features: u64,
    configuration: Vec<u8>,
    feeder: Option<Feeder>,
}

trait Device: Send {
    fn kind(&self) -> Kind;
    /// Does whatever it can.
    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<()>;
    fn reset(&mut self) {}
}

#[derive(Default)]
struct Registers {
    status: u32,
    feature_word: u32,
    chosen: usize,
    has_interrupt: bool,
}

struct State {
    registers: Registers,
    queues: Vec<Queue>,
    device: Box<dyn Device>,
}

pub struct Transport {
    kind: Kind,
    interrupt: u32,
    state: Mutex<State>,
    /// The driver may have added buffers.
    notified: Condvar,
}

/// The index of a driver's `nth` disk or link. A driver numbers all of its devices together.
fn find(nth: u32, mut is_there: impl FnMut(u32) -> bool) -> Option<u32> {
    (0..64).filter(|&index| is_there(index)).nth(nth as usize)
}

/// In the order in which the guest finds them.
pub fn devices(plan: &Plan, output: &'static Output) -> Vec<Transport> {
    fn boxed(device: impl Device + 'static) -> Box<dyn Device> {
        Box::new(device)
    }
    let disks =
        plan.disks.into_iter().filter(|&it| it != NONE).filter_map(block::Block::open).map(boxed);
    let link = Some(plan.link).filter(|&it| it != NONE).and_then(net::Net::open).map(boxed);
    let vsock = FIFOS.channel(0).ok().map(|_| boxed(vsock::Vsock::new(&*FIFOS)));
    let all = [boxed(console::Console(output))].into_iter().chain(vsock).chain(link).chain(disks);
    let transport = |(interrupt, device): (u32, Box<dyn Device>)| {
        let kind = device.kind();
        let queues = (0..kind.queues).map(|_| Queue::default()).collect();
        let state = Mutex::new(State { registers: Registers::default(), queues, device });
        Transport { kind, interrupt, state, notified: Condvar::new() }
    };
    (FIRST_VIRTIO_INTERRUPT..).zip(all).map(transport).collect()
}

impl State {
    fn reset(&mut self) {
        self.registers = Registers::default();
        self.queues.fill_with(Queue::default);
        self.device.reset();
    }

    /// Writes a register of the chosen queue. They are fixed while it is in use.
    fn set_up_queue(&mut self, offset: u64, value: u32) -> Result<()> {
        let Some(queue) = self.queues.get_mut(self.registers.chosen).filter(|it| !it.is_ready)
        else {
            return Ok(());
        };
        match offset {
            0x38 => queue.size = value,
            0x44 if value == 1 => queue.start()?,
            0x80 | 0x84 | 0x90 | 0x94 | 0xa0 | 0xa4 => {
                let (address, shift) =
                    (&mut queue.addresses[(offset as usize - 0x80) / 16], offset % 8 * 8);
                *address = *address & !(0xffff_ffff << shift) | u64::from(value) << shift;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Transport {
    pub fn feeder(&self) -> Option<Feeder> {
        self.kind.feeder
    }

    pub fn reset(&self) {
        self.state.lock().reset();
    }

    /// Does `act` if the driver is ready, and interrupts the guest if that has used buffers.
    fn with_queues<T: Default>(
        &self,
        machine: &Machine,
        state: &mut State,
        act: impl FnOnce(&mut dyn Device, &mut [Queue]) -> Result<T>,
    ) -> Result<T> {
        if state.registers.status & DRIVER_OK == 0 {
            return Ok(T::default());
        }
        let outcome = act(&mut *state.device, &mut state.queues)?;
        let mut wanted =
            state.queues.iter_mut().map(|queue| queue.wants_interrupt(&machine.memory));
        if wanted.try_fold(false, |any, one| one.map(|it| any | it))? {
            state.registers.has_interrupt = true;
            machine.gic.raise(self.interrupt);
        }
        Ok(outcome)
    }

    fn serve(&self, machine: &Machine) -> Result<()> {
        self.with_queues(machine, &mut self.state.lock(), |device, queues| {
            device.serve(&machine.memory, queues)
        })
    }

    /// For a feeder: puts bytes in the next buffer of the first queue, once there is one. Returns how many fitted.
    fn deliver(&self, machine: &Machine, bytes: &[u8]) -> usize {
        let (mut state, memory) = (self.state.lock(), &machine.memory);
        loop {
            let outcome = self.with_queues(machine, &mut state, |_, queues| {
                let Some(chain) = queues[0].peek(memory)? else { return Ok(None) };
                let len = chain.writable.write(0, bytes);
                queues[0].push(memory, &chain, len).map(|()| Some(len))
            });
            match outcome {
                Ok(Some(len)) => return len,
                Ok(None) => {}
                Err(fault) => fail(machine, fault),
            }
            let _ = self.notified.wait(&mut state, Wait::Uninterruptible, Instant::NEVER);
        }
    }

    pub fn access(&self, machine: &Machine, Access { offset, stored, .. }: Access) -> Result<u64> {
        let Some(value) = stored.map(|it| it as u32) else { return Ok(self.read(offset)) };
        let mut state = self.state.lock();
        match offset {
            0x14 => state.registers.feature_word = value,
            0x30 => state.registers.chosen = value as usize,
            0x64 => state.registers.has_interrupt &= value & 1 == 0,
            0x70 if value == 0 => state.reset(),
            0x50 | 0x70 => {
                state.registers.status |= if offset == 0x70 { value } else { 0 };
                drop(state);
                self.serve(machine)?;
                self.notified.notify_all();
            }
            _ => state.set_up_queue(offset, value)?,
        }
        Ok(0)
    }

    fn read(&self, offset: u64) -> u64 {
        let State { registers, queues, .. } = &*self.state.lock();
        let queue = queues.get(registers.chosen);
        match offset {
            0 => u32::from_le_bytes(*b"virt").into(),
            4 => 2,
            8 => self.kind.id.into(),
            0xc => u32::from_le_bytes(*b"TESS").into(),
            0x10 => (self.kind.features | VERSION_1)
                .unbounded_shr(registers.feature_word.saturating_mul(32)),
            0x34 => queue.map_or(0, |_| MAX_SIZE.into()),
            0x44 => queue.is_some_and(|it| it.is_ready).into(),
            0x60 => registers.has_interrupt.into(),
            0x70 => registers.status.into(),
            CONFIGURATION.. => {
                let bytes =
                    self.kind.configuration.iter().skip((offset - CONFIGURATION) as usize).take(8);
                bytes.rev().fold(0, |high, &byte| high << 8 | u64::from(byte))
            }
            _ => 0,
        }
    }
}

fn fail(machine: &Machine, fault: Fault) {
    machine.end(Ending::Fault(fault));
}
