//! The spin lock of a kernel with lock counters.

use core::panic::Location;

use spin::Once;

use crate::SpinGuard;

/// Hears of each lock that is about to be taken: its address, and where that happens.
pub static OBSERVER: Once<fn(u64, &Location)> = Once::new();

#[derive(Default)]
pub struct SpinLock<T>(crate::sync::SpinLock<T>);

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(crate::sync::SpinLock::new(value))
    }

    #[track_caller]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        if let Some(observer) = OBSERVER.get() {
            observer(core::ptr::from_ref(self) as u64, Location::caller());
        }
        self.0.lock()
    }
}
