//! Requests to a Raspberry Pi's firmware, through the property channel of its mailbox.

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use crate::delay;
use crate::io::{Dma, Mmio, Registers};

const READ: usize = 0x00;
const READ_STATUS: usize = 0x18;
const WRITE: usize = 0x20;
const WRITE_STATUS: usize = 0x38;
const EMPTY: u32 = 1 << 30;
const FULL: u32 = 1 << 31;

const PROPERTY_CHANNEL: u32 = 8;
/// In a message's code and in each tag's: the firmware has answered it.
const ANSWERED: u32 = 1 << 31;

const GET_CLOCK_RATE: u32 = 0x0003_0002;
const GET_MAX_CLOCK_RATE: u32 = 0x0003_0004;
const GET_MIN_CLOCK_RATE: u32 = 0x0003_0007;
const SET_CLOCK_RATE: u32 = 0x0003_8002;
const NOTIFY_XHCI_RESET: u32 = 0x0003_0058;
/// All four cores run on it.
const ARM_CLOCK: u32 = 3;

/// A property's number and its values, which the answer replaces.
pub type Tag<'a> = (u32, &'a mut [u32]);

pub struct Mailbox {
    registers: Registers,
    message: Mutex<Dma>,
}

impl Mailbox {
    pub fn new(registers: Registers, mut memory: Dma) -> Option<Self> {
        // The address shares a word with the channel's number.
        let message = memory.take(512, 16).filter(|it| it.bus_address(it.size()) >> 32 == 0)?;
        let registers = registers.window(0, WRITE_STATUS + 4, 4)?;
        Some(Self { registers, message: Mutex::new(message) })
    }

    /// The firmware acts on one message's tags together. It is polled, since these are rare.
    pub fn ask(&self, tags: &mut [Tag<'_>]) -> Result<()> {
        let (message, mut end) = (self.message.lock(), 8);
        for (tag, values) in tags.iter() {
            for word in [*tag, size_of_val(*values) as u32, 0].iter().chain(values.iter()) {
                message.write(end, *word);
                end += 4;
            }
        }
        message.write(end, 0u32);
        message.write(0, end as u64 + 4);

        let (registers, letter) =
            (self.registers, message.bus_address(0) as u32 | PROPERTY_CHANNEL);
        delay::until(delay::SECOND, || registers.get(WRITE_STATUS) & FULL == 0)?;
        registers.set(WRITE, letter);
        // An answer that an earlier driver left behind finds this message still unanswered.
        delay::until(delay::SECOND, || {
            registers.get(READ_STATUS) & EMPTY == 0
                && registers.get(READ) == letter
                && message.read::<u32>(4) != 0
        })?;

        let (mut at, mut answered) = (8, message.read::<u32>(4) == ANSWERED);
        for (_, values) in tags {
            answered &= message.read::<u32>(at + 8) & ANSWERED != 0;
            at += 12;
            for value in values.iter_mut() {
                *value = message.read(at);
                at += 4;
            }
        }
        if answered { Ok(()) } else { Err(Errno::EIO) }
    }

    pub fn clock_hz(&self, clock: u32) -> Option<u32> {
        self.rate(GET_CLOCK_RATE, clock).ok()
    }

    fn rate(&self, tag: u32, clock: u32) -> Result<u32> {
        let mut values = [clock, 0];
        self.ask(&mut [(tag, &mut values)])?;
        Some(values[1]).filter(|&hz| hz != 0).ok_or(Errno::ENODEV)
    }

    pub fn load_usb_firmware(&self) -> Result<()> {
        // The controller is soldered on, as the first function of bus 1.
        self.ask(&mut [(NOTIFY_XHCI_RESET, &mut [1 << 20])])
    }

    /// The lowest and the highest frequency of the cores, in hertz.
    pub fn core_range(&self) -> Result<[u32; 2]> {
        Ok([self.rate(GET_MIN_CLOCK_RATE, ARM_CLOCK)?, self.rate(GET_MAX_CLOCK_RATE, ARM_CLOCK)?])
    }

    /// Returns what the firmware has made of it.
    pub fn set_core_hz(&self, hz: u32) -> Result<u32> {
        // The last value lets the firmware raise the voltage to suit.
        self.ask(&mut [(SET_CLOCK_RATE, &mut [ARM_CLOCK, hz, 0])])?;
        self.rate(GET_CLOCK_RATE, ARM_CLOCK)
    }
}
