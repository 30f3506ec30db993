//! When dirty pages are written: the list of dirty files, the thread that works through it, and
//! holding writers back. The thread starts with the first dirty page, and has no timer without one.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Instant, Wait, thread, time};

use super::batch::Batch;
use super::{Cache, CachedFile, EVERYTHING};

/// How long a page may stay dirty, in nanoseconds. Those half as old go along with it.
const MAX_AGE: u64 = 5_000_000_000;

pub struct Dirty {
    pub file: Arc<CachedFile>,
    /// Its oldest dirty page is no older than this.
    since: Instant,
}

#[derive(Default)]
struct List {
    /// By key, which is about the order in which they were made.
    files: BTreeMap<u64, Dirty>,
    has_thread: bool,
    /// The thread waits with no deadline.
    idle: bool,
    /// Someone needs fewer pages to be dirty.
    pressed: bool,
}

pub struct Flusher {
    list: Mutex<List>,
    /// Wakes the thread.
    work: Condvar,
    /// Pages have become clean.
    progress: Condvar,
    /// With this many dirty pages write-back starts, and with twice as many writers wait.
    threshold: u64,
}

impl Flusher {
    pub fn new(ram_pages: u64) -> Self {
        let (list, work, progress) = Default::default();
        Self { list, work, progress, threshold: ram_pages / 10 }
    }
}

impl Cache {
    pub(super) fn list(&'static self, file: Arc<CachedFile>) {
        let mut list = self.flusher.list.lock();
        list.files.insert(file.key, Dirty { file, since: time::now() });
        if !list.has_thread {
            list.has_thread = thread::spawn(SERVICE_PRIORITY, || self.serve()).is_ok();
        } else if core::mem::take(&mut list.idle) {
            self.flusher.work.notify_all();
        }
    }

    /// The caller has another reference to the file.
    pub(super) fn delist(&self, key: u64) {
        self.flusher.list.lock().files.remove(&key);
    }

    pub(super) fn note_progress(&self) {
        let _list = self.flusher.list.lock();
        self.flusher.progress.notify_all();
    }

    /// Writes the files that are dirty now and that `wanted` picks. Returns whether there were any.
    pub(super) fn clean_files(&self, wanted: impl Fn(&Dirty) -> bool) -> bool {
        let last = self.flusher.list.lock().files.last_key_value().map(|(&key, _)| key);
        let (mut batch, mut from) = (Batch::default(), 0);
        let next = |from| {
            let mut list = self.flusher.list.lock();
            let (_, dirty) = (list.files.range_mut(from..))
                .take_while(|(key, _)| Some(**key) <= last)
                .find(|(_, dirty)| wanted(dirty))?;
            dirty.since = time::now();
            Some(dirty.file.clone())
        };
        while let Some(file) = next(from) {
            batch.add(&file, EVERYTHING);
            from = file.key + 1;
        }
        // Each file and its store have heard of their own failures.
        let _ = batch.finish();
        from != 0
    }

    fn serve(&self) {
        let mut list = self.flusher.list.lock();
        loop {
            let (now, oldest) = (time::now(), list.files.values().map(|dirty| dirty.since).min());
            let deadline = oldest.map_or(Instant::NEVER, |oldest| oldest.after(MAX_AGE));
            if now >= deadline {
                let is_old = |dirty: &Dirty| dirty.since.after(MAX_AGE / 2) <= now;
                MutexGuard::unlocked(&mut list, || self.clean_files(is_old));
            } else if list.pressed {
                self.relieve(&mut list);
            } else {
                list.idle = oldest.is_none();
                let _ = self.flusher.work.wait(&mut list, Wait::Uninterruptible, deadline);
            }
        }
    }

    /// Writes files until half as many pages are dirty.
    fn relieve(&self, list: &mut MutexGuard<'_, List>) {
        let dirty = &self.figures.dirty;
        let goal = dirty.get() / 2;
        MutexGuard::unlocked(list, || self.clean_files(|_| dirty.get() >= goal));
        list.pressed = false;
        self.flusher.progress.notify_all();
    }

    /// Starts write-back and, with `wait`, waits for some. Returns whether anything is dirty.
    #[cold]
    pub(super) fn press(&self, wait: bool) -> bool {
        let mut list = self.flusher.list.lock();
        if list.files.is_empty() {
            return false;
        }
        if !list.has_thread {
            self.relieve(&mut list);
            return true;
        }
        if !core::mem::replace(&mut list.pressed, true) {
            self.flusher.work.notify_all();
        }
        if wait {
            let _ = self.flusher.progress.wait(&mut list, Wait::Uninterruptible, Instant::NEVER);
        }
        true
    }

    /// Comes before pages are dirtied, with no file's state locked.
    #[inline]
    pub(super) fn throttle(&self) {
        let (figures, threshold) = (&self.figures, self.flusher.threshold);
        while figures.dirty.get() > threshold {
            let too_many = figures.dirty.get() + figures.writing.get() > 2 * threshold;
            if !self.press(too_many) || !too_many {
                break;
            }
        }
    }
}
