//! A task's hold on its memory.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_interfaces::processes::Persona;
use tessera_runtime::{SpaceId, thread, token};

use crate::{MEMORY, Result};

/// An address space, shared by the tasks of a `CLONE_VM`. Each leaves it before letting go.
pub struct Space {
    /// 0 until a spawned task has its program.
    pub id: SpaceId,
    /// Where in the vDSO a signal handler without a restorer returns to, or 0 if it cannot.
    pub restorer: u64,
    /// The `membarrier` commands that have registered it.
    pub barriers: AtomicU32,
}

impl Space {
    pub fn new(id: SpaceId, restorer: u64) -> Arc<Self> {
        Arc::new(Self { id, restorer, barriers: AtomicU32::new(0) })
    }

    pub fn fork(&self) -> Result<Arc<Self>> {
        let copy = Self::new(MEMORY.fork(self.id)?, self.restorer);
        copy.barriers.store(self.barriers.load(Relaxed), Relaxed);
        Ok(copy)
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if self.id != SpaceId(0)
            && let Ok(peak) = MEMORY.release(self.id)
            && let Some(own) = token::record::<Persona>(thread::current().0)
        {
            own.peak_resident.fetch_max(peak as u32, Relaxed);
        }
    }
}
