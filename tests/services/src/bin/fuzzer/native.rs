//! Native calls. Their words name what is the fuzzer's own, or nothing: the holder of a grant is
//! trusted with the threads, frames and domains of others.

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::abi::call::{Header, MAP_BATCH, Op, SERVICE_PRIORITY, Slot, WORDS};
use tessera_runtime::abi::layout::{AREA_SIZE, CHUNK_SIZE, FRAMES_PER_CHUNK, USER_END};
use tessera_runtime::abi::lease::{Descriptor, Origin};
use tessera_runtime::abi::token::ThreadUpdate;
use tessera_runtime::sync::Once;
use tessera_runtime::{Errno, Instant, ThreadId, Wait, info, native, thread};

use crate::dice::{Dice, PAGE, RARELY};
use crate::tally::Tally;

const CALLS_IN_A_BATCH: usize = 4000;
/// An I/O port that does nothing.
const IDLE_PORT: u64 = 0x80;
/// An ISA interrupt that no device has.
const IDLE_LINE: u64 = 6;

/// The last that has been created, and how often a stack has been asked for.
static CHANNEL: AtomicU64 = AtomicU64::new(0);
static STACKS: AtomicU64 = AtomicU64::new(0);

struct Shared {
    /// By method. The last is for numbers that are no method's.
    tallies: Vec<&'static Tally>,
    /// Threads that only sleep, for the calls that act on one.
    sleepers: Vec<ThreadId>,
}

fn shared() -> &'static Shared {
    static SHARED: Once<Shared> = Once::new();
    SHARED.get_or_init(|| {
        let names = (0..=u8::MAX).map_while(Op::from_method).map(|op| format!("{op:?}"));
        let sleep = || loop {
            let _ = thread::await_notification(Wait::Uninterruptible, Instant(u64::MAX));
        };
        Shared {
            tallies: names.chain(["unknown".into()]).map(Tally::new).collect(),
            sleepers: (0..2).flat_map(|_| thread::spawn(SERVICE_PRIORITY, sleep)).collect(),
        }
    })
}

/// A call that sets a batch up or clears it away, and is not counted.
fn plain(op: Op, arguments: &[u64]) -> Result<u64> {
    // SAFETY: the only memory that callers name is scratch memory.
    let reply = unsafe { native::raw(Header::new(op.slot(), op as u8, 0), padded(arguments)) };
    if reply.status() == 0 { Ok(reply.value) } else { Err(Errno::from_status(reply.status())) }
}

fn padded(arguments: &[u64]) -> [u64; WORDS] {
    core::array::from_fn(|i| arguments.get(i).copied().unwrap_or(0))
}

struct Batch {
    dice: Dice,
    /// The first frame of its chunk.
    chunk: u64,
    spaces: Vec<u64>,
    /// Arrays that calls read. They are not in scratch memory, where other calls could change them.
    frames: [u32; MAP_BATCH],
    updates: [ThreadUpdate; 2],
}

pub fn batch(dice: Dice) -> Result<()> {
    let (chunk, updates) = (plain(Op::ChunkTake, &[])?, zerocopy::FromZeros::new_zeroed());
    let mut batch = Batch { dice, chunk, spaces: Vec::new(), frames: [0; _], updates };
    batch.frames = core::array::from_fn(|i| chunk as u32 + i as u32);
    batch.spaces.extend((0..2).flat_map(|_| plain(Op::SpaceCreate, &[])));
    (0..CALLS_IN_A_BATCH).for_each(|_| batch.call());
    for space in core::mem::take(&mut batch.spaces) {
        let mut from = 0;
        while from < USER_END {
            let unmapped = plain(Op::Unmap, &[space, from, USER_END, batch.dice.scratch(), 512]);
            from = unmapped.expect("a space of the fuzzer's can be emptied");
        }
        plain(Op::SpaceDestroy, &[space]).expect("an empty space can be destroyed");
    }
    plain(Op::ChunkReturn, &[chunk]).expect("a chunk that is mapped nowhere can be returned");
    Ok(())
}

impl Batch {
    fn call(&mut self) {
        let tallies = &shared().tallies;
        let method = self.dice.below(tallies.len() as u64) as u8;
        let op = Op::from_method(method);
        // These cost as much as hundreds of others.
        let costly = matches!(
            op,
            Some(
                Op::Spawn
                    | Op::RegainDma
                    | Op::Yield
                    | Op::Revoke
                    | Op::Grant
                    | Op::Trim
                    | Op::CreateChannel
            )
        );
        if costly && !self.dice.one_in(16) || op == Some(Op::AwaitWork) && !self.dice.one_in(256) {
            return;
        }
        let described = op.and_then(|op| Some((op.slot(), self.words(op)?)));
        let (slot, words) = described.filter(|_| !self.dice.one_in(RARELY)).unwrap_or_else(|| {
            let slot = self.dice.pick(&[16, 256]);
            let slot = Some(Slot(self.dice.below(slot) as u8)).filter(|slot| {
                let slot = Slot(slot.0 % Slot::COUNT as u8);
                op.is_none_or(|op| op.slot() != slot) && slot != Slot::FIRST_ROUTE
            });
            (slot.unwrap_or(Slot::NONE), [(); WORDS].map(|()| self.dice.wild()))
        });
        let number = if op.is_some() { method } else { method.max(self.dice.next() as u8) };
        let noise = if self.dice.one_in(RARELY) { self.dice.next() << 16 } else { 0 };
        let header = Header(Header::new(slot, number, 0).0 | noise);
        // SAFETY: all that the words let a call write is scratch memory and the batch's own frames.
        let reply = unsafe { tallies[usize::from(method)].call(header, words) };
        match (op, reply) {
            (Some(Op::ChunkTake | Op::ChunkBorrow), Some(taken)) => {
                plain(Op::ChunkReturn, &[taken.value]).expect("a new chunk can be returned");
            }
            (Some(Op::SpaceCreate), Some(made)) if self.spaces.len() < 3 => {
                self.spaces.push(made.value)
            }
            (Some(Op::SpaceCreate), Some(made)) => _ = plain(Op::SpaceDestroy, &[made.value]),
            (Some(Op::CreateChannel), Some(made)) => CHANNEL.store(made.value, Relaxed),
            (Some(Op::SpaceDestroy), Some(_)) => self.spaces.retain(|&space| space != words[0]),
            _ => {}
        }
    }

    /// None for a call that is made only on capabilities that lack it.
    fn words(&mut self, op: Op) -> Option<[u64; WORDS]> {
        let (own, domain) = (u64::from(info().id), self.dice.up_to(info().domains.into()));
        let (own, space, thread) = (self.or_dead(own), self.space(), self.thread());
        let (pointer, start) = (self.dice.pointer(), self.dice.page());
        let end = start.wrapping_add(self.dice.up_to(24).wrapping_mul(PAGE));
        let d = &mut self.dice;
        Some(match op {
            Op::Copy => {
                let (to, from) = (self.lease(true), self.lease(false));
                padded(&[to.start, to.meta, from.start, from.meta, self.dice.up_to(2)])
            }
            Op::Wait => padded(&[pointer, d.up_to(1), d.deadline(), d.up_to(2)]),
            Op::LockWait => padded(&[pointer, d.up_to(1), thread, d.deadline(), d.up_to(2)]),
            Op::Wake | Op::LockWake => padded(&[pointer, d.up_to(2)]),
            Op::Notify | Op::Recall => padded(&[d.up_to(64)]),
            Op::AwaitNotification => padded(&[d.deadline(), d.up_to(2)]),
            Op::AwaitInterrupts => padded(&[d.wild(), d.deadline()]),
            Op::Grow => padded(&[if d.one_in(2) { 0 } else { d.wild() | AREA_SIZE }]),
            // The runtime has no body for such a thread, so it ends at once.
            Op::Spawn => padded(&[d.dead(), 8 + d.below(140)]),
            Op::Log if d.one_in(2000) => padded(&[d.scratch(), d.up_to(20)]),
            Op::Log => padded(&[d.pick(&[0, 1 << 47, u64::MAX]), d.wild() | 1]),
            Op::Inspect | Op::Revoke => padded(&[d.up_to(17)]),
            Op::Grant => padded(&[d.up_to(17), d.up_to(3), 15 + d.below(3)]),
            Op::PortRead | Op::PortWrite => {
                padded(&[self.or_dead(IDLE_PORT), self.dice.up_to(255)])
            }
            Op::GivePorts => padded(&[own, d.usually(IDLE_PORT), d.usually(IDLE_PORT + 1)]),
            // It runs already, and its end would be a panic.
            Op::Start | Op::Kill => padded(&[own]),
            Op::Watch => padded(&[own, d.pick(&[0, u64::MAX >> 12, u64::MAX])]),
            Op::LastEnd => padded(&[domain]),
            Op::ExtendBudgets => {
                let index = d.below(64);
                padded(&[self.or_dead(index)])
            }
            Op::Status | Op::DomainName => padded(&[domain, pointer]),
            Op::Interrupt => {
                let sleeper = d.pick(&shared().sleepers).0.into();
                padded(&[self.or_dead(sleeper), self.dice.up_to(1)])
            }
            Op::UpdateThreads => self.updates(thread),
            Op::ChunkReturn => {
                let inside = self.chunk + 1 + d.below(FRAMES_PER_CHUNK as u64 - 1);
                padded(&[self.or_dead(inside)])
            }
            Op::FramesLend | Op::FramesZero => {
                let (address, count) = self.frames();
                padded(&[address, count, self.dice.pick(&[0, 0, 3, 16, 200])])
            }
            Op::SpaceDestroy | Op::SpaceTables | Op::Query => padded(&[space, start]),
            Op::Map => {
                let (address, count) = self.frames();
                padded(&[space, start, address, count, self.dice.up_to(7), self.dice.up_to(1)])
            }
            Op::Unmap | Op::UnmapWritable | Op::Survey | Op::Share => {
                let (capacity, protect) = (d.up_to(32), d.up_to(1));
                padded(&[space, start, end, pointer, capacity, self.space(), protect])
            }
            Op::Protect => padded(&[space, start, end, d.up_to(7)]),
            Op::Move => padded(&[space, start, end, d.page()]),
            Op::Describe => padded(&[pointer, d.up_to(256)]),
            Op::MapRegisters => padded(&[own, start, end, d.page(), d.page(), d.up_to(1)]),
            Op::CreateDma => {
                let len = d.pick(&[0, PAGE, CHUNK_SIZE as u64, AREA_SIZE, u64::MAX << 21]);
                padded(&[own, len, d.wild(), d.up_to(1)])
            }
            Op::ReleaseDma | Op::RegainDma => padded(&[own, d.up_to(8)]),
            // Lines and requesters that no device has.
            Op::BindLine => {
                let line = if d.one_in(2) { IDLE_LINE } else { d.wild() | 0x80 };
                padded(&[own, d.up_to(64), line, d.up_to(1)])
            }
            Op::BindMessages => padded(&[own, d.up_to(64), d.up_to(2), d.wild() | 0xf8]),
            // Its one route has a channel, which a batch may hold for a while.
            Op::CreateChannel => padded(&[15 + d.below(3), d.up_to(8).wrapping_mul(PAGE)]),
            Op::CloseChannel | Op::JoinChannel => {
                let (channel, leaves) = (CHANNEL.load(Relaxed), d.up_to(3));
                padded(&[self.or_dead(channel), leaves])
            }
            Op::BindCore | Op::CountLocks | Op::LockUse => padded(&[d.up_to(4), pointer]),
            Op::NoteLock => padded(&[d.wild(), pointer, d.up_to(300), d.wild()]),
            // It cannot be undone.
            Op::GrowStack if STACKS.fetch_add(1, Relaxed) < 4 => padded(&[]),
            Op::AwaitWork => padded(&[]),
            Op::UnbindLines => padded(&[own, d.wild()]),
            Op::Yield | Op::Cpu | Op::Caller | Op::RaiseInterrupts | Op::SetEpoch => {
                padded(&[d.wild()])
            }
            Op::ChunkTake | Op::ChunkBorrow | Op::ChunksFree | Op::ChunksToBorrow => padded(&[]),
            Op::SpaceCreate
            | Op::Doorbell
            | Op::Trim
            | Op::PoolUsage
            | Op::HeapUsage
            | Op::Progress => padded(&[]),
            _ => return None,
        })
    }

    fn or_dead(&mut self, value: u64) -> u64 {
        if self.dice.one_in(RARELY) { self.dice.dead() } else { value }
    }

    fn space(&mut self) -> u64 {
        let space =
            if self.spaces.is_empty() { self.dice.dead() } else { self.dice.pick(&self.spaces) };
        self.or_dead(space)
    }

    fn thread(&mut self) -> u64 {
        let sleeper = self.dice.pick(&shared().sleepers);
        let thread = if self.dice.one_in(16) { thread::current() } else { sleeper };
        self.or_dead(thread.0.into())
    }

    /// The address and the length of an array of them.
    fn frames(&mut self) -> (u64, u64) {
        let frame = self.chunk + self.dice.below(FRAMES_PER_CHUNK as u64);
        self.frames[self.dice.below(2) as usize] = self.or_dead(frame) as u32;
        let address = if self.dice.one_in(RARELY) { 1 << 47 } else { self.frames.as_ptr() as u64 };
        let most = self.dice.pick(&[2, 2, 2, 8]);
        (address, self.dice.up_to(most))
    }

    fn updates(&mut self, thread: u64) -> [u64; WORDS] {
        for update in &mut self.updates {
            update.thread = ThreadId(thread as u32);
            update.field = self.dice.up_to(4) as _;
            // As a priority, it is above the idle threads' and below the supervisor's.
            let value =
                if self.dice.one_in(RARELY) { self.dice.dead() } else { 8 + self.dice.below(8) };
            update.value = value as u32;
        }
        let count = self.dice.below(3);
        padded(&[self.updates.as_ptr() as u64, self.or_dead(count)])
    }

    fn lease(&mut self, writable: bool) -> Descriptor {
        let most = self.dice.pick(&[16, 300, 2 * PAGE]);
        let (len, offset) = (self.dice.below(most), self.dice.below(2 * PAGE));
        let list = self.frames.as_ptr() as u64 % AREA_SIZE / 4 * PAGE;
        match self.dice.below(8) {
            0 | 1 => self.dice.bad_lease(len, writable),
            2 => Descriptor::new(Origin::Frames, self.chunk * PAGE + offset, len, writable),
            3 => Descriptor::new(Origin::FrameList, list + offset, len, writable),
            _ => Descriptor::new(Origin::Own, self.dice.scratch() + offset, len, writable),
        }
    }
}
