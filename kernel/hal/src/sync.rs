//! Sharing between cores.

use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

pub struct Relax;

impl spin::RelaxStrategy for Relax {
    #[inline]
    fn relax() {
        crate::relax();
    }
}

/// Interrupts are masked wherever one is taken, so it need not mask them.
pub type SpinLock<T> = spin::mutex::SpinMutex<T, Relax>;
pub type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// An atomic `Option<&'static T>`.
#[repr(transparent)]
pub struct StaticRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> StaticRef<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only `set` stores, and only static references.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn set(&self, value: Option<&'static T>) {
        self.0
            .store(value.map_or(ptr::null_mut(), |value| ptr::from_ref(value).cast_mut()), Release);
    }
}

impl<T> Default for StaticRef<T> {
    fn default() -> Self {
        Self::none()
    }
}
