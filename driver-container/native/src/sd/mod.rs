//! SD cards behind a standard host controller.

mod card;
mod host;
#[cfg(test)]
mod mock;
mod registers;
#[cfg(test)]
mod tests;

use tessera_interfaces::Result;
use tessera_interfaces::disks::Geometry;
use tessera_runtime::native::interrupts;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, log};

use self::card::Card;
use self::host::{Host, SECTOR};
pub use self::host::{Quirks, Wiring, reset};
use crate::disk::{Disk, Piece, Transfer};
use crate::io::{Dma, Mmio, Registers};

/// The most that one command moves, and a page for descriptors.
pub const MEMORY: usize = host::BUFFER + 4096;

/// Waits for the bit of the interrupt word that a controller's line sets.
pub struct Line(pub u32);

impl Wiring for Line {
    fn wait(&self, deadline: Instant) -> bool {
        interrupts::wait(1 << self.0, deadline) != Err(Errno::ETIMEDOUT)
    }
}

/// The controller's registers, if it sees a card. One with no switch in its slot always does.
pub fn with_card(registers: Registers) -> Option<Registers> {
    let registers = registers.window(0, registers::SIZE, 4)?;
    // Another controller may share its line.
    registers.set(registers::SIGNAL_ENABLE, 0);
    (registers.get(registers::PRESENT) & registers::CARD_INSERTED != 0).then_some(registers)
}

pub struct Sd<R, W> {
    geometry: Geometry,
    /// A card does one thing at a time. Requests queue here, and the first of them holds this while
    /// it waits for `slot`, so a long transfer goes to the back after each piece.
    queue: Mutex<()>,
    slot: Mutex<Slot<R, W>>,
}

struct Slot<R, W> {
    host: Host<R, W>,
    card: Card,
    /// The card must be set up again, and be the same one, before it is used.
    lost: bool,
}

impl<R: Mmio, W: Wiring> Sd<R, W> {
    /// It fails with `ENOMEDIUM` if no memory card answers.
    pub fn new(registers: R, wiring: W, quirks: Quirks, memory: Dma) -> Result<Self> {
        let mut host = Host::new(registers, wiring, quirks, memory)?;
        let card = Card::set_up(&mut host, true).or_else(|errno| match errno {
            Errno::ENOMEDIUM => Err(errno),
            _ => Card::set_up(&mut host, false),
        });
        let card = card.inspect_err(|_| host.silence())?;
        let (bytes, read_only) = (card.bytes, card.read_only.into());
        Ok(Self {
            geometry: Geometry { bytes, sector: SECTOR as u32, read_only },
            queue: Mutex::new(()),
            slot: Mutex::new(Slot { host, card, lost: false }),
        })
    }
}

impl<R: Mmio, W: Wiring> Slot<R, W> {
    /// Tries again after stopping the card, and then after setting it up afresh at the lower speed.
    fn exchange(&mut self, piece: Piece, is_write: bool) -> Result<()> {
        for attempt in 0..3 {
            if self.lost {
                let card = Card::set_up(&mut self.host, false).ok();
                self.card = card.filter(|card| card.is_same(&self.card)).ok_or(Errno::EREMOTEIO)?;
                self.lost = false;
            }
            let Err(errno) = self.card.exchange(&self.host, piece.offset, piece.len, is_write)
            else {
                return Ok(());
            };
            self.lost = self.card.stop(&self.host).is_err() || attempt == 1;
            if attempt == 2 {
                log!("the SD card fails at byte {}: {errno:?}", piece.offset);
            }
        }
        Err(Errno::EREMOTEIO)
    }
}

impl<R: Mmio + Send, W: Wiring + Send> Disk for Sd<R, W> {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn transfer(&self, transfer: &mut Transfer<'_>) -> Result<()> {
        while !transfer.is_done() {
            let first = self.queue.lock();
            let mut slot = self.slot.lock();
            drop(first);
            let buffer = slot.host.buffer();
            let Some(piece) = transfer.next_piece(buffer.size() as u32) else { break };
            if transfer.is_write() {
                transfer.copy(piece, buffer, 0)?;
                slot.exchange(piece, true)?;
            } else {
                slot.exchange(piece, false)?;
                transfer.copy(piece, buffer, 0)?;
            }
        }
        Ok(())
    }

    /// A write returns once the card has programmed it. A card's cache is off unless it is asked for.
    fn flush(&self) -> Result<()> {
        Ok(())
    }
}
