//! The controller's registers, from chapter 2 of the SD Host Controller Simplified Specification 3.00.
//! They are grouped in words, since Broadcom's controllers allow no narrower access.

pub const SIZE: usize = 0x100;

pub const SDMA_ADDRESS: usize = 0x00;

/// The size of a block, and in the upper half their number.
pub const BLOCKS: usize = 0x04;
/// SDMA stops at each multiple of this.
pub const SDMA_BOUNDARY: u32 = 512 << 10;
pub const LARGEST_BOUNDARY: u32 = 7 << 12;

pub const ARGUMENT: usize = 0x08;

/// The transfer mode, and in the upper half the command.
pub const COMMAND: usize = 0x0c;
pub const USE_DMA: u32 = 1 << 0;
pub const COUNT_BLOCKS: u32 = 1 << 1;
pub const AUTO_STOP: u32 = 1 << 2;
pub const READING: u32 = 1 << 4;
pub const MANY_BLOCKS: u32 = 1 << 5;
pub const LONG_RESPONSE: u32 = 1 << 16;
pub const SHORT_RESPONSE: u32 = 2 << 16;
pub const BUSY_RESPONSE: u32 = 3 << 16;
pub const CHECK_CRC: u32 = 1 << 19;
pub const CHECK_INDEX: u32 = 1 << 20;
pub const HAS_DATA: u32 = 1 << 21;
pub const ABORT: u32 = 3 << 22;

/// Four words. The last holds the response to an automatic stop.
pub const RESPONSE: usize = 0x10;
pub const DATA: usize = 0x20;

pub const PRESENT: usize = 0x24;
pub const COMMAND_INHIBIT: u32 = 1 << 0;
pub const DATA_INHIBIT: u32 = 1 << 1;
pub const CAN_WRITE: u32 = 1 << 10;
pub const CAN_READ: u32 = 1 << 11;
pub const CARD_INSERTED: u32 = 1 << 16;
pub const DATA_0_HIGH: u32 = 1 << 20;

/// Host control and power control.
pub const CONTROL: usize = 0x28;
pub const FOUR_BITS: u32 = 1 << 1;
pub const HIGH_SPEED: u32 = 1 << 2;
pub const SELECT_ADMA2: u32 = 2 << 3;
pub const POWER_ON: u32 = 1 << 8;
pub const VOLTS_3_3: u32 = 7 << 9;

/// Clock control, timeout control and software reset.
pub const CLOCK: usize = 0x2c;
pub const INTERNAL_CLOCK: u32 = 1 << 0;
pub const CLOCK_STABLE: u32 = 1 << 1;
pub const CARD_CLOCK: u32 = 1 << 2;
pub const LONGEST_TIMEOUT: u32 = 0xe << 16;
pub const RESET_ALL: u32 = 1 << 24;
pub const RESET_COMMAND: u32 = 1 << 25;
pub const RESET_DATA: u32 = 1 << 26;

/// Events, which are cleared by writing them; those that are recorded; and those that interrupt.
pub const STATUS: usize = 0x30;
pub const STATUS_ENABLE: usize = 0x34;
pub const SIGNAL_ENABLE: usize = 0x38;
pub const COMMAND_DONE: u32 = 1 << 0;
pub const TRANSFER_DONE: u32 = 1 << 1;
pub const AT_BOUNDARY: u32 = 1 << 3;
pub const WRITE_READY: u32 = 1 << 4;
pub const READ_READY: u32 = 1 << 5;
pub const COMMAND_TIMEOUT: u32 = 1 << 16;
pub const DATA_TIMEOUT: u32 = 1 << 20;
pub const ERRORS: u32 = 0x3ff << 16;

/// Bits 8 to 15 are the base clock in megahertz.
pub const CAPABILITIES: usize = 0x40;
pub const HAS_ADMA2: u32 = 1 << 19;
pub const HAS_HIGH_SPEED: u32 = 1 << 21;
pub const HAS_SDMA: u32 = 1 << 22;

pub const ADMA_ADDRESS: usize = 0x58;
/// In the low half of a descriptor's first word (1.13.4).
pub const ADMA_VALID: u64 = 1 << 0;
pub const ADMA_END: u64 = 1 << 1;
pub const ADMA_TRANSFER: u64 = 2 << 4;

/// Bits 16 to 23 are the specification's version, where 2 is 3.00.
pub const VERSION: usize = 0xfc;
