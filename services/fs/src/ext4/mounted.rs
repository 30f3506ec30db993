//! What the files of a mounted volume share, and the one way in to its metadata.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use linux_raw_sys::general::CAP_SYS_RESOURCE;
use tessera_ext4::{Error, Ino, Limits, Progress, Time, Volume};
use tessera_interfaces::Result;
use tessera_interfaces::files::Timestamp;
use tessera_runtime::sync::{Mutex, MutexGuard};
use tessera_runtime::{Errno, log};

use super::commit::Commits;
use super::inodes::Inodes;
use super::names::Clock;
use super::options::Options;
use crate::cache::Store;
use crate::context::User;

/// How many errors of one volume go to the log.
const MOST_COMPLAINTS: u32 = 10;
/// How often an operation is tried again after a commit that frees space, which others may take.
const SPACE_RETRIES: u32 = 3;

pub type Outcome<T> = tessera_ext4::Result<T>;

pub struct Metadata {
    pub volume: Volume,
    /// The first block of each run that has been allocated, and whose data is still on its way.
    pub unwritten: Vec<(Ino, u32)>,
    /// A commit is waiting for those, so there must be no more.
    pub draining: bool,
}

pub struct Mounted {
    /// The device's.
    pub name: String,
    /// Tells its inodes from those of every other mounting.
    pub serial: u32,
    pub limits: Limits,
    pub options: Mutex<Options>,
    pub metadata: Mutex<Metadata>,
    pub commits: Commits,
    pub inodes: Inodes,
    pub clock: Clock,
    pub files: Arc<Store>,
    /// How many inodes have no name, and are still in use.
    pub orphans: AtomicUsize,
    complaints: AtomicU32,
}

pub fn time_of(Timestamp { seconds, nanos }: Timestamp) -> Time {
    Time { seconds, nanos: nanos as u32 }
}

pub fn stamp_of(Time { seconds, nanos }: Time) -> Timestamp {
    Timestamp { seconds, nanos: nanos.into() }
}

impl Mounted {
    pub fn new(name: String, volume: Volume, files: Arc<Store>, options: Options) -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (inodes, clock, orphans, complaints) = Default::default();
        Arc::new(Self {
            name,
            serial: NEXT.fetch_add(1, Relaxed),
            limits: *volume.limits(),
            options: Mutex::new(options),
            commits: Commits::new(volume.progress().clone()),
            metadata: Mutex::new(Metadata { volume, unwritten: Vec::new(), draining: false }),
            inodes,
            clock,
            files,
            orphans,
            complaints,
        })
    }

    /// The nearest time that an inode can hold.
    pub fn storable(&self, time: Timestamp) -> Timestamp {
        let Limits { earliest_second, latest_second, nanoseconds, .. } = self.limits;
        let exact = nanoseconds && earliest_second < time.seconds && time.seconds < latest_second;
        let seconds = time.seconds.clamp(earliest_second, latest_second);
        Timestamp { seconds, nanos: if exact { time.nanos } else { 0 } }
    }

    pub fn now(&self) -> Time {
        time_of(self.storable(crate::inode::now()))
    }

    /// Whether `user` may have the blocks that are set aside for root.
    pub fn is_privileged(&self, user: &User) -> bool {
        let Limits { reserve_uid, reserve_gid, .. } = self.limits;
        user.has(CAP_SYS_RESOURCE)
            || user.uid == reserve_uid
            || reserve_gid != 0 && user.is_in(reserve_gid)
    }

    /// Logs an error that is not the caller's doing. Damage stops all writing, so that it cannot
    /// spread.
    #[cold]
    pub fn judge(&self, volume: &mut Volume, error: Error) -> Errno {
        let damaged = matches!(error.errno, Errno::EUCLEAN | Errno::EBADMSG);
        if damaged {
            volume.stop_for_damage();
        }
        if (damaged || error.errno == Errno::EIO || volume.stopped_by() == Some(error))
            && self.complaints.fetch_add(1, Relaxed) < MOST_COMPLAINTS
        {
            let effect = if self.commits.have_failed() { ", so it is read-only" } else { "" };
            log!("ext4: {}: {error}{effect}", self.name);
        }
        error.errno
    }

    /// Runs an operation that changes nothing.
    #[inline]
    pub fn read<T>(&self, work: impl FnOnce(&mut Volume) -> Outcome<T>) -> Result<T> {
        let volume = &mut self.metadata.lock().volume;
        work(volume).map_err(|error| self.judge(volume, error))
    }

    /// Locks the metadata once the running transaction has room.
    #[inline]
    fn begin(&self) -> Result<MutexGuard<'_, Metadata>> {
        let mut metadata = self.metadata.lock();
        while metadata.volume.must_commit() && !metadata.volume.is_read_only() {
            self.commit_running(&mut metadata)?;
        }
        Ok(metadata)
    }

    /// Runs an operation, with the commits that it needs before it and after it.
    #[inline]
    pub fn change<T>(&self, mut work: impl FnMut(&mut Volume) -> Outcome<T>) -> Result<T> {
        let mut retries = 0;
        loop {
            let mut metadata = self.begin()?;
            let volume = &mut metadata.volume;
            let error = match work(volume) {
                Ok(done) => {
                    if volume.is_dirty() {
                        self.commit_soon();
                    }
                    return Ok(done);
                }
                Err(error) => error,
            };
            if !Self::is_worth_retrying(volume, error, &mut retries) {
                return Err(self.judge(volume, error));
            }
            self.commit_running(&mut metadata)?;
        }
    }

    /// Whether an operation that has failed could succeed after a commit.
    #[cold]
    pub fn is_worth_retrying(volume: &mut Volume, error: Error, retries: &mut u32) -> bool {
        *retries += 1;
        error.errno == Errno::ENOSPC
            && *retries <= SPACE_RETRIES
            && !volume.is_read_only()
            && volume.commit_frees_space()
    }

    /// Runs an operation that goes in steps to its end.
    pub fn finish(&self, mut step: impl FnMut(&mut Volume) -> Outcome<Progress>) -> Result<()> {
        while self.change(&mut step)? == Progress::More {}
        Ok(())
    }
}
