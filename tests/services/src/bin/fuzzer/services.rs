//! Calls on services' interfaces, in batches that release what they have made.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tessera_interfaces::Result;
use tessera_interfaces::files::{At, ContextId, FileId, Files};
use tessera_runtime::abi::call::{DEFAULT_PRIORITY, Header, Reply, WORDS};
use tessera_runtime::abi::lease::{Descriptor, Origin};
use tessera_runtime::rpc::Passing;
use tessera_runtime::{Instant, Peer, Wait, native, thread, time};

use crate::arguments::{Arguments, Held};
use crate::catalogue::{self, Entry, UNKNOWN};
use crate::dice::{Dice, RARELY};
use crate::rules::Rule;

const CALLS_IN_A_BATCH: usize = 600;
/// The supervisor's, which it removes after each round.
const JAIL: &[u8] = b"/fuzz/1/2/3/4/5/6/jail";

static FILES: Peer<dyn Files> = Peer::new();

/// `process` is the caller's. Some batches run on a thread of the service's own.
pub fn batch(mut dice: Dice, process: u32) -> Result<()> {
    if !dice.one_in(8) {
        Batch { arguments: Arguments::new(dice, process), is_stranger: false }.run();
        return Ok(());
    }
    let finished = Arc::new(AtomicBool::new(false));
    let report = finished.clone();
    thread::spawn(DEFAULT_PRIORITY, move || {
        // Nothing else would end its waits.
        let _ = native::threads::interrupt(thread::current(), true);
        Batch { arguments: Arguments::new(dice, process), is_stranger: true }.run();
        report.store(true, SeqCst);
    })?;
    while !finished.load(SeqCst) {
        thread::sleep_until(Wait::Uninterruptible, Instant(time::now().0 + 20_000_000))?;
    }
    Ok(())
}

struct Batch {
    arguments: Arguments,
    is_stranger: bool,
}

/// A call that is not counted.
fn plain(entry: &Entry, leases: u8, first: u64, second: u64) -> Reply {
    let header = Header::new(entry.slot, entry.number, leases);
    // SAFETY: no caller lends memory for writing.
    unsafe { native::raw(header, [first, second, 0, 0, 0, 0, 0, 0]) }
}

impl Batch {
    fn run(mut self) {
        let entries = catalogue::entries();
        // So that later calls have something to act on.
        let makers = entries.iter().filter(|entry| matches!(entry.rule, Rule::Makes(..)));
        makers.clone().chain(makers).for_each(|entry| self.call(entry));
        for _ in 0..CALLS_IN_A_BATCH {
            let chosen = self.arguments.dice.below(entries.len() as u64);
            self.call(&entries[chosen as usize]);
        }
        for Held { value, release, .. } in self.arguments.held.drain(..).rev() {
            let Some(release) = release else { continue };
            // Closing a socket gives back its parcels, one for each call.
            while plain(release, 0, value, 0).value != 0 && release.interface == "sockets" {}
        }
    }

    fn call(&mut self, entry: &'static Entry) {
        match entry.rule {
            Rule::Lasting if entry.tally.successes() >= 4 => return,
            Rule::ForStrangers if !self.is_stranger => return,
            Rule::ForApplications if self.is_stranger => return,
            _ => {}
        }
        let (mut words, parameters) = (self.arguments.make(entry), entry.method.parameters);
        let dice = &mut self.arguments.dice;
        let lent = parameters.iter().filter(|it| !matches!(it.passing, Passing::Word(_))).count();
        let (mut number, mut leases) = (entry.number, lent as u8);
        if core::ptr::eq(entry.method, &UNKNOWN) {
            number = number.max(dice.next() as u8);
            words = [(); WORDS].map(|()| dice.wild());
        }
        // What a method made would be lost if it could not say so.
        if !matches!(entry.rule, Rule::Allocates(_) | Rule::Pairs) && dice.one_in(RARELY / 2) {
            if dice.one_in(3) {
                leases = dice.below(8) as u8;
            } else if lent != 0 {
                let at = 2 * dice.below(lent as u64) as usize;
                let good = Descriptor { start: words[at], meta: words[at + 1] };
                let bad = self.arguments.spoil(entry, at, good);
                (words[at], words[at + 1]) = (bad.start, bad.meta);
            }
        }
        // SAFETY: the leases are of scratch memory and of rooms that only this call uses.
        let reply = unsafe { entry.tally.call(Header::new(entry.slot, number, leases), words) };
        // Even if the call has failed, since that may have been in copying its answer out.
        if entry.rule == Rule::Ends {
            let _ = native::threads::interrupt(thread::current(), false);
        }
        reply.inspect(|&reply| self.note(entry, &words, reply));
    }

    /// Keeps track of what a call that succeeded has made or released.
    fn note(&mut self, entry: &'static Entry, words: &[u64; WORDS], reply: Reply) {
        let mut keep = |ty, release: &str, value| {
            let release = (!release.is_empty()).then(|| catalogue::sibling(entry, release));
            self.arguments.held.push(Held { ty, value, slot: entry.slot, release });
        };
        match entry.rule {
            Rule::Makes(ty, release) => {
                keep(ty, release, reply.value);
                if entry.method.name == "pipe" {
                    keep(ty, release, reply.extra().into());
                }
                if entry.method.name == "context_clone" && words[0] == 0 {
                    let at = At { context: ContextId(reply.value as u32), directory: FileId::NONE };
                    let jailed = FILES.chdir(at, JAIL).and_then(|()| FILES.chroot(at, b"."));
                    if jailed.is_err() {
                        self.arguments.held.pop();
                        let _ = FILES.context_release(at.context);
                    }
                }
            }
            Rule::Pairs => {
                let room = words[2] as *const [u64; 2];
                // SAFETY: that lease is one of the rooms, and the call is over.
                unsafe { room.read() }.into_iter().for_each(|it| keep("SocketId", "close", it));
            }
            Rule::Allocates(release) => {
                let len = Descriptor { start: words[0], meta: words[1] }.size();
                let frames = Descriptor::new(Origin::Own, words[0], len, false);
                plain(catalogue::sibling(entry, release), 1, frames.start, frames.meta);
            }
            _ if entry.interface == "sockets" && reply.value != 0 => {}
            _ => self.arguments.forget(entry, words[0]),
        }
    }
}
