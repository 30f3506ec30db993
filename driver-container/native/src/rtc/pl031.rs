//! Arm's PL031, which counts seconds in 32 bits.

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use time::UtcDateTime;

use super::Chip;
use crate::io::{Mmio, Registers};

const DATA: usize = 0x0;
const LOAD: usize = 0x8;
const CONTROL: usize = 0xc;
const STARTED: u32 = 1;

pub struct Pl031(Registers);

impl Pl031 {
    pub fn new(registers: Registers) -> Option<Self> {
        let registers = registers.window(0, CONTROL + 4, 4)?;
        // Starting one that runs may reset its count.
        if registers.get(CONTROL) & STARTED == 0 {
            registers.set(CONTROL, STARTED);
        }
        Some(Self(registers))
    }
}

impl Chip for Pl031 {
    fn read(&mut self) -> Result<UtcDateTime> {
        UtcDateTime::from_unix_timestamp(self.0.get(DATA).into()).map_err(|_| Errno::EINVAL)
    }

    fn write(&mut self, time: UtcDateTime) -> Result<()> {
        self.0.set(LOAD, time.unix_timestamp().try_into().map_err(|_| Errno::ERANGE)?);
        Ok(())
    }
}
