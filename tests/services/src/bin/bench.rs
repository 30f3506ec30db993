//! Repeats a native operation for `cargo xtask bench`. A command is `COUNT OPERATION`.
#![no_std]
#![no_main]

use core::hint::black_box;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_interfaces::ping::{self, Ping};
use tessera_runtime::abi::call::Slot;
use tessera_runtime::abi::token::{Record, Table, ThreadRecord, ThreadUpdate};
use tessera_runtime::native::{capability, threads};
use tessera_runtime::{Errno, Peer, Service, ThreadId, info, thread, token};
use tessera_test_services::control::{Commands, Controlled, Words, number};
use zerocopy::FromBytes;

struct Bench;

impl Service for Bench {
    const NAME: &'static str = "bench";

    fn new() -> Self {
        Self
    }
}

impl Commands for Bench {
    fn node(&self) -> (&'static str, u32) {
        if info().gate == 0 { ("bench-ic2", 2) } else { ("bench-ic1", 1) }
    }

    fn run(&self, words: &mut Words) -> Result<u64> {
        let (count, me) = (number(words)?, thread::current());
        match (words.next().unwrap_or_default(), words.next()) {
            ("nothing", None) => repeat(count, |_| {
                black_box(());
                Ok(())
            }),
            ("ping", Some(server)) => ping::relay(server.as_bytes(), count),
            ("shim-ping", Some(server)) => {
                let shim = Peer::<dyn Ping>::all().into_iter().find(|(name, _)| *name == "shim");
                shim.ok_or(Errno::EPERM)?.1.relay(server.as_bytes(), count)
            }
            ("token-read", None) => repeat(count, |_| priority(me).map(|it| _ = black_box(it))),
            ("token-write", None) => repeat(count, |_| rewrite_persona(me)),
            ("token-update", None) => {
                // Each update is a real change, and the last one restores the priority.
                let usual = priority(me)?;
                repeat(count, |round| set_priority(me, usual + (count - 1 - round) % 2))
            }
            ("inspect", None) => repeat(count, |_| capability::inspect(Slot::SELF).map(drop)),
            _ => Err(Errno::EINVAL),
        }?;
        Ok(count.into())
    }
}

#[inline(never)]
fn repeat(count: u32, operation: impl FnMut(u32) -> Result<()>) -> Result<()> {
    (0..count).try_for_each(operation)
}

fn priority(thread: ThreadId) -> Result<u32> {
    Ok(token::record::<ThreadRecord>(thread.0).ok_or(Errno::EPERM)?.priority.load(Relaxed))
}

fn set_priority(thread: ThreadId, value: u32) -> Result<()> {
    threads::update(&[ThreadUpdate { thread, field: ThreadUpdate::PRIORITY, value }])
}

#[derive(FromBytes)]
struct PersonaWord(AtomicU64);

impl Record for PersonaWord {
    const TABLE: Table = Table::Persona;
}

/// The record is in use, so the word gets the value that it had.
fn rewrite_persona(thread: ThreadId) -> Result<()> {
    let PersonaWord(word) = token::record(thread.0).ok_or(Errno::EPERM)?;
    word.store(word.load(Relaxed), Relaxed);
    Ok(())
}

struct Echo;

impl Service for Echo {
    const NAME: &'static str = "echo";

    fn new() -> Self {
        Self
    }
}

impl Ping for Echo {
    fn ping(&self) -> Result<()> {
        Ok(())
    }

    fn relay(&self, server: &[u8], count: u32) -> Result<()> {
        ping::relay(server, count)
    }
}

tessera_runtime::image! {
    ECHO: Echo => [Ping];
    BENCH: Controlled<Bench> => [Device];
}
