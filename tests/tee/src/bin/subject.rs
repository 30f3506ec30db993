//! The trusted application of the tests. `subject.h` describes its commands.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::hint::{black_box, spin_loop};

use tessera_runtime::{Peer, time};
use tessera_tee_tests::{BrittleKey, BrittleVault};
use tessera_trusted::{Application, Client, Code, Parameters, Result, storage};

static KEY: Peer<dyn BrittleKey> = Peer::new();
static VAULT: Peer<dyn BrittleVault> = Peer::new();

#[derive(Default)]
struct Subject {
    count: u32,
}

impl Application for Subject {
    type Session = Client;

    fn open(&mut self, client: &Client, _: &mut Parameters<'_>) -> Result<Client> {
        Ok(*client)
    }

    fn invoke(
        &mut self,
        client: &mut Client,
        command: u32,
        given: &mut Parameters<'_>,
    ) -> Result<()> {
        let is_crashed =
            |outcome: tessera_interfaces::Result<()>| outcome.err().map(drop).ok_or(Code::GENERIC);
        match command {
            0 => given.output(1, &given.input(0)?.iter().rev().copied().collect::<Vec<_>>()),
            1 => given.set_value(1, given.value(0)?.0 ^ given.value(0)?.1, client.login),
            2 => given.output(0, &storage::random()?),
            3 => given.output(1, &storage::read(given.input(0)?)?),
            0x7e57_0000 => {
                self.count += 1;
                given.set_value(0, self.count, 0)
            }
            0x7e57_0001 => panic!("told to crash"),
            0x7e57_0002 => loop {
                spin_loop();
            },
            0x7e57_0003 => {
                let (high, low) = given.value(0)?;
                // SAFETY: it is not safe. The test is that the hardware stops it.
                let word = unsafe {
                    ((u64::from(high) << 32 | u64::from(low)) as *const u32).read_volatile()
                };
                given.set_value(0, word, 0)
            }
            0x7e57_0004 => is_crashed(KEY.crash()),
            0x7e57_0005 => is_crashed(VAULT.crash()),
            0x7e57_0006 => loop {
                black_box(alloc::vec![1_u8; 4096]).leak();
            },
            0x7e57_0007 => {
                let end = time::now().0 + u64::from(given.value(0)?.0) * 1_000_000;
                while time::now().0 < end {}
                Ok(())
            }
            _ => Err(Code::NOT_SUPPORTED),
        }
    }
}

tessera_trusted::application!(Subject);
