//! What the steward knows of each thread.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_interfaces::processes::Persona;
use tessera_interfaces::programs::{Heirloom, Start};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, ThreadId, thread, token};

use crate::context::Context;
use crate::file::OpenFile;
use crate::space::Space;
use crate::{Pid, Result};

static TASKS: Mutex<BTreeMap<u32, Arc<Task>>> = Mutex::new(BTreeMap::new());

/// Open files by their ids, and the descriptors that a program has yet to make of them.
#[derive(Default)]
pub struct Estate {
    pub files: BTreeMap<u32, Arc<OpenFile>>,
    pub heirlooms: Vec<Heirloom>,
}

/// One program's hold on its files and its memory, which its threads share.
pub struct Program {
    pub estate: Mutex<Estate>,
    pub space: Arc<Space>,
    /// Its process, once that has taken record locks; or 0.
    pub lock_owner: AtomicU32,
}

impl Program {
    pub fn new(estate: Estate, space: Arc<Space>) -> Arc<Self> {
        Arc::new(Self { estate: Mutex::new(estate), space, lock_owner: AtomicU32::new(0) })
    }

    pub fn file(&self, id: u32) -> Result<Arc<OpenFile>> {
        self.estate.lock().files.get(&id).cloned().ok_or(Errno::EBADF)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let owner @ 1.. = self.lock_owner.load(Relaxed) {
            self.estate.get_mut().files.values().for_each(|file| file.closed_by(Pid(owner)));
        }
    }
}

pub struct Task {
    pub program: Arc<Program>,
    pub context: Arc<Context>,
    /// For its next fork or program.
    pub bequest: Mutex<Estate>,
    pub next: Mutex<Option<(Arc<Program>, Start)>>,
}

impl Task {
    pub fn enrol(thread: ThreadId, program: Arc<Program>, context: Arc<Context>) {
        let task = Self { program, context, bequest: Mutex::default(), next: Mutex::default() };
        TASKS.lock().insert(thread.0, Arc::new(task));
    }

    pub fn withdraw(thread: ThreadId) -> Option<Arc<Self>> {
        TASKS.lock().remove(&thread.0)
    }

    pub fn of(thread: ThreadId) -> Result<Arc<Self>> {
        TASKS.lock().get(&thread.0).cloned().ok_or(Errno::ESRCH)
    }

    pub fn current() -> Result<Arc<Self>> {
        Self::of(thread::current())
    }

    pub fn take_bequest(&self) -> Estate {
        core::mem::take(&mut self.bequest.lock())
    }
}

/// The calling thread's.
pub fn persona() -> Result<&'static Persona> {
    token::record(thread::current().0).ok_or(Errno::ESRCH)
}
