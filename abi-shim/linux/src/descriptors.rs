//! Descriptor tables. Closing a file calls fs, so none is ever dropped under a table's lock.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::AT_FDCWD;
use tessera_runtime::account::{Charge, Kind};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, thread};

use crate::file::OpenFile;
use crate::{Pid, Result, room};

/// A process with more descriptors than this is refused sooner when memory is short.
const MODEST_COUNT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fd(pub u32);

impl Fd {
    pub const WORKING_DIRECTORY: Self = Self(AT_FDCWD as u32);
}

#[derive(Clone)]
pub struct Descriptor {
    pub file: Arc<OpenFile>,
    pub close_on_exec: bool,
}

#[derive(Default)]
struct Slots {
    slots: Vec<Option<Descriptor>>,
    /// Every slot below this one is taken.
    search_from: usize,
    /// A bit for each slot that is taken. A table of up to 64 has none, and is searched.
    taken: Vec<u64>,
    charge: Charge,
}

impl Slots {
    /// Follows a change of capacity.
    fn recharge(&mut self) {
        let bytes = self.slots.capacity() * size_of::<Option<Descriptor>>();
        self.charge = Charge::to(thread::current(), Kind::Files, bytes);
    }

    fn get(&mut self, fd: Fd) -> Result<&mut Descriptor> {
        self.slots.get_mut(fd.0 as usize).and_then(Option::as_mut).ok_or(Errno::EBADF)
    }

    fn lowest_free(&self, from: usize, limit: u32) -> Result<usize> {
        let mut index = from.max(self.search_from);
        while self.slots.get(index).is_some_and(Option::is_some) {
            index += match self.taken.get(index / 64..) {
                Some([u64::MAX, rest @ ..]) => {
                    64 - index % 64 + 64 * rest.iter().take_while(|&&it| it == u64::MAX).count()
                }
                Some([word, ..]) => (word >> (index % 64)).trailing_ones() as usize,
                _ => 1,
            };
        }
        if index < limit as usize { Ok(index) } else { Err(Errno::EMFILE) }
    }

    /// Follows the emptying of a slot.
    fn vacate(&mut self, index: usize) {
        self.search_from = self.search_from.min(index);
        self.taken.get_mut(index / 64).into_iter().for_each(|word| *word &= !(1 << (index % 64)));
    }

    /// A slot that the caller is about to fill.
    fn grow_to(&mut self, index: usize) -> Result<&mut Option<Descriptor>> {
        if index >= self.slots.len() {
            let (more, words) = (index + 1 - self.slots.len(), self.taken.len());
            room::reserve(&mut self.slots, more)?;
            if index >= 64 {
                room::reserve(&mut self.taken, index / 64 + 1 - words)?;
                self.taken.resize(index / 64 + 1, 0);
                let first = self.slots.iter().take(if words == 0 { 64 } else { 0 }).enumerate();
                self.taken[0] |=
                    first.fold(0, |word, (at, it)| word | u64::from(it.is_some()) << at);
            }
            self.slots.resize(index + 1, None);
            self.recharge();
        }
        self.taken.get_mut(index / 64).into_iter().for_each(|word| *word |= 1 << (index % 64));
        Ok(&mut self.slots[index])
    }
}

#[derive(Default)]
pub struct Descriptors {
    slots: Mutex<Slots>,
    /// The process that has taken record locks through this table, or 0. Until there is one, closing
    /// a shared descriptor needs no call.
    lock_owner: AtomicU32,
}

impl Descriptors {
    /// The file, if it is open for more than naming.
    #[inline]
    pub fn file(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        let mut slots = self.slots.lock();
        let file = &slots.get(fd)?.file;
        if file.path_only { Err(Errno::EBADF) } else { Ok(file.clone()) }
    }

    /// The file, even one opened with `O_PATH`.
    pub fn any_file(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        self.with(fd, |descriptor| descriptor.file.clone())
    }

    pub fn with<R>(&self, fd: Fd, body: impl FnOnce(&mut Descriptor) -> R) -> Result<R> {
        self.slots.lock().get(fd).map(body)
    }

    pub fn check_room(&self, limit: u32) -> Result<()> {
        self.slots.lock().lowest_free(0, limit).map(drop)
    }

    /// Gives it the lowest free number from `from` that is below `limit`.
    pub fn insert(&self, descriptor: Descriptor, from: u32, limit: u32) -> Result<Fd> {
        let mut slots = self.slots.lock();
        let index = slots.lowest_free(from as usize, limit)?;
        // For the file's own records.
        if index < MODEST_COUNT { room::admit(0) } else { room::admit_bulk(0) }?;
        *slots.grow_to(index)? = Some(descriptor);
        if from as usize <= slots.search_from {
            slots.search_from = index + 1;
        }
        Ok(Fd(index as u32))
    }

    /// Gives it the number `fd`, and closes what had that number.
    pub fn replace(&self, fd: Fd, descriptor: Descriptor) -> Result<()> {
        let old = self.slots.lock().grow_to(fd.0 as usize)?.replace(descriptor);
        old.into_iter().for_each(|old| self.release(old));
        Ok(())
    }

    pub fn close(&self, fd: Fd) -> Result<()> {
        let index = fd.0 as usize;
        let mut slots = self.slots.lock();
        let old = slots.slots.get_mut(index).and_then(Option::take).ok_or(Errno::EBADF)?;
        slots.vacate(index);
        drop(slots);
        self.release(old);
        Ok(())
    }

    /// Shows `visit` each descriptor in `range`, and closes those for which it says so.
    pub fn close_if(
        &self,
        range: RangeInclusive<u32>,
        mut visit: impl FnMut(&mut Descriptor) -> bool,
    ) {
        let mut from = *range.start() as usize;
        loop {
            let mut slots = self.slots.lock();
            let candidates = slots.slots.iter_mut().enumerate().take(*range.end() as usize + 1);
            let found = candidates.skip(from).find_map(|(index, slot)| {
                slot.take_if(&mut visit).map(|descriptor| (index, descriptor))
            });
            let Some((index, old)) = found else { return };
            slots.vacate(index);
            drop(slots);
            self.release(old);
            from = index + 1;
        }
    }

    /// The open descriptors from `from` on, as far as they fit. Returns how many.
    pub fn list(&self, from: u32, into: &mut [u32]) -> usize {
        let slots = self.slots.lock();
        let open = (0..).zip(&slots.slots).skip(from as usize).filter(|(_, slot)| slot.is_some());
        into.iter_mut().zip(open).map(|(place, (number, _))| *place = number).count()
    }

    /// A bound on the numbers in use.
    pub fn span(&self) -> usize {
        self.slots.lock().slots.len()
    }

    /// A table with the same files, and no record locks.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        let original = self.slots.lock();
        let mut slots = room::buffer(original.slots.len())?;
        slots.extend_from_slice(&original.slots);
        let mut taken = Vec::new();
        room::reserve(&mut taken, original.taken.len())?;
        taken.extend_from_slice(&original.taken);
        let mut slots =
            Slots { slots, search_from: original.search_from, taken, charge: Charge::default() };
        slots.recharge();
        Ok(Arc::new(Self { slots: Mutex::new(slots), lock_owner: AtomicU32::new(0) }))
    }

    /// A copy that takes over `process`'s record locks.
    pub fn unshare(&self, process: Pid) -> Result<Arc<Self>> {
        let copy = self.duplicate()?;
        if self.lock_owner.compare_exchange(process.0, 0, Relaxed, Relaxed).is_ok() {
            copy.note_record_locks(process);
        }
        Ok(copy)
    }

    pub fn note_record_locks(&self, owner: Pid) {
        self.lock_owner.store(owner.0, Relaxed);
    }

    fn release(&self, descriptor: Descriptor) {
        let owner = self.lock_owner.load(Relaxed);
        if owner != 0 && !descriptor.file.path_only {
            descriptor.file.closed_by(Pid(owner));
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let slots = core::mem::take(&mut self.slots.get_mut().slots);
        slots.into_iter().flatten().for_each(|descriptor| self.release(descriptor));
    }
}
