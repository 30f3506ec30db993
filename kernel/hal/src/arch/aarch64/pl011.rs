//! The PL011 UART (DDI 0183), which is the console on both boards.

use spin::Once;

use crate::physical::Registers;

const DATA: u64 = 0;
const FLAGS: u64 = 0x18;
const DIVISOR: u64 = 0x24;
const DIVISOR_FRACTION: u64 = 0x28;
const LINE_CONTROL: u64 = 0x2c;
const CONTROL: u64 = 0x30;
const INTERRUPT_MASK: u64 = 0x38;

const BUSY: u32 = 1 << 3;
const RECEIVE_EMPTY: u32 = 1 << 4;
const TRANSMIT_FULL: u32 = 1 << 5;
const BAUD: u32 = 115_200;

static UART: Once<Registers> = Once::new();
static EARLY: Once<Registers> = Once::new();

/// Output goes there, as firmware has set it up, until [`set_up`].
pub fn use_early(uart: Registers) {
    EARLY.call_once(|| uart);
}

/// Sets 115200 baud, 8 bits, no parity, with FIFOs. `clock` is in hertz.
pub fn set_up(uart: Registers, clock: u32) {
    while uart.read::<u32>(FLAGS) & BUSY != 0 {
        super::processor::relax();
    }
    uart.write(CONTROL, 0u32);
    uart.write(INTERRUPT_MASK, 0u32);
    let sixty_fourths = (clock * 4 + BAUD / 2) / BAUD;
    uart.write(DIVISOR, sixty_fourths >> 6);
    uart.write(DIVISOR_FRACTION, sixty_fourths & 0x3f);
    uart.write(LINE_CONTROL, 0x70u32);
    uart.write(CONTROL, 0x301u32);
    UART.call_once(|| uart);
}

/// Returns whether there was room for the byte. With no UART, output is dropped.
#[inline]
pub fn try_write(byte: u8) -> bool {
    UART.get().or(EARLY.get()).is_none_or(|uart| {
        let room = uart.read::<u32>(FLAGS) & TRANSMIT_FULL == 0;
        if room {
            uart.write(DATA, u32::from(byte));
        }
        room
    })
}

#[inline]
pub fn try_read() -> Option<u8> {
    UART.get()
        .filter(|uart| uart.read::<u32>(FLAGS) & RECEIVE_EMPTY == 0)
        .map(|uart| uart.read::<u32>(DATA) as u8)
}

/// Asks for one [`Interrupt::Console`](crate::Interrupt::Console) when there is input.
pub fn watch_input() {
    // The FIFO's level, and the time-out for what stays below it.
    UART.get().inspect(|uart| uart.write(INTERRUPT_MASK, 0x50u32));
}

pub fn ignore_input() {
    UART.get().inspect(|uart| uart.write(INTERRUPT_MASK, 0u32));
}

/// Waits until everything written has left.
pub fn drain() {
    while UART.get().is_some_and(|uart| uart.read::<u32>(FLAGS) & BUSY != 0) {
        super::processor::relax();
    }
}
