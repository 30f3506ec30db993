//! A task's hold on its place in the file system.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tessera_interfaces::files::ContextId;

use crate::{FILES, Result};

/// A root, working directory, umask and credentials in fs. The tasks of a `CLONE_FS` share one until
/// their credentials part; the flag says that fs then ties it to others.
pub struct Context(pub ContextId, AtomicBool);

impl Context {
    pub fn copy_of(original: ContextId) -> Result<Self> {
        FILES.context_clone(original).map(|id| Self(id, false.into()))
    }

    /// One that differs only in credentials.
    pub fn relative(&self) -> Result<Self> {
        self.1.store(true, Relaxed);
        FILES.context_share(self.0).map(|id| Self(id, true.into()))
    }

    pub fn has_relatives(&self) -> bool {
        self.1.load(Relaxed)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = FILES.context_release(self.0);
    }
}
