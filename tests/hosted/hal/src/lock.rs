//! In place of the `spin` crate's lock, whose atomics loom cannot see.

use core::model::{self, Gate, Held};
use std::ops::{Deref, DerefMut};

#[derive(Default)]
pub struct SpinLock<T>(spin::mutex::SpinMutex<T>);

pub struct SpinGuard<'a, T> {
    value: spin::mutex::SpinMutexGuard<'a, T>,
    /// Second, so that no other thread runs until the real lock is free.
    _held: Option<Held>,
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(spin::mutex::SpinMutex::new(value))
    }

    pub fn lock(&self) -> SpinGuard<'_, T> {
        let _held = model::is_running().then(|| Gate::of(self).hold());
        SpinGuard { value: self.0.try_lock().expect("a core wants a lock that it holds"), _held }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
