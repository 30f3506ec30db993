//! A console with one port (virtio 1.2, section 5.3).

use alloc::vec::Vec;

use tessera_runtime::native::console;

use super::queue::Queue;
use super::{Device, Kind, Transport};
use crate::memory::Memory;
use crate::output::Output;
use crate::{Machine, Result};

pub struct Console(pub &'static Output);

fn feed(machine: &Machine, transport: &Transport) {
    let mut room = [0; 256];
    while let Ok(len) = console::read(&mut room) {
        let mut rest = &room[..len];
        while !rest.is_empty() {
            rest = &rest[transport.deliver(machine, rest)..];
        }
    }
}

impl Device for Console {
    fn kind(&self) -> Kind {
        Kind {
            id: 3,
            queues: 2,
            features: 0,
            configuration: Vec::new(),
            feeder: self.0.has_console.then_some(feed),
        }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<()> {
        let mut room = [0; 1024];
        queues[1].drain(memory, |chain| {
            for at in (0..chain.readable.len()).step_by(room.len()) {
                let len = chain.readable.read(at, &mut room);
                self.0.write(&room[..len]);
            }
            Ok(0)
        })
    }
}
