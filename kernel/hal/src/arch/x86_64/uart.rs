//! The 16550 at COM1, which is the console.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::port::Port;

/// Its line on the ISA bus.
pub const IRQ: u8 = 4;

const fn register(offset: u16) -> Port {
    // SAFETY: a PC has a UART there, or nothing.
    unsafe { Port::new(0x3f8 + offset) }
}

const DATA: Port = register(0);
const INTERRUPT_ENABLE: Port = register(1);
const FIFO_CONTROL: Port = register(2);
const LINE_CONTROL: Port = register(3);
const MODEM_CONTROL: Port = register(4);
const LINE_STATUS: Port = register(5);

const DATA_READY: u8 = 1;
const FIFO_EMPTY: u8 = 1 << 5;
const IDLE: u8 = 1 << 6;
/// What the status reads as where there is no UART.
const ABSENT: u8 = 0xff;
const FIFO_SIZE: u8 = 16;

/// Bytes that surely fit in the transmit FIFO, which reports only that it is empty.
static ROOM: AtomicU8 = AtomicU8::new(0);

/// Sets 115200 baud, 8 bits, no parity, with FIFOs.
pub fn set_up() {
    drain();
    ignore_input();
    // With this bit, the first two registers are the divisor.
    LINE_CONTROL.write(0x80u8);
    DATA.write(1u8);
    INTERRUPT_ENABLE.write(0u8);
    LINE_CONTROL.write(3u8);
    // Input interrupts at 8 bytes, or after a pause.
    FIFO_CONTROL.write(0x87u8);
    // DTR, RTS, and OUT2, which connects the interrupt line.
    MODEM_CONTROL.write(0xbu8);
}

/// Returns whether there was room for the byte.
#[inline]
pub fn try_write(byte: u8) -> bool {
    let room = match ROOM.load(Relaxed) {
        0 if LINE_STATUS.read::<u8>() & FIFO_EMPTY == 0 => return false,
        0 => FIFO_SIZE,
        room => room,
    };
    ROOM.store(room - 1, Relaxed);
    DATA.write(byte);
    true
}

#[inline]
pub fn try_read() -> Option<u8> {
    let status: u8 = LINE_STATUS.read();
    (status & DATA_READY != 0 && status != ABSENT).then(|| DATA.read())
}

/// Asks for one [`Interrupt::Console`](crate::Interrupt::Console) when there is input.
pub fn watch_input() {
    INTERRUPT_ENABLE.write(1u8);
}

pub fn ignore_input() {
    INTERRUPT_ENABLE.write(0u8);
}

/// Waits until everything written has left.
pub fn drain() {
    while LINE_STATUS.read::<u8>() & IDLE == 0 {
        super::processor::relax();
    }
}
