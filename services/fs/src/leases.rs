//! `F_SETLEASE`: the holder hears when another opens the file, who waits until it has let go.

use alloc::vec::Vec;

use linux_raw_sys::general::{CAP_LEASE, F_RDLCK, F_UNLCK, F_WRLCK};
use tessera_interfaces::Result;
use tessera_interfaces::files::{ContextId, FileId, FileOwner, Reason};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Wait, time};

use crate::Fs;
use crate::file::{Backing, OpenFile};
use crate::inode::{Inode, Marks, NANOS_PER_SECOND};

/// Linux's default `lease-break-time`.
pub const BREAK_SECONDS: u64 = 45;

static LEASES: Mutex<Vec<Held>> = Mutex::new(Vec::new());
static CHANGED: Condvar = Condvar::new();

struct Held {
    inode: u64,
    file: FileId,
    descriptor: u32,
    /// `F_RDLCK` or `F_WRLCK`.
    kind: u32,
    /// The kind that it must come down to, and by when.
    breaking: Option<(u32, Instant)>,
}

/// Ends the leases on `inode` that are `over`, and those whose time is up.
fn settle(leases: &mut Vec<Held>, inode: &Inode, over: impl Fn(&Held) -> bool) {
    let now = time::now();
    leases.retain_mut(|held| {
        if let Some((kind, _)) = held.breaking.take_if(|(_, deadline)| *deadline <= now) {
            held.kind = kind;
        }
        held.kind != F_UNLCK && !(held.inode == inode.number && over(held))
    });
    inode.set_mark(Marks::LEASED, leases.iter().any(|held| held.inode == inode.number));
}

/// Returns whether `file` had a lease.
pub fn release(id: FileId, file: &OpenFile) -> bool {
    let mut leases = LEASES.lock();
    let held = leases.iter().any(|held| held.file == id);
    settle(&mut leases, &file.place.inode, |held| held.file == id);
    CHANGED.notify_all();
    held
}

pub fn kind_of(id: FileId, file: &OpenFile) -> u32 {
    let mut leases = LEASES.lock();
    settle(&mut leases, &file.place.inode, |_| false);
    let held = leases.iter().find(|held| held.file == id);
    held.map_or(F_UNLCK, |held| held.breaking.map_or(held.kind, |(kind, _)| kind))
}

impl Fs {
    pub(crate) fn take_lease(
        &self,
        context: ContextId,
        id: FileId,
        kind: u32,
        descriptor: u32,
        holder: FileOwner,
    ) -> Result<()> {
        let (file, user) = (self.files.get(id.0)?, &self.context(context)?.user);
        let inode = &file.place.inode;
        if !user.is_owner(inode) && !user.has(CAP_LEASE) {
            return Err(Errno::EACCES);
        }
        match (&file.backing, kind) {
            (Backing::Stored, F_RDLCK | F_WRLCK) => {}
            (Backing::Stored, F_UNLCK) if release(id, &file) => {
                file.disown();
                return Ok(());
            }
            (Backing::Stored, F_UNLCK) => return Err(Errno::EAGAIN),
            _ => return Err(Errno::EINVAL),
        }
        let mut leases = LEASES.lock();
        leases.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        // Marked first, so that an open that begins during the search waits for its outcome.
        inode.set_mark(Marks::LEASED, true);
        let opened = match kind {
            F_RDLCK => inode.has_writers(),
            _ => self.files.any(|other| other.opens(inode) && !core::ptr::eq(&**other, &*file)),
        };
        let wanted =
            |held: &Held| held.inode == inode.number && matches!(held.breaking, Some((F_UNLCK, _)));
        let refused = opened || leases.iter().any(wanted);
        if !refused {
            leases.retain(|held| held.file != id);
            leases.push(Held { inode: inode.number, file: id, descriptor, kind, breaking: None });
            CHANGED.notify_all();
        }
        settle(&mut leases, inode, |_| false);
        if refused { Err(Errno::EAGAIN) } else { self.give_owner(context, &file, holder, false) }
    }

    /// Waits until no lease stands in the way of reading `inode`, or of `writing` it.
    #[inline]
    pub(crate) fn break_leases(
        &self,
        inode: &Inode,
        writing: bool,
        nonblocking: bool,
    ) -> Result<()> {
        if !inode.marks().contains(Marks::LEASED) {
            return Ok(());
        }
        self.await_leases(inode, if writing { F_UNLCK } else { F_RDLCK }, nonblocking)
    }

    #[cold]
    fn await_leases(&self, inode: &Inode, allowed: u32, nonblocking: bool) -> Result<()> {
        let mut leases = LEASES.lock();
        loop {
            settle(&mut leases, inode, |_| false);
            let mut first = Instant::NEVER;
            for held in
                leases.iter_mut().filter(|it| it.inode == inode.number && it.kind != allowed)
            {
                if held.breaking.is_none_or(|(kind, _)| kind != allowed && kind != F_UNLCK) {
                    held.breaking =
                        Some((allowed, time::now().after(BREAK_SECONDS * NANOS_PER_SECOND)));
                    self.tell_owner(held.file, held.descriptor, Reason::Message);
                }
                first = held.breaking.map_or(first, |(_, deadline)| deadline.min(first));
            }
            if first == Instant::NEVER {
                return Ok(());
            }
            if nonblocking {
                return Err(Errno::EAGAIN);
            }
            if CHANGED.wait(&mut leases, Wait::Interruptible, first) == Err(Errno::EINTR) {
                return Err(Errno::EINTR);
            }
        }
    }
}
