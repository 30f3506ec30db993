//! Two devices that a kernel has before it loads any module: a UART that only sends, and a clock that only tells.

use tessera_runtime::time;

use crate::bus::Access;
use crate::output::Output;

/// Arm's generic UART, which is never busy.
pub fn uart(output: &Output, access: Access) -> u64 {
    const DATA: u64 = 0;
    const FLAGS: u64 = 0x18;
    const BOTH_ARE_EMPTY: u64 = 0x90;
    if let (DATA, Some(byte)) = (access.offset, access.stored) {
        output.write(&[byte as u8]);
    }
    if access.offset == FLAGS { BOTH_ARE_EMPTY } else { 0 }
}

/// A PL031, with the board's time.
pub fn clock(access: Access) -> u64 {
    const IDENTITY: [u8; 8] = [0x31, 0x10, 0x14, 0, 0x0d, 0xf0, 0x05, 0xb1];
    match access.offset {
        0 => time::wall_clock() / 1_000_000_000,
        offset @ 0xfe0..0x1000 => IDENTITY[(offset as usize - 0xfe0) / 4].into(),
        _ => 0,
    }
}
