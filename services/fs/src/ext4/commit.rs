//! When transactions are committed: on demand, and by a thread some seconds after a change.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use tessera_ext4::{Sealed, Tid, Writer};
use tessera_interfaces::Result;
use tessera_journal::Progress;
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, Instant, Wait, log, thread, time};

use super::mounted::{Metadata, Mounted, Outcome};
use crate::inode::NANOS_PER_SECOND;

#[derive(Default)]
struct Pen {
    /// Once the volume has been writable.
    writer: Option<Writer>,
    /// The number of the last flush that succeeded. A commit counts as one.
    flushed: u64,
}

#[derive(Default)]
struct Alarm {
    due: Option<Instant>,
    has_thread: bool,
    unmounted: bool,
}

pub struct Commits {
    progress: Arc<Progress>,
    /// It comes before the metadata's lock.
    pen: Mutex<Pen>,
    /// How many flushes have begun.
    flushes: AtomicU64,
    /// Goes with the metadata's lock: draining has come to an end, or may.
    pub drained: Condvar,
    alarm: Mutex<Alarm>,
    /// The alarm has a time.
    armed: AtomicBool,
    bell: Condvar,
}

impl Commits {
    pub fn new(progress: Arc<Progress>) -> Self {
        let (pen, flushes, drained, alarm, armed, bell) = Default::default();
        Self { progress, pen, flushes, drained, alarm, armed, bell }
    }

    #[inline]
    pub fn have_failed(&self) -> bool {
        self.progress.is_aborted()
    }
}

impl Mounted {
    /// Has the thread commit within the interval.
    #[inline]
    pub fn commit_soon(&self) {
        if !self.commits.armed.load(SeqCst) {
            self.set_alarm();
        }
    }

    #[cold]
    pub fn set_alarm(&self) {
        let due = time::now().after(u64::from(self.options.lock().commit) * NANOS_PER_SECOND);
        let mut alarm = self.commits.alarm.lock();
        alarm.due = Some(alarm.due.map_or(due, |earlier| earlier.min(due)));
        self.commits.armed.store(true, SeqCst);
        drop(alarm);
        self.commits.bell.notify_all();
    }

    fn serve(&self) {
        let Commits { alarm, armed, bell, .. } = &self.commits;
        let mut alarm = alarm.lock();
        while !alarm.unmounted {
            let due = alarm.due.unwrap_or(Instant::NEVER);
            if time::now() < due {
                let _ = bell.wait(&mut alarm, Wait::Uninterruptible, due);
                continue;
            }
            // While the alarm is still set, or saving would set it for nothing.
            MutexGuard::unlocked(&mut alarm, || self.save_times());
            alarm.due = None;
            armed.store(false, SeqCst);
            MutexGuard::unlocked(&mut alarm, || {
                // Times that have changed since they were saved found the alarm still set.
                self.save_times();
                // A failure is in the log, and the next `fsync` meets it.
                let _ = self.commit_running(&mut self.metadata.lock());
            });
        }
    }

    /// Lets the thread end.
    pub fn dismiss(&self) {
        self.commits.alarm.lock().unmounted = true;
        self.commits.bell.notify_all();
    }

    pub fn await_drain(&self, metadata: &mut MutexGuard<'_, Metadata>) {
        let _ = self.commits.drained.wait(metadata, Wait::Uninterruptible, Instant::NEVER);
    }

    /// Locks the metadata at a moment when all the data that it refers to has been written.
    fn drain(&self) -> MutexGuard<'_, Metadata> {
        let mut metadata = self.metadata.lock();
        metadata.draining = true;
        while !metadata.unwritten.is_empty() {
            self.await_drain(&mut metadata);
        }
        metadata.draining = false;
        self.commits.drained.notify_all();
        metadata
    }

    /// Commits `sealed`, or just flushes.
    fn write(&self, pen: &mut Pen, sealed: Option<Sealed>) -> Outcome<()> {
        let Some(writer) = &mut pen.writer else { return Ok(()) };
        let number = self.commits.flushes.fetch_add(1, SeqCst) + 1;
        writer.set_time(Duration::from_nanos(time::wall_clock()));
        match sealed {
            Some(sealed) => writer.commit(sealed)?,
            None => writer.flush()?,
        }
        pen.flushed = number;
        Ok(())
    }

    /// Commits transactions as far as `tid`, and sees that flush number `flush` or a later one has
    /// been made. Those who wait here together mostly find that the first has done their work.
    #[inline(never)]
    fn commit(&self, tid: Tid, flush: u64) -> Result<()> {
        let mut pen = self.commits.pen.lock();
        if self.commits.have_failed() && pen.writer.is_some() {
            return Err(Errno::EIO);
        }
        let done = self.commits.progress.is_committed(tid) || pen.writer.is_none();
        let sealed = if done { Ok(None) } else { self.drain().volume.seal() };
        let written = sealed.and_then(|sealed| match sealed.is_some() || pen.flushed < flush {
            true => self.write(&mut pen, sealed),
            false => Ok(()),
        });
        written.map_err(|error| self.judge(&mut self.metadata.lock().volume, error))
    }

    /// Commits every change so far, with `metadata` unlocked meanwhile.
    #[cold]
    pub fn commit_running(&self, metadata: &mut MutexGuard<'_, Metadata>) -> Result<()> {
        let tid = metadata.volume.running();
        MutexGuard::unlocked(metadata, || self.commit(tid, 0))
    }

    /// Makes the transaction `tid`, and all the data that has been written, survive a power cut.
    pub fn secure(&self, tid: Tid) -> Result<()> {
        self.commit(tid, self.commits.flushes.load(SeqCst) + 1)
    }

    pub fn sync(&self) -> Result<()> {
        let written = self.files.write_back();
        self.save_times();
        let running = self.metadata.lock().volume.running();
        self.secure(running).and(written)
    }

    /// Makes it writable, if it is not.
    pub fn start_writing(self: &Arc<Self>) -> Result<()> {
        let mut alarm = self.commits.alarm.lock();
        if !alarm.has_thread {
            let this = self.clone();
            thread::spawn(SERVICE_PRIORITY, move || this.serve())?;
            alarm.has_thread = true;
        }
        drop(alarm);
        let (writer, now) = (&mut self.commits.pen.lock().writer, self.now());
        self.read(|volume| {
            if let Some(obstacle) = volume.obstacle_to_writing() {
                log!("ext4: {}: it can only be read: {obstacle}", self.name);
            }
            match writer {
                _ if self.commits.have_failed() => Err(Errno::EROFS.into()),
                Some(_) if volume.is_read_only() => volume.resume_writing(now),
                Some(_) => Ok(()),
                None => volume.start_writing(now).map(|new| *writer = Some(new)),
            }
        })
    }

    /// Writes everything, and leaves the volume clean and read-only.
    pub fn stop_writing(&self) -> Result<()> {
        // Lost data is in the log, and is no reason to leave the volume in use.
        let _ = self.files.write_back();
        self.save_times();
        if self.orphans.load(Relaxed) != 0 && !self.commits.have_failed() {
            return Err(Errno::EBUSY);
        }
        let Some(writer) = &mut self.commits.pen.lock().writer else { return Ok(()) };
        let volume = &mut self.drain().volume;
        volume.stop_writing(writer, self.now()).map_err(|error| self.judge(volume, error))
    }
}
