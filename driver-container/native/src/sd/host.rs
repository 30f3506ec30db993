//! The host controller: its clock, commands and data. Sections are those of its specification.

use tessera_interfaces::Result;
use tessera_runtime::{Errno, Faults, Instant, Lease, LeaseMut, time};
use zerocopy::IntoBytes;

use super::registers::*;
use crate::delay::{self, MICROSECOND, MILLISECOND, SECOND};
use crate::io::{Dma, Mmio};

pub const SECTOR: usize = 512;
pub const BUFFER: usize = 256 << 10;
/// The bytes for each ADMA2 descriptor. Some controllers mistake the largest, 64 KiB, for none.
const SEGMENT: usize = 32 << 10;
/// Cards are identified at no more than this rate.
pub const SLOW_HZ: u32 = 400_000;
/// For each step of a command. A card may be busy for half a second with each block.
const PATIENCE: u64 = 10 * SECOND;

/// How a controller interrupts.
pub trait Wiring {
    /// Returns false at the deadline.
    fn wait(&self, deadline: Instant) -> bool;
}

/// What a controller does not say of itself.
#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// Its base clock, where that is known better than by its capabilities.
    pub clock_hz: Option<u32>,
    /// The BCM2835's: it lists no capabilities, and runs at high speed without the bit for that.
    pub is_bcm2835: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Adma2,
    Sdma,
    Programmed,
}

/// What a card answers with (Physical Layer, 4.9), as bits of the command register.
pub mod response {
    use super::*;

    pub const NONE: u32 = 0;
    pub const STATUS: u32 = SHORT_RESPONSE | CHECK_CRC | CHECK_INDEX;
    pub const BUSY: u32 = BUSY_RESPONSE | CHECK_CRC | CHECK_INDEX;
    pub const STOPPED: u32 = BUSY | ABORT;
    pub const LONG: u32 = LONG_RESPONSE | CHECK_CRC;
    pub const CONDITIONS: u32 = SHORT_RESPONSE;
}

pub struct Host<R, W> {
    registers: R,
    wiring: W,
    quirks: Quirks,
    mode: Mode,
    base_hz: u32,
    version: u8,
    has_high_speed: bool,
    is_slow: bool,
    descriptors: Dma,
    buffer: Dma,
}

/// The clock register's divider bits for the fastest rate that is at most `hz` (2.2.14).
pub fn divider(base_hz: u32, hz: u32, version: u8) -> u32 {
    let half = match base_hz.div_ceil(2 * hz) {
        _ if base_hz <= hz => 0,
        half if version < 2 => half.next_power_of_two().min(0x80),
        half => half.min(0x3ff),
    };
    (half & 0xff) << 8 | half >> 8 << 6
}

/// Stops whatever the controller was doing, DMA included.
pub fn reset(registers: &impl Mmio) -> Result<()> {
    // A card with power may still be programming what was written before a restart.
    let is_idle =
        || registers.get(CONTROL) & POWER_ON == 0 || registers.get(PRESENT) & DATA_0_HIGH != 0;
    let _ = delay::until(SECOND / 2, is_idle);
    registers.set(CLOCK, RESET_ALL);
    delay::until(SECOND, || registers.get(CLOCK) & RESET_ALL == 0)
}

impl<R: Mmio, W: Wiring> Host<R, W> {
    pub fn new(registers: R, wiring: W, quirks: Quirks, mut memory: Dma) -> Result<Self> {
        let capabilities = registers.get(CAPABILITIES);
        let descriptors = memory.take(BUFFER / SEGMENT * 8, 64).ok_or(Errno::ENOMEM)?;
        memory.take(0, SECTOR).filter(|_| memory.size() >= SECTOR).ok_or(Errno::ENOMEM)?;
        let len = memory.size().min(BUFFER) / SECTOR * SECTOR;
        let buffer = memory.take(len, SECTOR).ok_or(Errno::ENOMEM)?;
        let mode = match capabilities {
            _ if buffer.bus_address(len) >> 32 != 0 => Mode::Programmed,
            _ if capabilities & HAS_ADMA2 != 0 => Mode::Adma2,
            _ if capabilities & HAS_SDMA != 0 => Mode::Sdma,
            _ => Mode::Programmed,
        };
        let base_hz = quirks.clock_hz.unwrap_or((capabilities >> 8 & 0xff) * 1_000_000);
        if base_hz == 0 {
            return Err(Errno::EPROTO);
        }
        Ok(Self {
            version: (registers.get(VERSION) >> 16) as u8,
            has_high_speed: quirks.is_bcm2835 || capabilities & HAS_HIGH_SPEED != 0,
            is_slow: true,
            registers,
            wiring,
            quirks,
            mode,
            base_hz,
            descriptors,
            buffer,
        })
    }

    /// Where commands' data comes from and goes to.
    pub fn buffer(&self) -> Dma {
        self.buffer
    }

    pub fn has_high_speed(&self) -> bool {
        self.has_high_speed
    }

    /// Broadcom's controllers lose a write that follows another to the same register within two of
    /// the card's clocks, which is a long time only at the slow rate.
    fn set(&self, offset: usize, value: u32) {
        self.registers.set(offset, value);
        if self.is_slow && matches!(offset, CONTROL | CLOCK | STATUS) {
            delay::sleep(10 * MICROSECOND);
        }
    }

    fn await_bits(&self, offset: usize, mask: u32, value: u32) -> Result<()> {
        delay::until(SECOND, || self.registers.get(offset) & mask == value)
    }

    /// Resets the controller, and gives the card power and the slow clock (3.2, 3.3).
    pub fn power_up(&mut self) -> Result<()> {
        reset(&self.registers)?;
        self.is_slow = true;
        let control = VOLTS_3_3 | if self.mode == Mode::Adma2 { SELECT_ADMA2 } else { 0 };
        self.set(CONTROL, control);
        self.set(CONTROL, control | POWER_ON);
        let events = COMMAND_DONE | TRANSFER_DONE | AT_BOUNDARY | WRITE_READY | READ_READY;
        self.set(STATUS_ENABLE, events | ERRORS);
        self.set_clock(SLOW_HZ)?;
        // A millisecond of power, and 74 clocks (Physical Layer, 6.4.1).
        delay::sleep(2 * MILLISECOND);
        Ok(())
    }

    pub fn set_clock(&mut self, hz: u32) -> Result<()> {
        self.set(CLOCK, self.registers.get(CLOCK) & !CARD_CLOCK);
        let clock = divider(self.base_hz, hz, self.version) | LONGEST_TIMEOUT | INTERNAL_CLOCK;
        self.set(CLOCK, clock);
        self.await_bits(CLOCK, CLOCK_STABLE, CLOCK_STABLE)?;
        self.set(CLOCK, clock | CARD_CLOCK);
        self.is_slow = hz <= SLOW_HZ;
        Ok(())
    }

    pub fn use_four_bits(&self) {
        self.set(CONTROL, self.registers.get(CONTROL) | FOUR_BITS);
    }

    pub fn use_high_speed(&mut self) -> Result<()> {
        if !self.quirks.is_bcm2835 {
            self.set(CONTROL, self.registers.get(CONTROL) | HIGH_SPEED);
        }
        self.set_clock(50_000_000)
    }

    pub fn silence(&self) {
        self.registers.set(SIGNAL_ENABLE, 0);
    }

    /// Sleeps until one of `events` or an error, and clears and returns what came.
    fn await_event(&self, events: u32) -> Result<u32> {
        let (mut status, wanted) = (self.registers.get(STATUS), events | ERRORS);
        if status & wanted == 0 {
            let deadline = time::now().after(PATIENCE);
            self.registers.set(SIGNAL_ENABLE, wanted);
            let mut in_time = true;
            while status & wanted == 0 && in_time {
                in_time = self.wiring.wait(deadline) && time::now() < deadline;
                status = self.registers.get(STATUS);
            }
            self.silence();
        }
        // A transfer that is complete has not timed out (2.2.17).
        let excused = if status & events & TRANSFER_DONE != 0 { DATA_TIMEOUT } else { 0 };
        self.set(STATUS, status & wanted);
        match status & ERRORS & !excused {
            0 if status & events != 0 => Ok(status & events),
            0 | COMMAND_TIMEOUT => Err(Errno::ETIMEDOUT),
            _ => Err(Errno::EIO),
        }
    }

    /// After an error, the lines take nothing more until they are reset (3.10.1). That also stops DMA.
    fn recovering<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| {
            for line in [RESET_COMMAND, RESET_DATA] {
                self.set(CLOCK, self.registers.get(CLOCK) | line);
                let _ = self.await_bits(CLOCK, line, 0);
            }
            self.set(STATUS, u32::MAX);
        })
    }

    fn issue(&self, index: u8, argument: u32, bits: u32) {
        self.registers.set(ARGUMENT, argument);
        self.registers.set(COMMAND, u32::from(index) << 24 | bits);
    }

    /// A command without data. Returns the first word of its response, or `ETIMEDOUT` if there is none.
    pub fn command(&self, index: u8, argument: u32, response: u32) -> Result<u32> {
        let is_busy = response & BUSY_RESPONSE == BUSY_RESPONSE;
        let lines = COMMAND_INHIBIT | if response == response::BUSY { DATA_INHIBIT } else { 0 };
        self.recovering(self.await_bits(PRESENT, lines, 0).and_then(|()| {
            self.issue(index, argument, response);
            self.await_event(COMMAND_DONE)?;
            if is_busy {
                self.await_event(TRANSFER_DONE)?;
            }
            Ok(self.registers.get(RESPONSE))
        }))
    }

    /// The register that the last command returned. The controller drops its last byte, the CRC.
    pub fn long_response(&self) -> u128 {
        let word = |nth: usize| u128::from(self.registers.get(RESPONSE + 4 * nth)) << (32 * nth);
        (0..4).map(word).sum::<u128>() << 8
    }

    /// A command that moves the first `len` bytes of the buffer: one short block, or whole sectors.
    /// `check` sees the card's status before any data is awaited. Returns its status at the end of a
    /// transfer of several sectors, and otherwise 0.
    pub fn transfer(
        &self,
        (index, argument): (u8, u32),
        len: usize,
        is_write: bool,
        check: impl FnOnce(u32) -> Result<()>,
    ) -> Result<u32> {
        let (block, count) = (len.min(SECTOR), len.div_ceil(SECTOR));
        let bits = response::STATUS
            | HAS_DATA
            | COUNT_BLOCKS
            | if is_write { 0 } else { READING }
            | if count > 1 { MANY_BLOCKS | AUTO_STOP } else { 0 }
            | if self.mode == Mode::Programmed { 0 } else { USE_DMA };
        let idle = self.await_bits(PRESENT, COMMAND_INHIBIT | DATA_INHIBIT, 0);
        self.recovering(idle.and_then(|()| {
            // The last transfer may have ended on a boundary.
            self.set(STATUS, AT_BOUNDARY | WRITE_READY | READ_READY);
            self.aim(len);
            self.registers.set(BLOCKS, (count as u32) << 16 | LARGEST_BOUNDARY | block as u32);
            self.issue(index, argument, bits);
            self.await_event(COMMAND_DONE)?;
            check(self.registers.get(RESPONSE))?;
            if self.mode == Mode::Programmed {
                (0..count).try_for_each(|nth| self.move_block(nth * SECTOR, block, is_write))?;
            }
            // The buffer is shorter than SDMA's stride, so it meets at most one boundary.
            if self.await_event(TRANSFER_DONE | AT_BOUNDARY)? & TRANSFER_DONE == 0 {
                let boundary =
                    (self.buffer.bus_address(0) as u32 | (SDMA_BOUNDARY - 1)).wrapping_add(1);
                self.registers.set(SDMA_ADDRESS, boundary);
                self.await_event(TRANSFER_DONE)?;
            }
            Ok(if count > 1 { self.registers.get(RESPONSE + 12) } else { 0 })
        }))
    }

    /// Points DMA at the buffer.
    fn aim(&self, len: usize) {
        match self.mode {
            Mode::Adma2 => {
                for (nth, start) in (0..len).step_by(SEGMENT).enumerate() {
                    let end = if start + SEGMENT >= len { ADMA_END } else { 0 };
                    let place = self.buffer.bus_address(start) << 32
                        | ((len - start).min(SEGMENT) as u64) << 16;
                    self.descriptors.write(nth * 8, place | ADMA_TRANSFER | ADMA_VALID | end);
                }
                self.registers.set(ADMA_ADDRESS, self.descriptors.bus_address(0) as u32);
            }
            Mode::Sdma => self.registers.set(SDMA_ADDRESS, self.buffer.bus_address(0) as u32),
            Mode::Programmed => {}
        }
    }

    /// Moves one block through the controller's FIFO, once that is ready.
    fn move_block(&self, at: usize, len: usize, is_write: bool) -> Result<()> {
        let (event, level) =
            if is_write { (WRITE_READY, CAN_WRITE) } else { (READ_READY, CAN_READ) };
        // One event may stand for several blocks, and one may be left over from the last.
        let is_ready = || self.registers.get(PRESENT) & level != 0;
        for _ in (0..2).take_while(|_| !is_ready()) {
            self.await_event(event)?;
        }
        if !is_ready() {
            return Err(Errno::EIO);
        }
        let words = &mut [0u32; SECTOR / 4][..len / 4];
        if is_write {
            self.buffer.copy_out(at, LeaseMut::new(words.as_mut_bytes()), Faults::Refuse);
            self.registers.feed(DATA, words);
        } else {
            self.registers.drain(DATA, words);
            self.buffer.copy_in(at, Lease::new(words.as_bytes()), Faults::Refuse);
        }
        Ok(())
    }
}
