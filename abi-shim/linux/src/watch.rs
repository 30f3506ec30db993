//! Waiting on the poll lists of several files.

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_core::app;
use tessera_interfaces::readiness::{PollEvents, Watch};
use tessera_runtime::{Errno, Instant, ThreadId, Wait, thread, time};

use crate::file::OpenFile;
use crate::poll_list::{Listener, PollList};
use crate::{Result, room};

/// How many watches are looked at between two chances to be preempted.
const BATCH: usize = 64;

/// The calling thread.
pub trait Watcher {
    fn file(&self, descriptor: u32) -> Result<Arc<OpenFile>>;
    fn is_interrupted(&self) -> bool;
}

/// Fills in what each watch is ready for, and counts those that are. The events in `always` count
/// even if they are not wanted.
fn scan(task: &impl Watcher, watches: &mut [Watch], always: u16) -> Result<usize> {
    let mut count = 0;
    for batch in watches.chunks_mut(BATCH) {
        for watch in batch {
            watch.ready = match u32::try_from(watch.fd).map(|fd| task.file(fd)) {
                Ok(Ok(file)) => file.ready()?.bits() & (watch.wanted | always),
                Ok(Err(_)) => PollEvents::NVAL.bits(),
                Err(_) => 0,
            };
            count += usize::from(watch.ready != 0);
        }
        app::preemption_point();
    }
    Ok(count)
}

/// A thread's place on a file's poll list. It keeps the file open.
struct Subscription {
    list: PollList,
    thread: ThreadId,
    _file: Arc<OpenFile>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.list.amend(&Listener::Thread(self.thread), None);
    }
}

fn subscribe(task: &impl Watcher, watches: &[Watch], always: u16) -> Result<Vec<Subscription>> {
    let mut subscriptions = room::buffer(watches.len())?;
    for watch in watches {
        if let Ok(file) = task.file(watch.fd as u32)
            && let Some(list) = file.poll_list()?
        {
            let events = PollEvents::from_bits_truncate(watch.wanted | always);
            list.listen(events, Listener::Thread(thread::current()))?;
            subscriptions.push(Subscription { list, thread: thread::current(), _file: file });
        }
        app::preemption_point();
    }
    Ok(subscriptions)
}

/// As [`scan`], once any watch is ready or at the deadline; or `EINTR`.
#[inline]
pub fn wait(
    task: &impl Watcher,
    watches: &mut [Watch],
    always: u16,
    deadline: Instant,
) -> Result<usize> {
    let (mut subscriptions, mut woken) = (None, Ok(()));
    loop {
        let count = scan(task, watches, always)?;
        if count == 0 && (woken == Err(Errno::EINTR) || task.is_interrupted()) {
            return Err(Errno::EINTR);
        }
        if count != 0 || deadline <= time::now() {
            return Ok(count);
        }
        match subscriptions {
            None => subscriptions = Some(subscribe(task, watches, always)?),
            Some(_) => woken = thread::await_notification(Wait::Interruptible, deadline),
        }
    }
}
