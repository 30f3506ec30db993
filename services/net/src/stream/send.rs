//! Sending on a connection.

use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{MessageFlags, Parcel};
use tessera_runtime::Errno;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::transfer::{Retries, partial};

use super::{End, Link, NOBODY, Phase, Rules, Tag, Urgent};
use crate::base::{Base, Shut};
use crate::queue::Miss;
use crate::socket::Outgoing;
use crate::unix::check_message;
use crate::wait::Patience;

impl Link {
    /// Makes the last byte in `side`'s queue the urgent one. An earlier one becomes ordinary data,
    /// unless the reader has reached it and would have passed over it.
    #[cold]
    fn mark_urgent(&mut self, side: usize) {
        let half = &mut self.halves[side];
        let spent = self.rules == Rules::Tcp || half.urgent.is_some_and(|urgent| urgent.taken);
        if half.hides_next_byte() && spent {
            let parcel = half.consume(1);
            half.base.discard([parcel].into_iter());
        }
        half.urgent = Some(Urgent { offset: half.inbox.bytes() - 1, taken: false });
    }
}

impl End {
    /// Waits until something can be sent, and returns how much.
    #[inline]
    fn await_room(
        &self,
        link: &mut MutexGuard<'_, Link>,
        patience: &mut Patience<'_>,
        has_moved: bool,
    ) -> Result<usize> {
        let (side, mut waited) = (self.side(), false);
        loop {
            let own = &link.halves[side];
            if own.shut.contains(Shut::WRITE) {
                // A Unix stream leaves its error for the next read, unless it was asleep when that came.
                if link.rules != Rules::UnixBytes || waited {
                    link.take_error(side, has_moved)?;
                }
                return Err(Errno::EPIPE);
            }
            let room = link.capacity(side).saturating_sub(link.halves[side ^ 1].inbox.cost());
            if room != 0 && link.phase == Phase::Open {
                return Ok(room);
            }
            // Memory may have run short since this was last published.
            link.publish(side, PollEvents::empty());
            patience.wait(&self.connection.writable[side], link)?;
            waited = true;
        }
    }

    /// `base` is this end's.
    #[inline]
    pub fn send(&self, base: &Base, message: &Outgoing<'_>) -> Result<usize> {
        let (side, &Outgoing { data, flags, .. }) = (self.side(), message);
        let (mut done, mut retries) = (0, Retries::default());
        let mut patience = Patience::new(&base.options.send_timeout, flags);
        let continued = flags.contains(MessageFlags::CONTINUED);
        let stop = |done, errno| if continued { Ok(done) } else { partial(done, errno) };
        loop {
            let mut link = self.connection.link.lock();
            let rules = link.rules;
            if rules == Rules::UnixPackets {
                check_message(base, message)?;
            } else if data.is_empty() && !link.halves[side].shut.contains(Shut::WRITE) {
                return Ok(0);
            }
            let room = match self.await_room(&mut link, &mut patience, continued || done != 0) {
                Ok(room) => room,
                Err(errno) => return stop(done, errno),
            };
            let other = &mut link.halves[side ^ 1];
            if other.closed {
                // TCP: the data leaves, and a reset comes back.
                drop(link);
                self.change(|link| link.reset(side));
                return Ok(data.len().min(done + room));
            }
            let mut tag = Tag { sender: NOBODY, parcel: Parcel::NONE };
            if rules != Rules::Tcp {
                tag = Tag::new(message, base, &other.base);
                tag.parcel = if done == 0 { tag.parcel } else { Parcel::NONE };
            }
            let miss = if rules == Rules::UnixPackets {
                let miss = other.inbox.push(data, || tag)?;
                done = if miss.is_none() { data.len() } else { 0 };
                miss
            } else {
                let part = data.slice(done, room);
                let copied = match other.inbox.stage(part) {
                    Ok(copied) => copied,
                    Err(errno) => return stop(done, errno),
                };
                let miss = Miss::check(done, copied, part.len());
                if copied != 0 {
                    let joins = |last: &Tag, new: &Tag| last == new && new.parcel == Parcel::NONE;
                    other.inbox.commit(copied, tag, joins);
                    done += copied;
                }
                if flags.contains(MessageFlags::OOB) && done == data.len() {
                    link.mark_urgent(side ^ 1);
                }
                miss
            };
            link.publish(side ^ 1, PollEvents::READABLE | PollEvents::PRI);
            link.publish(side, PollEvents::empty());
            drop(link);
            self.connection.readable[side ^ 1].notify_all();
            match miss.map(|miss| miss.mend_source(data, &mut retries)) {
                Some(Err(errno)) => return stop(done, errno),
                None if done == data.len() => return Ok(done),
                _ => {}
            }
        }
    }
}
