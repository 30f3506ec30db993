//! The end of a channel that serves calls: workers of its own, and vTasks that the client lends it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use tessera_abi::call::{
    ChannelId, Header, MAX_LEASES, Message, Op, Reply, SERVICE_PRIORITY, Slot,
};
use tessera_abi::layout::{MAX_CHANNELS, PAGE_SIZE};
use tessera_abi::lease::Descriptor;
use tessera_abi::{Errno, Instant, ThreadId, Wait};
use tessera_ring::{Consumer, Jammed, ends_for};

use super::balance::{Host, WINDOW};
use super::log;
use super::region::{
    BUFFERS_OFFSET, ENTRIES, Entry, FIRST_WORDS, MORE_WORDS, NOTIFY, Region, Requests,
};
use crate::native::{self, simple};
use crate::sync::Mutex;
use crate::thread::{self, Pulse};
use crate::{arch, info, time};

/// How many requests a worker serves before it looks up; and a visitor, or a worker that stands in for one.
const BURST: u32 = 128;
const SHORT_BURST: u32 = 4;
/// How often it polls before it looks at the clock.
const FIRST_POLLS: u32 = 16;
/// Each entry's handler may block.
const MAX_WORKERS: u32 = ENTRIES as u32 + 1;
/// A worker that others could stand in for ends after so many nanoseconds of sleep.
const LINGER: u64 = 1_000_000_000;
/// The bits of a header that count its leases.
const LEASES: u64 = Header::new(Slot(0), 0, 7).0;

type Turns<'a> = Consumer<'a, { 2 * ENTRIES }, 4>;
/// Serves up to so many requests of a queue, with so many polls before each.
type Burst = dyn Fn(&Session, &Requests, u32, u32) -> Result<(), Jammed> + Send + Sync;

static SESSIONS: [Mutex<Option<Arc<Session>>>; MAX_CHANNELS] = [const { Mutex::new(None) }; _];

/// One channel, which stays mapped for as long as a thread has this.
struct Session {
    id: ChannelId,
    region: &'static Region,
    client: u32,
    buffers_len: u64,
    burst: Box<Burst>,
    /// Its own workers, and those of them that sleep or are about to.
    workers: AtomicU32,
    asleep: AtomicU32,
    /// Only one of them polls for long.
    is_polled: AtomicBool,
    consumers: AtomicUsize,
    host: Host,
}

/// The core's upcall: a client has created a channel. `dispatch` is compiled into the workers' loop.
pub fn accept(
    message: &Message,
    dispatch: impl Fn(&Message) -> Reply + Copy + Send + Sync + 'static,
) -> Result<(), Errno> {
    let [id, _, len, client, ..] = message.words;
    let session = Arc::new(Session {
        id: ChannelId(id),
        // SAFETY: a worker first has the core confirm that it is mapped, and only `drop` unmaps it.
        region: unsafe { Region::of(ChannelId(id)) },
        client: client as u32,
        buffers_len: len.saturating_sub(BUFFERS_OFFSET as u64),
        burst: Box::new(move |session, requests, most, polls| {
            session.burst(requests, most, polls, dispatch)
        }),
        workers: AtomicU32::new(0),
        asleep: AtomicU32::new(0),
        is_polled: AtomicBool::new(false),
        consumers: AtomicUsize::new(0),
        host: Host::default(),
    });
    if len < BUFFERS_OFFSET as u64 { Err(Errno::EINVAL) } else { session.add_worker(0) }
}

/// A vTask of the client's has come to work. The words are the channel, and whether it is to stay.
pub fn visit(message: &Message) -> Result<(), Errno> {
    let (id, stays) = (ChannelId(message.words[0]), message.words[1] != 0);
    let session = SESSIONS.get(id.index()).and_then(|session| session.lock().clone());
    let session = session.filter(|it| it.id == id).ok_or(Errno::EAGAIN)?;
    if message.header.is_posted() || native::caller()? != session.client {
        return Err(Errno::EPERM);
    }
    let outcome = session.as_consumer(|turns| match stays {
        true => session.reside(turns),
        false => session.drop_in(turns),
    });
    // The thread's next call here may be one that hangs.
    arch::stack_pulse().store(0, Relaxed);
    outcome.map_err(|Jammed| {
        session.close();
        Errno::EIO
    })
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = simple(Op::CloseChannel, [self.id.0, 1]);
    }
}

impl Session {
    fn close(&self) {
        let _ = simple(Op::CloseChannel, [self.id.0, 0]);
    }

    /// It sleeps until the bell has rung more than `rings` times.
    fn add_worker(self: &Arc<Self>, rings: u32) -> Result<(), Errno> {
        let counts = [&self.workers, &self.asleep];
        counts.iter().for_each(|count| _ = count.fetch_add(1, SeqCst));
        let own = self.clone();
        let spawned = thread::spawn(SERVICE_PRIORITY, move || own.work(rings));
        spawned.map(drop).inspect_err(|_| counts.iter().for_each(|it| _ = it.fetch_sub(1, SeqCst)))
    }

    fn work(self: Arc<Self>, rings: u32) {
        let listed = &SESSIONS[self.id.index() % MAX_CHANNELS];
        if simple(Op::JoinChannel, [self.id.0]).is_ok() {
            listed.lock().get_or_insert_with(|| self.clone());
            if self.sleep_and_serve(rings).is_ok() {
                self.workers.fetch_sub(1, SeqCst);
                return;
            }
            self.close();
        }
        let ended = listed.lock().take_if(|it| Arc::ptr_eq(it, &self));
        drop(ended);
    }

    /// It returns `Ok` once the worker is not needed, and an error once the channel is of no more use.
    fn sleep_and_serve(self: &Arc<Self>, mut rings: u32) -> Result<(), Errno> {
        let bell = &self.region.bell;
        if self.workers.load(SeqCst) == 1 {
            bell.is_wanted.store(1, Relaxed);
        }
        loop {
            let is_spare = self.asleep.load(SeqCst) > 2;
            let deadline = if is_spare { time::now().after(LINGER) } else { Instant::NEVER };
            let words =
                [bell.rings.as_ptr() as u64, rings.into(), deadline.0, Wait::Killable as u64];
            let woken = simple(Op::Wait, words);
            let others_asleep = self.asleep.fetch_sub(1, SeqCst) - 1;
            match woken {
                Err(Errno::ETIMEDOUT) if others_asleep != 0 => return Ok(()),
                Ok(_) | Err(Errno::ETIMEDOUT) => {}
                Err(errno) => return Err(errno),
            }
            let served = self.as_consumer(|turns| self.serve_while_busy(turns));
            rings = served.map_err(|Jammed| Errno::EIO)?;
        }
    }

    /// Returns how often the bell had rung before it last found nothing to do. It then counts as asleep.
    fn serve_while_busy(self: &Arc<Self>, turns: &mut Turns) -> Result<u32, Jammed> {
        let (bell, polls) = (&self.region.bell, if info().cpus > 1 { FIRST_POLLS } else { 0 });
        let mut rings = bell.rings.load(SeqCst);
        while !self.region.ring.is_empty() || self.poll() {
            // If a handler blocks, the bell must still wake someone.
            if self.asleep.load(SeqCst) == 0 && self.workers.load(SeqCst) < MAX_WORKERS {
                let _ = self.add_worker(rings);
            }
            let most = if bell.has_vtasks.load(Relaxed) == 0 { BURST } else { SHORT_BURST };
            turns
                .next_turn()
                .map_or(Ok(()), |requests| (self.burst)(self, requests, most, polls))?;
            rings = bell.rings.load(SeqCst);
            if bell.has_vtasks.load(Relaxed) != 0 {
                bell.has_vtasks.store(0, Relaxed);
                bell.is_wanted.store(1, Relaxed);
                break;
            }
        }
        self.asleep.fetch_add(1, SeqCst);
        Ok(rings)
    }

    /// Returns whether a request has come.
    fn poll(&self) -> bool {
        let (bell, ring) = (&self.region.bell, &self.region.ring);
        if self.is_polled.swap(true, Relaxed) {
            return !ring.is_empty();
        }
        bell.is_wanted.store(0, Relaxed);
        let has_come = super::poll(|| !ring.is_empty());
        bell.is_wanted.store((!has_come).into(), SeqCst);
        self.is_polled.store(false, Relaxed);
        has_come || !ring.is_empty()
    }

    fn as_consumer<R>(&self, work: impl FnOnce(&mut Turns) -> R) -> R {
        let (ring, number) = (&self.region.ring, self.consumers.fetch_add(1, Relaxed));
        ring.set_heads(ends_for(number + 1));
        let outcome = work(&mut ring.consumer(number));
        ring.set_heads(ends_for(self.consumers.fetch_sub(1, Relaxed) - 1));
        outcome
    }

    /// Returns whether there was anything to serve.
    fn visitor_burst(&self, turns: &mut Turns) -> Result<bool, Jammed> {
        let Some(requests) = turns.next_turn() else { return Ok(false) };
        (self.burst)(self, requests, SHORT_BURST, 0).map(|()| true)
    }

    /// Serves what is there, for part of a window at most.
    fn drop_in(&self, turns: &mut Turns) -> Result<(), Jammed> {
        let end = time::now().after(WINDOW / 4);
        while self.visitor_burst(turns)? && time::now() < end {}
        Ok(())
    }

    /// Serves until the server has a core to spare.
    fn reside(&self, turns: &mut Turns) -> Result<(), Jammed> {
        let bell = &self.region.bell;
        self.host.arrive(time::now());
        bell.is_wanted.store(0, Relaxed);
        let mut since = time::now();
        loop {
            if self.visitor_burst(turns).inspect_err(|_| self.host.depart())? {
                since = time::now();
                continue;
            }
            arch::relax();
            Pulse::new().beat();
            let from = core::mem::replace(&mut since, time::now());
            if let Some(residents) = self.host.lets_one_go(from, since) {
                bell.is_wanted.store((residents == 0).into(), Relaxed);
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn burst(
        &self,
        requests: &Requests,
        most: u32,
        polls: u32,
        dispatch: impl Fn(&Message) -> Reply + Copy,
    ) -> Result<(), Jammed> {
        let (mut message, mut pulse, entries) =
            (Message::default(), Pulse::new(), &self.region.entries);
        for _ in 0..most {
            let mut polls = polls;
            let entry = loop {
                match requests.pop()? {
                    Some(index) => break &entries[index % ENTRIES],
                    None if polls == 0 => return Ok(()),
                    None => polls -= 1,
                }
                arch::relax();
            };
            let request = entry.request.load(Relaxed);
            let serial = (request >> 32) as u32;
            entry.tag.store(serial, Relaxed);
            message.header = Header(request | Header::new(Slot::NONE, 0, 0).0);
            for (word, shared) in message.words.iter_mut().zip(&entry.words[..FIRST_WORDS]) {
                *word = shared.load(Relaxed);
            }
            let reply = match request & (LEASES | MORE_WORDS) {
                0 => dispatch(&message),
                _ => self.serve_long(entry, message.header, &dispatch),
            };
            entry.head.store(reply.head, Relaxed);
            entry.value.store(reply.value, Relaxed);
            entry.tag.store(serial.wrapping_add(1), SeqCst);
            if entry.waiter.load(SeqCst) != 0 {
                wake_client(entry);
            }
            pulse.beat();
        }
        Ok(())
    }

    /// A request with more words, or with leases. Those become addresses in the buffers.
    #[inline(never)]
    fn serve_long(
        &self,
        entry: &Entry,
        header: Header,
        dispatch: &dyn Fn(&Message) -> Reply,
    ) -> Reply {
        let mut message =
            Message { words: entry.words.each_ref().map(|it| it.load(Relaxed)), header };
        if header.leases() == 0 {
            return dispatch(&message);
        }
        let is_inside =
            |start: u64, len| start <= self.buffers_len && len <= self.buffers_len - start;
        let log_page = entry.log_page.load(Relaxed) as usize;
        if header.leases() > MAX_LEASES
            || !is_inside((log_page * PAGE_SIZE) as u64, PAGE_SIZE as u64)
        {
            return Reply::failed(Errno::EFAULT.0);
        }
        for [start, meta] in &mut message.words.as_chunks_mut().0[..header.leases()] {
            if !is_inside(*start, *meta & Descriptor::MAX_LEN) {
                return Reply::failed(Errno::EFAULT.0);
            }
            *start += self.region.buffers();
        }
        let mut reply = Reply::failed(Errno::EOVERFLOW.0);
        let overflow = reply;
        // SAFETY: the page has been checked, and the session keeps it mapped.
        let written = unsafe { log::keep(self.region, log_page, || reply = dispatch(&message)) };
        entry.log_len.store(written.unwrap_or(0), Relaxed);
        written.map_or(overflow, |_| reply)
    }
}

#[cold]
#[inline(never)]
fn wake_client(entry: &Entry) {
    match entry.waiter.load(Relaxed) {
        waiter if waiter & NOTIFY != 0 => thread::notify(ThreadId(waiter >> 2)),
        _ => _ = simple(Op::Wake, [entry.tag.as_ptr() as u64, 1]),
    }
}
