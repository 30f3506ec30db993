//! The bits of a container's interrupt word, and which of its devices has which.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::device::{Device, Line};
use crate::iommu::dmar;
use crate::kernel;
use crate::pci::{Config, Control, MSIX_ENTRY, Message};

/// Bits that follow one another, and the message that sets the first.
#[derive(Clone, Copy)]
struct Vectors {
    first: u32,
    count: u32,
    message: Message,
}

/// What one function has been given. It keeps all of it, whichever kind is on.
#[derive(Default)]
pub struct Messages {
    table: Option<&'static dyn Config>,
    in_table: Option<Vectors>,
    plain: Option<Vectors>,
    /// The entries of the table that are the container's, if a twin has the rest.
    pub limit: Option<u32>,
}

/// Devices that share a line share a bit, so that one which is left unused does not keep it masked.
struct Wire {
    line: Line,
    bit: u32,
    /// The devices that interrupt by it now. While there is none the core does not wait for the container
    /// to serve the line, which others may share.
    users: Vec<usize>,
}

pub struct Word {
    domain: u32,
    /// How many bits are taken.
    taken: u32,
    wires: Vec<Wire>,
}

impl Word {
    pub fn new(domain: u32) -> Self {
        Self { domain, taken: 0, wires: Vec::new() }
    }

    /// Binds up to `most` bits. It settles for fewer if the machine is short of vectors.
    fn bind(&mut self, requester: u32, most: u32) -> Result<Vectors> {
        let (first, mut count) = (self.taken, most.min(u64::BITS - self.taken));
        while count != 0 {
            if let Ok((address, data)) =
                kernel::bind_messages(self.domain, first..first + count, requester)
            {
                self.taken += count;
                return Ok(Vectors { first, count, message: Message { address, data } });
            }
            count /= 2;
        }
        Err(Errno::ENOSPC)
    }

    /// Turns on up to `most` vectors of MSI-X. `None` if the function cannot have any.
    pub fn use_table(
        &mut self,
        unit: usize,
        control: &mut Control,
        messages: &mut Messages,
        most: u32,
    ) -> Result<Option<(u32, u32)>> {
        let Some(place) = control.message_table().filter(|_| most != 0) else { return Ok(None) };
        let most =
            most.min(messages.limit.unwrap_or(((place.end - place.start) / MSIX_ENTRY) as u32));
        messages.table = messages.table.or_else(|| kernel::map_own(&place).ok());
        let Some(table) = messages.table else { return Ok(None) };
        messages.in_table = messages.in_table.or_else(|| self.bind(control.location(), most).ok());
        let Some(Vectors { first, count, message }) = messages.in_table else { return Ok(None) };
        control.use_table(table, message, most.min(count), count)?;
        self.leave_line(unit)?;
        Ok(Some((first, most.min(count))))
    }

    pub fn use_plain_message(
        &mut self,
        unit: usize,
        control: &mut Control,
        messages: &mut Messages,
    ) -> Result<u32> {
        let vector = match messages.plain {
            Some(vector) => vector,
            None if !control.has_plain_message() => return Err(Errno::ENXIO),
            None => *messages.plain.insert(self.bind(control.location(), 1)?),
        };
        control.use_plain_message(vector.message)?;
        self.leave_line(unit).map(|()| vector.first)
    }

    /// For one of VT-d's units.
    pub fn use_fault_message(&mut self, device: &Device, messages: &mut Messages) -> Result<u32> {
        if messages.plain.is_none() {
            let vector = self.bind(0, 1)?;
            dmar::set_message(device, vector.message)?;
            messages.plain = Some(vector);
        }
        messages.plain.map(|vector| vector.first).ok_or(Errno::ENXIO)
    }

    pub fn use_line(
        &mut self,
        unit: usize,
        line: Option<Line>,
        control: Option<&mut Control>,
    ) -> Result<u32> {
        let line = line.ok_or(Errno::ENXIO)?;
        let known = self.wires.iter().position(|wire| wire.line == line);
        let bit = known.map_or(self.taken, |index| self.wires[index].bit);
        if known.is_none_or(|index| self.wires[index].users.is_empty()) {
            kernel::bind_line(self.domain, bit, line.number, line.edge)?;
        }
        let index = known.unwrap_or_else(|| {
            self.taken += 1;
            self.wires.push(Wire { line, bit, users: Vec::new() });
            self.wires.len() - 1
        });
        let users = &mut self.wires[index].users;
        if !users.contains(&unit) {
            users.push(unit);
        }
        control.into_iter().for_each(Control::use_line);
        Ok(bit)
    }

    /// The container has ended: no line waits for it, and its next life finds no bit set.
    pub fn clear(&mut self) -> Result<()> {
        self.wires.iter_mut().for_each(|wire| wire.users.clear());
        kernel::unbind_lines(self.domain, u64::MAX)
    }

    fn leave_line(&mut self, unit: usize) -> Result<()> {
        let Some(wire) = self.wires.iter_mut().find(|wire| wire.users.contains(&unit)) else {
            return Ok(());
        };
        wire.users.retain(|&user| user != unit);
        if wire.users.is_empty() {
            kernel::unbind_lines(self.domain, 1 << wire.bit)
        } else {
            Ok(())
        }
    }
}
