//! Spelling the probe's commands for raw calls and for the words of tokens.

use anyhow::Result;
use tessera_abi::call::{Header, Op};
use tessera_abi::token::Table;

use crate::test::isolation::guest::Guest;

pub fn invoke(header: Header, words: &[u64]) -> String {
    words.iter().fold(format!("invoke {}", header.0), |line, word| format!("{line} {word}"))
}

impl Guest {
    /// The service at the class under test that has the `memory` and `services` grants.
    pub fn vital(&self) -> String {
        format!("vital-{}", self.class)
    }

    /// The command with which `service` makes a native call.
    pub fn native(&self, service: &str, op: Op, words: &[u64]) -> String {
        self.way_to(service) + &invoke(Header::new(op.slot(), op as u8, 0), words)
    }

    /// Has `service` make a native call that must succeed.
    pub fn call(&mut self, service: &str, op: Op, words: &[u64]) -> Result<u64> {
        self.run(self.native(service, op, words))
    }

    /// Where a record lies for `service`.
    pub fn record(&self, service: &str, table: Table, index: u64) -> Result<u64> {
        Ok(self.area(service)? + table.offset() + index * table.record_size() as u64)
    }

    pub fn peek(&mut self, service: &str, address: u64) -> Result<u32> {
        Ok(self.run(format!("{}device peek {address}", self.way_to(service)))? as u32)
    }

    pub fn poke(&mut self, service: &str, address: u64, value: u32) -> Result<()> {
        self.run(format!("{}device poke {address} {value}", self.way_to(service))).map(drop)
    }

    /// Puts `bytes` in `service`'s scratch memory, and returns their address.
    pub fn place(&mut self, service: &str, bytes: &[u8]) -> Result<u64> {
        let scratch = self.run(format!("{}scratch", self.way_to(service)))?;
        for (piece, address) in bytes.chunks(4).zip((scratch..).step_by(4)) {
            let word = piece.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
            self.poke(service, address, word)?;
        }
        Ok(scratch)
    }
}
