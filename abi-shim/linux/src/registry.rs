//! What services may ask about a thread other than the one that they run on.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use tessera_interfaces::files::ContextId;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, ThreadId};

use crate::descriptors::Descriptors;
use crate::{Result, room};

type Entry = (Weak<Descriptors>, ContextId);

/// By thread. A task changes its entry before it lets go of what the entry names, so a visitor is
/// never the one to close its files.
static ENTRIES: Mutex<Vec<Option<Entry>>> = Mutex::new(Vec::new());

pub fn publish(thread: ThreadId, descriptors: &Arc<Descriptors>, context: ContextId) -> Result<()> {
    let (mut entries, index) = (ENTRIES.lock(), thread.0 as usize);
    if let Some(missing) = (index + 1).checked_sub(entries.len()) {
        room::reserve(&mut entries, missing)?;
        entries.resize(index + 1, None);
    }
    entries[index] = Some((Arc::downgrade(descriptors), context));
    Ok(())
}

pub fn withdraw(thread: ThreadId) {
    ENTRIES.lock().get_mut(thread.0 as usize).map(Option::take);
}

pub fn visit<R>(thread: ThreadId, body: impl FnOnce(&Descriptors, ContextId) -> R) -> Result<R> {
    let entries = ENTRIES.lock();
    let Some(Some((descriptors, context))) = entries.get(thread.0 as usize) else {
        return Err(Errno::ESRCH);
    };
    let descriptors = descriptors.upgrade().ok_or(Errno::ESRCH)?;
    Ok(body(&descriptors, *context))
}
