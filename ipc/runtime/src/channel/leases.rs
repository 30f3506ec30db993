//! Leases on a channel. The client copies each into a buffer in the shared memory, or what the server has
//! written out of one.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::Errno;
use tessera_abi::call::{Header, MAX_LEASES, Reply, WORDS};
use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::lease::{Descriptor, Origin};

use super::client::{Client, Miss};
use super::log;
use super::region::BUFFER_PAGES;
use super::reply::Pending;
use crate::sync::Mutex;
use crate::{Faults, Lease, LeaseMut};

const PAGE: u64 = PAGE_SIZE as u64;
const BUFFER_ALIGN: u64 = 64;

/// A bit for each page of the buffers that is in use.
#[derive(Default)]
pub struct FreePages(Mutex<u128>);

impl FreePages {
    fn mask(pages: &Range<usize>) -> u128 {
        const { assert!(BUFFER_PAGES < u128::BITS as usize) };
        ((1 << pages.len()) - 1) << pages.start
    }

    fn take(&self, count: usize) -> Option<Range<usize>> {
        let (mut used, mut pages) = (self.0.lock(), 0..count);
        while pages.end <= BUFFER_PAGES {
            let Some(last_used) = (*used & Self::mask(&pages)).checked_ilog2() else {
                *used |= Self::mask(&pages);
                return Some(pages);
            };
            pages = last_used as usize + 1..last_used as usize + 1 + count;
        }
        None
    }

    fn give_back(&self, pages: &Range<usize>) {
        *self.0.lock() &= !Self::mask(pages);
    }
}

/// A lease, and the offset of its buffer among a call's.
type Placed = (Descriptor, u64);

impl Client {
    /// # Safety
    /// Memory that `words` name must be valid for what the call may do to it.
    #[inline(never)]
    pub(crate) unsafe fn call_with_leases(&self, header: Header, words: &[u64; WORDS]) -> Reply {
        let (mut room, mut len) = ([(Descriptor { start: 0, meta: 0 }, 0); MAX_LEASES], 0);
        let leases = &mut room[..header.leases().min(MAX_LEASES)];
        for (place, &[start, meta]) in leases.iter_mut().zip(words.as_chunks().0) {
            *place = (Descriptor { start, meta }, len);
            len += place.0.size().next_multiple_of(BUFFER_ALIGN);
        }
        let targets = || leases.iter().filter(|(lease, _)| lease.writable());
        // A page of an application's might be missing when it is too late to say so.
        let may_fault =
            targets().any(|it| matches!(it.0.origin(), Origin::Application | Origin::Received(_)));
        let count = len.div_ceil(PAGE) as usize + usize::from(targets().next().is_some());
        let pages = (!may_fault).then(|| self.pages.take(count)).flatten();
        let outcome = pages.ok_or(Miss::Undelivered).and_then(|pages| {
            let pending = self.claim().ok_or(Miss::Undelivered);
            let outcome = pending.and_then(|it| exchange(it, header, *words, leases, &pages));
            self.pages.give_back(&pages);
            outcome
        });
        match outcome {
            Ok(reply) | Err(Miss::Failed(reply)) => reply,
            // SAFETY: the caller's promise.
            Err(Miss::Undelivered) => unsafe { self.by_rpc(header, words) },
        }
    }
}

/// The last of `pages` is the log's, if the call needs one.
fn exchange(
    pending: Pending,
    header: Header,
    mut words: [u64; WORDS],
    leases: &[Placed],
    pages: &Range<usize>,
) -> Result<Reply, Miss> {
    let (region, entry, first) =
        (pending.client.region, pending.entry(), pages.start as u64 * PAGE);
    for (&(lease, at), word) in leases.iter().zip(words.iter_mut().step_by(2)) {
        *word = first + at;
        let mut buffer = LeaseMut::at(Origin::Own, region.buffers() + *word, lease.size() as usize);
        if !lease.writable() && buffer.copy_from(Lease::of(lease), Faults::Refuse) != buffer.len() {
            pending.client.unclaim(pending.index, pending.serial);
            return Err(Miss::Undelivered);
        }
    }
    let log_page = pages.end.saturating_sub(1);
    entry.log_page.store(log_page as u32, Relaxed);
    pending.post(header, &words)?;
    let mut reply = pending.wait()?;
    if leases.iter().any(|(lease, _)| lease.writable()) {
        // SAFETY: the page is among the buffers, and the entry is still claimed.
        let mut ranges = unsafe { log::read(region, log_page, entry.log_len.load(Relaxed)) };
        let copy_back = |range: Range<u64>| {
            leases.iter().filter(|(lease, _)| lease.writable()).all(|&(lease, at)| {
                let start = range.start.max(first + at);
                let len = range.end.min(first + at + lease.size()).saturating_sub(start);
                let from = Lease::at(Origin::Own, region.buffers() + start, len as usize);
                let mut into = LeaseMut::of(lease.slice(start - first - at, len));
                len == 0 || into.copy_from(from, Faults::Refuse) == len as usize
            })
        };
        if !ranges.all(copy_back) {
            reply = Reply::failed(Errno::EFAULT.0);
        }
    }
    pending.release();
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_come_in_runs_from_the_first_gap_that_fits() {
        let free = FreePages::default();
        let [first, second] = [2, 3].map(|count| free.take(count).unwrap());
        assert_eq!((&first, &second), (&(0..2), &(2..5)));
        free.give_back(&first);
        assert_eq!([3, 2, 0].map(|count| free.take(count)), [Some(5..8), Some(0..2), Some(0..0)]);
        assert_eq!((free.take(BUFFER_PAGES - 7), free.take(usize::MAX >> 8)), (None, None));
        assert_eq!(free.take(BUFFER_PAGES - 8), Some(8..BUFFER_PAGES));
    }
}
