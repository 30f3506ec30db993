//! The end of a channel that makes calls. One that the channel cannot carry now goes by RPC, so no
//! caller ever waits for room.

use alloc::boxed::Box;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use tessera_abi::Instant;
use tessera_abi::call::{ChannelId, Header, Op, Reply, Slot, WORDS};
use tessera_abi::layout::{CHANNEL_SPAN, MAX_CHANNELS};

use super::balance::Lender;
use super::leases::FreePages;
use super::region::{BUFFERS_OFFSET, ENTRIES, Entry, FIRST_WORDS, MORE_WORDS, Region, Requests};
use super::reply::Pending;
use crate::native::simple;
use crate::sync::{Mutex, Once};
use crate::{arch, info, time};

/// How often a caller polls before it looks at the clock.
const FIRST_POLLS: u32 = 16;
/// After a failure, the nanoseconds until the next try to create the channel.
const RETRY_TIME: u64 = 1_000_000;

static CLIENTS: [Once<Box<Client>>; MAX_CHANNELS] = [const { Once::new() }; _];

/// What the client keeps of an entry.
#[repr(C, align(64))]
struct Claim {
    /// That of its next use, less one; or that itself while it is claimed.
    serial: AtomicU32,
    /// Only whoever has claimed it uses these.
    entry: &'static Entry,
    queue: Cell<&'static Requests>,
}

// SAFETY: `serial` gives `queue` to one thread at a time.
unsafe impl Sync for Claim {}

/// A route with a channel. It implements every interface.
///
/// A thread touches the shared memory only while it has claimed an entry. Without a channel, all of them
/// count as claimed.
#[repr(C)]
pub struct Client {
    claims: [Claim; ENTRIES],
    pub(super) region: &'static Region,
    pub(super) slot: Slot,
    index: usize,
    len: u64,
    /// The [`ChannelId`] that is mapped, or 0.
    id: AtomicU64,
    state: Mutex<State>,
    pub(super) pages: FreePages,
    pub(crate) lender: Lender,
}

struct State {
    /// A bit for each entry that is claimed by no thread, because its channel has closed.
    retired: u64,
    has_hung_up: bool,
    next_try: Instant,
}

/// Why a call has no reply.
pub(super) enum Miss {
    /// The server has not seen it.
    Undelivered,
    Failed(Reply),
}

impl Client {
    /// The one for the route in `slot`, whose channel has this index.
    pub(crate) fn of(slot: Slot, index: usize, has_leases: bool) -> &'static Self {
        CLIENTS[index % MAX_CHANNELS].get_or_init(|| {
            // SAFETY: as the type's comment says.
            let region = unsafe { Region::of(ChannelId::new(index, 0)) };
            let queue = region.ring.first_queue();
            let claim = |entry| Claim { serial: AtomicU32::new(1), entry, queue: Cell::new(queue) };
            Box::new(Self {
                claims: region.entries.each_ref().map(claim),
                region,
                slot,
                index: index % MAX_CHANNELS,
                len: if has_leases { CHANNEL_SPAN } else { BUFFERS_OFFSET as u64 },
                id: AtomicU64::new(0),
                state: Mutex::new(State {
                    retired: u64::MAX,
                    has_hung_up: false,
                    next_try: Instant(0),
                }),
                pages: FreePages::default(),
                lender: Lender::default(),
            })
        })
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        CLIENTS.iter().filter_map(|client| client.get().map(Box::as_ref))
    }

    /// Of its channel, in the system.
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// Returns the serial.
    #[inline(always)]
    fn try_claim(&self, index: usize) -> Option<u32> {
        let before = self.claims[index % ENTRIES].serial.fetch_or(1, Acquire);
        (before & 1 == 0).then_some(before | 1)
    }

    /// Claims any entry, after creating the channel if need be.
    pub(super) fn claim(&self) -> Option<Pending<'_>> {
        let first = arch::stack_number();
        let find = || {
            let mut indices = (first..first + ENTRIES).map(|index| index % ENTRIES);
            indices.find_map(|index| {
                (self.claims[index].serial.load(Relaxed) & 1 == 0).then_some(())?;
                Some(Pending { client: self, index, serial: self.try_claim(index)? })
            })
        };
        find().or_else(|| self.create().then(find)?)
    }

    #[inline(always)]
    pub(super) fn release(&self, index: usize, serial: u32) {
        self.claims[index % ENTRIES].serial.store(serial.wrapping_add(1), Release);
    }

    /// For an entry that has not been posted.
    pub(super) fn unclaim(&self, index: usize, serial: u32) {
        self.claims[index % ENTRIES].serial.store(serial - 1, Release);
    }

    /// Whether it may be this end that has closed the channel.
    pub(super) fn has_hung_up(&self) -> bool {
        self.state.lock().has_hung_up
    }

    /// The caller has claimed this entry, and found the channel closed or damaged.
    #[cold]
    pub(super) fn retire(&self, index: usize) {
        let mut state = self.state.lock();
        // A wait that is over at once tells whether it is still open.
        let probe = [self.region.bell.rings.as_ptr() as u64, u64::MAX, 0, 0];
        state.has_hung_up |= simple(Op::Wait, probe).is_ok();
        let _ = simple(Op::CloseChannel, [self.id(), 0]);
        state.retired |= 1 << index;
        self.collect(&mut state);
    }

    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        if self.id() != 0 {
            state.has_hung_up = true;
            let _ = simple(Op::CloseChannel, [self.id(), 0]);
            self.collect(&mut state);
        }
    }

    /// Unmaps a closed channel, unless a thread still has an entry. Returns whether there is none now.
    fn collect(&self, state: &mut State) -> bool {
        for index in (0..ENTRIES).filter(|&index| self.try_claim(index).is_some()) {
            state.retired |= 1 << index;
        }
        if state.retired == u64::MAX && self.id() != 0 {
            let _ = simple(Op::CloseChannel, [self.id.swap(0, Relaxed), 1]);
        }
        state.retired == u64::MAX
    }

    #[cold]
    fn create(&self) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        if state.retired == 0 || time::now() < state.next_try || !self.collect(&mut state) {
            return false;
        }
        let Ok(reply) = simple(Op::CreateChannel, [self.slot.0.into(), self.len]) else {
            state.next_try = time::now().after(RETRY_TIME);
            return false;
        };
        self.id.store(reply.value, Relaxed);
        self.region.ring.set_tails(tessera_ring::ends_for(info().cpus as usize));
        (state.retired, state.has_hung_up) = (0, false);
        for (index, claim) in self.claims.iter().enumerate() {
            claim.queue.set(self.region.ring.queue_of(index));
            claim.serial.store(0, Release);
        }
        true
    }

    /// # Safety
    /// Memory that `words` name must be valid for what the call may do to it.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn by_rpc(&self, header: Header, words: &[u64]) -> Reply {
        let words = core::array::from_fn(|i| MaybeUninit::new(words.get(i).copied().unwrap_or(0)));
        let header = Header::new(self.slot, header.method(), header.leases() as u8);
        // SAFETY: the caller's promise.
        unsafe { arch::invoke(header, words) }
    }

    /// Fills in a claimed entry.
    #[inline(always)]
    pub(super) fn write(
        &self,
        index: usize,
        serial: u32,
        header: Header,
        words: &[u64],
    ) -> (&Entry, &Requests) {
        let Claim { entry, queue, .. } = &self.claims[index % ENTRIES];
        let (entry, queue) = (*entry, queue.get());
        let more = if words.len() > FIRST_WORDS { MORE_WORDS } else { 0 };
        entry.request.store(u64::from(serial) << 32 | u64::from(header.0 as u32) | more, Relaxed);
        entry.words.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        (entry, queue)
    }

    /// A call with no leases. Whatever is not the usual case leaves this straight line at once.
    #[inline(always)]
    pub(crate) fn call<const N: usize>(&self, header: Header, words: [u64; N]) -> Reply {
        const { assert!(N <= WORDS) };
        let index = arch::stack_number() % ENTRIES;
        let Some(serial) = self.try_claim(index) else { return self.call_slowly(header, words) };
        let (entry, queue) = self.write(index, serial, header, &words);
        if let Err(ticket) = queue.try_push(index) {
            return self.push_slowly(index, ticket, header, words);
        }
        for _ in 0..FIRST_POLLS {
            arch::relax();
            if entry.tag.load(Acquire) == serial.wrapping_add(1) {
                let reply = Pending::read(entry);
                self.release(index, serial);
                return reply;
            }
            if self.region.bell.is_wanted.load(Relaxed) != 0 || arch::is_user_thread() {
                break;
            }
        }
        self.wait_slowly(index, header, words)
    }

    #[cold]
    #[inline(never)]
    fn call_slowly<const N: usize>(&self, header: Header, words: [u64; N]) -> Reply {
        let outcome = self.claim().ok_or(Miss::Undelivered).and_then(|pending| {
            pending.post(header, &words)?;
            pending.finish()
        });
        self.settle(outcome, header, &words)
    }

    fn claimed(&self, index: usize) -> Pending<'_> {
        Pending { client: self, index, serial: self.claims[index % ENTRIES].serial.load(Relaxed) }
    }

    #[cold]
    #[inline(never)]
    fn push_slowly<const N: usize>(
        &self,
        index: usize,
        ticket: u64,
        header: Header,
        words: [u64; N],
    ) -> Reply {
        if self.claims[index % ENTRIES].queue.get().finish_push(ticket, index).is_ok() {
            return self.wait_slowly(index, header, words);
        }
        self.retire(index);
        self.settle(Err(Miss::Undelivered), header, &words)
    }

    #[inline(never)]
    fn wait_slowly<const N: usize>(&self, index: usize, header: Header, words: [u64; N]) -> Reply {
        self.settle(self.claimed(index).finish(), header, &words)
    }

    fn settle(&self, outcome: Result<Reply, Miss>, header: Header, words: &[u64]) -> Reply {
        match outcome {
            Ok(reply) | Err(Miss::Failed(reply)) => reply,
            // SAFETY: the call has no leases.
            Err(Miss::Undelivered) => unsafe { self.by_rpc(header, words) },
        }
    }
}
