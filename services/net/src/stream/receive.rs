//! Receiving from a connection.

use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Credentials, MessageFlags, Parcel};
use tessera_runtime::Errno;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::transfer::{Retries, partial};

use super::{End, Half, Link, Rules};
use crate::base::{Base, Shut};
use crate::options::Opt;
use crate::queue::Miss;
use crate::socket::Incoming;
use crate::wait::Patience;

/// Bytes of a stream that one receive may take together.
#[derive(Default)]
struct Span {
    len: usize,
    /// Nothing that follows may join them.
    last: bool,
    /// What a peek would report.
    parcel: Parcel,
}

impl Half {
    /// Up to `most` bytes from `offset`. They end with the first that brought files, before urgent
    /// data and, for a socket that is told of senders, before those of any but `sender`.
    #[inline]
    fn span(&self, mut offset: usize, mut most: usize, sender: &mut Option<Credentials>) -> Span {
        let mut span = Span::default();
        if let Some(urgent) = self.urgent.filter(|urgent| urgent.offset > offset) {
            span.last = urgent.offset - offset <= most;
            most = most.min(urgent.offset - offset);
        }
        for record in self.inbox.records() {
            let len = record.len.saturating_sub(offset);
            offset -= record.len - len;
            if len == 0 {
                continue;
            }
            let other = *sender.get_or_insert(record.tag.sender) != record.tag.sender;
            if other && self.base.options.has(Opt::PassCredentials) {
                return Span { last: true, ..span };
            }
            (span.len, span.parcel) = ((span.len + len).min(most), record.tag.parcel);
            span.last |= span.parcel != Parcel::NONE;
            if span.len == most || span.parcel != Parcel::NONE {
                break;
            }
        }
        span
    }
}

impl End {
    /// After data has left this end's queue.
    #[inline]
    fn make_room(&self, link: MutexGuard<'_, Link>) {
        let side = self.side();
        link.publish(side, PollEvents::empty());
        link.publish(side ^ 1, PollEvents::empty());
        let wake = link.has_room(side ^ 1) || link.halves[side ^ 1].closed;
        drop(link);
        if wake {
            self.connection.writable[side ^ 1].notify_all();
        }
    }

    /// Receives bytes, and says whose they are. `base` is this end's.
    #[inline]
    pub fn receive_bytes(
        &self,
        base: &Base,
        incoming: &mut Incoming<'_>,
        sender: &mut Option<Credentials>,
    ) -> Result<usize> {
        let (side, flags, wanted) = (self.side(), incoming.flags, incoming.data.len());
        if flags.contains(MessageFlags::OOB) {
            return self.receive_urgent(incoming);
        }
        let peek = flags.contains(MessageFlags::PEEK);
        let continued = flags.contains(MessageFlags::CONTINUED);
        let stop = |done, errno| if continued { Ok(done) } else { partial(done, errno) };
        let enough = incoming.enough(&base.options);
        // A peek leaves what it has seen in the queue.
        let (mut done, mut seen, mut retries) = (0, 0, Retries::default());
        let mut patience = Patience::new(&base.options.receive_timeout, flags);
        let mut link = self.connection.link.lock();
        loop {
            let (tcp, has_moved) = (link.rules == Rules::Tcp, continued || done != 0);
            let own = &mut link.halves[side];
            if own.urgent.is_some_and(|urgent| urgent.offset == seen) {
                if has_moved {
                    return Ok(done);
                }
                if own.hides_next_byte() && peek {
                    seen += 1;
                } else if own.hides_next_byte() {
                    base.discard([own.consume(1)].into_iter());
                    link.publish(side, PollEvents::empty());
                    continue;
                }
            }
            if own.inbox.bytes() <= seen {
                // TCP reports the orderly end of the data before a later reset.
                let at_end = own.shut.contains(Shut::READ);
                if done >= enough || tcp && own.finished || peek && !tcp && has_moved {
                    return Ok(done);
                }
                if at_end {
                    return link.take_error(side, has_moved).map(|()| done);
                }
                match patience.wait(&self.connection.readable[side], &mut link) {
                    Ok(()) => continue,
                    Err(errno) => return stop(done, errno),
                }
            }
            let span = own.span(seen, wanted - done, sender);
            let copied = match tcp && flags.contains(MessageFlags::TRUNC) {
                true => span.len,
                false => own.inbox.copy_out(seen, incoming.data.slice(done, span.len)),
            };
            let miss = Miss::check(done, copied, span.len);
            done += copied;
            if peek {
                (seen, incoming.parcel) = (seen + copied, span.parcel);
                drop(link);
            } else {
                incoming.parcel = incoming.parcel.max(own.consume(copied));
                self.make_room(link);
            }
            match miss.map(|miss| miss.mend_target(&mut incoming.data, &mut retries)) {
                Some(Err(errno)) => return stop(done, errno),
                None if span.last || done >= enough || done == wanted => return Ok(done),
                _ => link = self.connection.link.lock(),
            }
            if incoming.parcel != Parcel::NONE && !peek {
                return self.finish_record(link, incoming, done, span.len - copied);
            }
        }
    }

    /// Copies the `left` bytes of a record whose files were taken before a page was found missing.
    /// The receive must end with it, because it can return only one parcel.
    #[cold]
    fn finish_record(
        &self,
        mut link: MutexGuard<'_, Link>,
        incoming: &mut Incoming<'_>,
        done: usize,
        left: usize,
    ) -> Result<usize> {
        let own = &mut link.halves[self.side()];
        let first = own.inbox.records().front().filter(|first| first.tag.parcel == Parcel::NONE);
        let len = first.map_or(0, |first| first.len.min(left));
        let copied = own.inbox.copy_out(0, incoming.data.slice(done, len));
        own.consume(copied);
        self.make_room(link);
        Ok(done + copied)
    }

    #[cold]
    fn receive_urgent(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let mut link = self.connection.link.lock();
        let (own, mut byte) = (&mut link.halves[self.side()], [0]);
        let inline = own.base.options.has(Opt::UrgentInline);
        let urgent = own.urgent.as_mut().filter(|urgent| !urgent.taken && !inline);
        let urgent = urgent.ok_or(Errno::EINVAL)?;
        urgent.taken = !incoming.flags.contains(MessageFlags::PEEK);
        own.inbox.copy_out(urgent.offset, tessera_runtime::LeaseMut::new(&mut byte));
        link.publish(self.side(), PollEvents::empty());
        drop(link);
        let len = incoming.data.len().min(1);
        incoming.report(MessageFlags::OOB);
        if len == 0 {
            incoming.report(MessageFlags::TRUNC);
        }
        incoming.data.write_all(&byte[..len]).map(|()| len)
    }

    /// As [`receive_bytes`](Self::receive_bytes), for one message.
    pub fn receive_packet(
        &self,
        base: &Base,
        incoming: &mut Incoming<'_>,
        sender: &mut Option<Credentials>,
    ) -> Result<usize> {
        let (side, mut retries) = (self.side(), Retries::default());
        let mut patience = Patience::new(&base.options.receive_timeout, incoming.flags);
        let mut link = self.connection.link.lock();
        loop {
            if base.has_error() {
                link.take_error(side, false)?;
            }
            let own = &mut link.halves[side];
            match own.inbox.take(&mut incoming.data, incoming.flags) {
                Some(Ok(message)) => {
                    self.make_room(link);
                    (*sender, incoming.parcel) = (Some(message.tag.sender), message.tag.parcel);
                    return Ok(incoming.length_of(&message));
                }
                Some(Err(miss)) => MutexGuard::unlocked(&mut link, || {
                    miss.mend_target(&mut incoming.data, &mut retries)
                })?,
                None if own.shut.contains(Shut::READ) => return Ok(0),
                None => patience.wait(&self.connection.readable[side], &mut link)?,
            }
        }
    }
}
