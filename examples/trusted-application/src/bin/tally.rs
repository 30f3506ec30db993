//! A trusted application: a total that it keeps in sealed storage.
#![no_std]
#![no_main]

use tessera_trusted::{Application, Client, Code, Parameters, Result, storage};

/// One value, in and out: the amount, and then the total.
const ADD: u32 = 0;

#[derive(Default)]
struct Tally;

impl Application for Tally {
    type Session = ();

    fn open(&mut self, _: &Client, _: &mut Parameters<'_>) -> Result<()> {
        Ok(())
    }

    fn invoke(&mut self, (): &mut (), command: u32, parameters: &mut Parameters<'_>) -> Result<()> {
        if command != ADD {
            return Err(Code::NOT_SUPPORTED);
        }
        let before = match storage::read(b"total") {
            Err(Code::ITEM_NOT_FOUND) => 0,
            bytes => u32::from_le_bytes(bytes?.try_into().or(Err(Code::CORRUPT_OBJECT))?),
        };
        let total = before.checked_add(parameters.value(0)?.0).ok_or(Code::EXCESS_DATA)?;
        storage::write(b"total", &total.to_le_bytes())?;
        parameters.set_value(0, total, 0)
    }
}

tessera_trusted::application!(Tally);
