//! Memory that a client and a server share. The core maps it and lets both wait on its words, and
//! never looks at what they put there.
//!
//! Closing does not unmap the other end, whose threads would fault. It ends their waits, and that end
//! lets go once they have left.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_abi::call::ChannelId;
use tessera_abi::layout::{CHANNEL_SPAN, CHANNELS_OFFSET, MAX_CHANNELS, PAGE_SIZE};
use tessera_abi::{Access, Error, Wait};
use tessera_hal::pool::Page;
use tessera_hal::{SpinGuard, SpinLock};

use crate::domain::{self, Domain};
use crate::thread::{self, Thread, current};
use crate::wait::{self, Key};
use crate::{Result, lifecycle};

struct Channel {
    generation: u64,
    /// They stay for the same two domains' next channel: a copy of a lease may still be using one.
    pages: Vec<Page>,
}

static CHANNELS: [SpinLock<Channel>; MAX_CHANNELS] =
    [const { SpinLock::new(Channel { generation: 0, pages: Vec::new() }) }; _];
/// A bit for each. It changes under that channel's lock, as do those of domains and threads.
static OPEN: AtomicU32 = AtomicU32::new(0);

fn has(domain: &Domain, index: usize) -> bool {
    domain.channels.load(Relaxed) & 1 << index != 0
}

/// The channel that a domain has at `address`, and the key of that word.
#[inline]
pub fn containing(domain: &Domain, address: u64) -> Option<(usize, Key)> {
    let offset = address.wrapping_sub(domain.base + CHANNELS_OFFSET);
    let index = (offset / CHANNEL_SPAN) as usize;
    (index < MAX_CHANNELS && has(domain, index)).then(|| (index, Key::in_channel(index, offset)))
}

pub fn check_open(index: usize) -> Result<()> {
    if OPEN.load(SeqCst) & 1 << index != 0 { Ok(()) } else { Err(Error::ServerDied) }
}

pub fn create(index: usize, ends: [&Domain; 2], len: u64) -> Result<ChannelId> {
    if !(1..=CHANNEL_SPAN).contains(&len) || !len.is_multiple_of(PAGE_SIZE as u64) {
        return Err(Error::Invalid);
    }
    let mut channel = CHANNELS.get(index).ok_or(Error::Invalid)?.lock();
    // A domain that ends after this finds the channel in `close_all`.
    if !ends.into_iter().all(lifecycle::is_running) {
        return Err(Error::ServerDied);
    }
    if domain::all().any(|domain| has(domain, index)) {
        return Err(Error::Busy);
    }
    let (Channel { generation, pages }, count) = (&mut *channel, len as usize / PAGE_SIZE);
    pages.iter_mut().take(count).for_each(|page| page.bytes().fill(0));
    pages.try_reserve(count.saturating_sub(pages.len())).map_err(|_| Error::NoMemory)?;
    while pages.len() < count {
        pages.push(Page::zeroed().ok_or(Error::NoMemory)?);
    }
    *generation += 1;
    let id = ChannelId::new(index, *generation);
    let mapped = ends.into_iter().try_for_each(|end| {
        end.channels.fetch_or(1 << index, Relaxed);
        let mut places = pages[..count].iter().zip((id.offset()..).step_by(PAGE_SIZE));
        places.try_for_each(|(page, at)| end.map(at, page.frame(), Access::READ | Access::WRITE))
    });
    if mapped.is_none() {
        ends.into_iter().for_each(|end| unmap(index, end));
        return Err(Error::NoMemory);
    }
    OPEN.fetch_or(1 << index, SeqCst);
    Ok(id)
}

fn unmap(index: usize, end: &Domain) {
    let start = ChannelId::new(index, 0).offset();
    end.unmap(start..start + CHANNEL_SPAN);
    end.channels.fetch_and(!(1 << index), Relaxed);
}

fn shut(index: usize) {
    if OPEN.fetch_and(!(1 << index), SeqCst) & 1 << index != 0 {
        let workers = thread::all().filter(|thread| thread.channel.load(Relaxed) == 1 << index);
        workers.for_each(|worker| worker.interrupt(Wait::Killable));
        wait::wake_object(Key::in_channel(index, 0).object);
    }
}

/// Locks a channel that `end` has mapped.
fn lock(id: ChannelId, end: &Domain) -> Result<SpinGuard<'static, Channel>> {
    let channel = CHANNELS.get(id.index()).ok_or(Error::Invalid)?.lock();
    let is_its = id == ChannelId::new(id.index(), channel.generation) && has(end, id.index());
    is_its.then_some(channel).ok_or(Error::Invalid)
}

pub fn close(id: ChannelId, end: &Domain, leaves: bool) -> Result<()> {
    let _channel = lock(id, end)?;
    shut(id.index());
    if leaves {
        unmap(id.index(), end);
    }
    Ok(())
}

/// For a domain that has ended.
pub fn close_all(end: &Domain) {
    for (index, channel) in CHANNELS.iter().enumerate() {
        let _channel = channel.lock();
        if has(end, index) {
            shut(index);
            unmap(index, end);
        }
    }
}

pub fn join(id: ChannelId, end: &Domain) -> Result<()> {
    let (_channel, me) = (lock(id, end)?, current());
    if !me.belongs_to(end) || me.channel.load(Relaxed) != 0 {
        return Err(Error::Denied);
    }
    check_open(id.index()).map(|()| me.channel.store(1 << id.index(), Relaxed))
}

/// For a thread that has ended, whose next body must not be killed in its place.
pub fn leave(thread: &Thread) {
    if let Some(channel) = CHANNELS.get(thread.channel.load(Relaxed).trailing_zeros() as usize) {
        let _channel = channel.lock();
        thread.channel.store(0, Relaxed);
    }
}
