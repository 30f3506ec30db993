//! Sleeping locks. Services are preemptible at every class, so they never spin.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use tessera_abi::call::Op;
use tessera_abi::{Errno, Instant, ThreadId, Wait};

use crate::native::simple;
use crate::park::{self, Until};
use crate::thread;

/// 0 when free; otherwise `HELD` and the owner's id, with `CONTENDED` if someone may be waiting.
#[derive(Default)]
struct RawLock(AtomicU32);

const HELD: u32 = 1 << 30;
const CONTENDED: u32 = 1 << 31;

/// Sleeps if `word` is still `seen`, and lends `owner` the caller's priority meanwhile.
fn lend_and_wait(
    word: &AtomicU32,
    seen: u32,
    owner: ThreadId,
    mode: Wait,
    deadline: Instant,
) -> Result<(), Errno> {
    let words = [word.as_ptr() as u64, seen.into(), owner.0.into(), deadline.0, mode as u64];
    simple(Op::LockWait, words).map(drop)
}

impl RawLock {
    #[inline]
    fn try_lock(&self, flags: u32) -> Result<u32, u32> {
        self.0.compare_exchange(0, thread::current().0 | flags, Acquire, Relaxed)
    }

    #[inline]
    #[cfg_attr(feature = "lock-counters", track_caller)]
    fn lock(&self) {
        #[cfg(feature = "lock-counters")]
        crate::native::counters::note_lock(self.0.as_ptr() as u64, core::panic::Location::caller());
        if self.try_lock(HELD).is_err() {
            self.lock_contended();
        }
    }

    #[cold]
    fn lock_contended(&self) {
        while let Err(seen) = self.try_lock(HELD | CONTENDED) {
            let owner = seen & !(HELD | CONTENDED);
            // User threads share their vTask's id.
            let is_own = owner == thread::current().0 && park::scheduler().is_none();
            assert!(!is_own, "a thread took a lock that it already holds");
            if self.0.compare_exchange(seen, seen | CONTENDED, Relaxed, Relaxed).is_ok()
                && !park::on(&Until::Change(&self.0, seen | CONTENDED), Instant::NEVER)
            {
                let (owner, mode) = (ThreadId(owner), Wait::Uninterruptible);
                let _ = lend_and_wait(&self.0, seen | CONTENDED, owner, mode, Instant::NEVER);
            }
        }
    }

    #[inline]
    fn unlock(&self) {
        if self.0.swap(0, Release) & CONTENDED != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        let _ = simple(Op::LockWake, [self.0.as_ptr() as u64]);
        park::poke();
    }
}

/// A lock whose holder inherits the priority of those who wait for it.
#[derive(Default)]
pub struct Mutex<T: ?Sized> {
    lock: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives one thread at a time access to the value.
unsafe impl<T: Send + ?Sized> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: RawLock(AtomicU32::new(0)), value: UnsafeCell::new(value) }
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    #[inline]
    #[cfg_attr(feature = "lock-counters", track_caller)]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.lock.lock();
        MutexGuard(self, PhantomData)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.lock.try_lock(HELD).ok().map(|_| MutexGuard(self, PhantomData))
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

pub struct MutexGuard<'a, T: ?Sized>(&'a Mutex<T>, PhantomData<*mut T>);

impl<T: ?Sized> MutexGuard<'_, T> {
    /// Releases the lock while `f` runs.
    #[inline]
    pub fn unlocked<R>(guard: &mut Self, f: impl FnOnce() -> R) -> R {
        struct Relock<'a>(&'a RawLock);
        impl Drop for Relock<'_> {
            fn drop(&mut self) {
                self.0.lock();
            }
        }
        guard.0.lock.unlock();
        let _relock = Relock(&guard.0.lock);
        f()
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.lock.unlock();
    }
}

/// Waits for a change to state behind a [`Mutex`]. A wait may end for no reason, so it goes in a loop.
#[derive(Default)]
pub struct Condvar {
    generation: AtomicU32,
    waiters: AtomicU32,
}

impl Condvar {
    pub const fn new() -> Self {
        Self { generation: AtomicU32::new(0), waiters: AtomicU32::new(0) }
    }

    /// Releases the lock and sleeps. It fails with `EINTR` or `ETIMEDOUT`, and always holds the lock
    /// again on return. An interruption stays set until the thread is back in the shim.
    pub fn wait<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mode: Wait,
        deadline: Instant,
    ) -> Result<(), Errno> {
        self.waiters.fetch_add(1, Relaxed);
        let seen = self.generation.load(Relaxed);
        MutexGuard::unlocked(guard, || {
            let result = if park::on(&Until::Change(&self.generation, seen), deadline) {
                if self.generation.load(Relaxed) == seen { Err(Errno::ETIMEDOUT) } else { Ok(()) }
            } else {
                let address = self.generation.as_ptr() as u64;
                simple(Op::Wait, [address, seen.into(), deadline.0, mode as u64]).map(drop)
            };
            self.waiters.fetch_sub(1, Relaxed);
            result
        })
    }

    /// Wakes every waiter. The state must have been changed under the lock; this may come after.
    #[inline]
    pub fn notify_all(&self) {
        if self.waiters.load(Relaxed) != 0 {
            self.generation.fetch_add(1, Relaxed);
            let _ = simple(Op::Wake, [self.generation.as_ptr() as u64, u64::MAX]);
            park::poke();
        }
    }
}

/// The end of work that one thread does for another, at the priority of the one that waits.
#[derive(Default)]
#[repr(transparent)]
pub struct Completion(AtomicU32);

impl Completion {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// One thread at a time may wait. It fails with `EINTR` or `ETIMEDOUT`.
    #[inline]
    pub fn wait(&self, worker: ThreadId, mode: Wait, deadline: Instant) -> Result<(), Errno> {
        while self.0.load(Acquire) == 0 {
            lend_and_wait(&self.0, 0, worker, mode, deadline)?;
        }
        Ok(())
    }

    /// # Safety
    /// `this` must be valid at the call. The waiter may free it before the call returns.
    #[inline]
    pub unsafe fn complete(this: *const Self) {
        // SAFETY: the caller's promise. From here on its address is only a name.
        unsafe { (*this).0.store(1, Release) };
        let _ = simple(Op::LockWake, [this as u64]);
    }
}

/// A value that is set once and lives as long as its holder.
pub struct Once<T> {
    ready: AtomicBool,
    lock: RawLock,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the value is written once under the lock, and only shared after that.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self {
            ready: AtomicBool::new(false),
            lock: RawLock(AtomicU32::new(0)),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: `ready` is set after the only write.
        self.ready.load(Acquire).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.initialise(make))
    }

    #[cold]
    fn initialise(&self, make: impl FnOnce() -> T) -> &T {
        self.lock.lock();
        if !self.ready.load(Relaxed) {
            // SAFETY: nobody reads before `ready`, and the lock keeps other writers out.
            unsafe { (*self.value.get()).write(make()) };
            self.ready.store(true, Release);
        }
        self.lock.unlock();
        // SAFETY: it is set now.
        unsafe { (*self.value.get()).assume_init_ref() }
    }
}

impl<T> Drop for Once<T> {
    fn drop(&mut self) {
        if *self.ready.get_mut() {
            // SAFETY: it has been set, and nothing borrows it any more.
            unsafe { self.value.get_mut().assume_init_drop() }
        }
    }
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    #[test]
    fn a_mutex_loses_no_update_under_contention() {
        let total = Mutex::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..10_000).for_each(|_| *total.lock() += 1));
            }
        });
        assert_eq!(total.into_inner(), 40_000);
    }

    #[test]
    fn once_keeps_its_first_value() {
        let once = Once::new();
        assert_eq!(once.get(), None);
        assert_eq!((*once.get_or_init(|| 1), *once.get_or_init(|| 2)), (1, 1));
    }
}
