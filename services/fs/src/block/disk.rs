//! A disk in a driver container.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::disks::{Disks, Geometry};
use tessera_interfaces::hardware::Export;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, time};

/// How long a container has to restart, and the shortest and longest pauses meanwhile, in nanoseconds.
const PATIENCE: u64 = 30_000_000_000;
const PAUSES: [u64; 2] = [1_000_000, 100_000_000];

/// A mount or an open file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hold {
    /// 0 for the whole disk.
    pub partition: u32,
    pub exclusive: bool,
}

pub struct Disk {
    server: &'static dyn Disks,
    index: u32,
    pub geometry: Geometry,
    /// How many minor numbers it and its partitions have.
    pub minors: u32,
    /// Its nodes' permission bits.
    pub mode: u32,
    pub holds: Mutex<Vec<Hold>>,
    /// Its container did not come back, so requests do not wait for it until one succeeds.
    abandoned: AtomicBool,
    /// Until it is, requests come on a thread that is in the container, which a restart waits for.
    pub is_registered: AtomicBool,
}

impl Disk {
    pub fn new(server: &'static dyn Disks, export: &Export) -> Result<Self> {
        let Export { index, minors, mode, .. } = *export;
        let mut geometry = Geometry::default();
        server.geometry(index, &mut geometry)?;
        if !matches!(geometry.sector, 512 | 1024 | 2048 | 4096) || geometry.bytes > i64::MAX as u64
        {
            return Err(Errno::EINVAL);
        }
        geometry.bytes -= geometry.bytes % u64::from(geometry.sector);
        let (holds, abandoned, is_registered) = Default::default();
        Ok(Self { server, index, geometry, minors, mode, holds, abandoned, is_registered })
    }

    /// Tells the container that nothing relies on what the disk held before.
    pub fn greet(&self) -> Result<()> {
        self.server.geometry(self.index, &mut Geometry::default())
    }

    pub fn has_lost_its_container(&self) -> bool {
        self.greet() == Err(Errno::EIO)
    }

    fn may_wait(&self) -> bool {
        !self.abandoned.load(Relaxed)
            && (self.is_registered.load(Relaxed) || !self.has_lost_its_container())
    }

    /// Makes a request, and again while the container restarts. It fails with `EFAULT` or `EIO`.
    pub fn submit(&self, mut request: impl FnMut(&dyn Disks, u32) -> Result<()>) -> Result<()> {
        let mut first_failure = None;
        loop {
            match request(self.server, self.index) {
                Ok(()) => {
                    self.abandoned.store(false, Relaxed);
                    return Ok(());
                }
                Err(Errno::EFAULT) => return Err(Errno::EFAULT),
                Err(Errno::EIO) if self.may_wait() => {}
                Err(_) => return Err(Errno::EIO),
            }
            let now = time::now();
            let waited = now.0 - first_failure.get_or_insert(now).0;
            if waited >= PATIENCE {
                self.abandoned.store(true, Relaxed);
                return Err(Errno::EIO);
            }
            // Nothing says when a container is back, so this adds at most a sixteenth to its absence.
            crate::pause((waited / 16).clamp(PAUSES[0], PAUSES[1]));
        }
    }
}
