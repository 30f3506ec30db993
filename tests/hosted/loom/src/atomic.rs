//! The atomic types. Each operation comes down to one of [`memory`]'s four.

use core::ptr;
use core::sync::atomic::Ordering::{self, SeqCst};
use core::sync::atomic::{self as real};

use zerocopy::FromBytes;

pub use crate::model::memory::fence;
use crate::model::memory::{self, Word};

/// What all of them have. `$to` and `$from` turn a value into a `u64` and back.
macro_rules! common {
    ($([$generic:ident])? $name:ident, $type:ty, $to:expr, $from:expr) => {
        impl$(<$generic>)? Word for $name$(<$generic>)? {
            fn get(&self) -> u64 {
                $to(self.0.load(SeqCst))
            }

            fn replace(&self, old: u64, new: u64) -> bool {
                self.0.compare_exchange($from(old), $from(new), SeqCst, SeqCst).is_ok()
            }
        }

        impl$(<$generic>)? Default for $name$(<$generic>)? {
            fn default() -> Self {
                Self(Default::default())
            }
        }

        impl$(<$generic>)? From<$type> for $name$(<$generic>)? {
            fn from(value: $type) -> Self {
                Self::new(value)
            }
        }

        impl$(<$generic>)? $name$(<$generic>)? {
            pub const fn new(value: $type) -> Self {
                Self(real::$name::new(value))
            }

            pub const fn as_ptr(&self) -> *mut $type {
                self.0.as_ptr()
            }

            /// It knows nothing of what a model has stored.
            pub fn get_mut(&mut self) -> &mut $type {
                self.0.get_mut()
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $type {
                $from(memory::load(self, order))
            }

            #[track_caller]
            pub fn store(&self, value: $type, order: Ordering) {
                memory::store(self, $to(value), order);
            }

            #[track_caller]
            pub fn swap(&self, value: $type, order: Ordering) -> $type {
                $from(memory::modify(self, order, &|_| $to(value)))
            }

            #[track_caller]
            pub fn compare_exchange(
                &self,
                old: $type,
                new: $type,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$type, $type> {
                memory::exchange(self, $to(old), $to(new), success, failure).map($from).map_err($from)
            }

            #[track_caller]
            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut change: impl FnMut($type) -> Option<$type>,
            ) -> Result<$type, $type> {
                let mut old = self.load(failure);
                while let Some(new) = change(old) {
                    match self.compare_exchange(old, new, success, failure) {
                        Ok(_) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
                Err(old)
            }
        }
    };
}

macro_rules! fetch {
    ($type:ty, $from:expr; $($method:ident = $operation:path),*) => {$(
        #[track_caller]
        pub fn $method(&self, value: $type, order: Ordering) -> $type {
            $from(memory::modify(self, order, &|old| $operation($from(old), value) as u64))
        }
    )*};
}

macro_rules! integers {
    ($($name:ident: $type:ident),*) => {$(
        #[repr(transparent)]
        #[derive(FromBytes)]
        pub struct $name(real::$name);

        common!($name, $type, |value| value as u64, |word| word as $type);

        impl $name {
            /// # Safety
            /// As for the real one.
            pub unsafe fn from_ptr<'a>(place: *mut $type) -> &'a Self {
                // SAFETY: the caller's promise, and the layout is the same.
                unsafe { &*place.cast() }
            }

            fetch! { $type, |word| word as $type;
                fetch_add = $type::wrapping_add, fetch_sub = $type::wrapping_sub,
                fetch_and = core::ops::BitAnd::bitand, fetch_or = core::ops::BitOr::bitor,
                fetch_max = Ord::max, fetch_min = Ord::min
            }
        }
    )*};
}

integers!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
integers!(AtomicI32: i32, AtomicI64: i64);

#[repr(transparent)]
pub struct AtomicBool(real::AtomicBool);

common!(AtomicBool, bool, u64::from, |word| word != 0);

#[repr(transparent)]
pub struct AtomicPtr<T>(real::AtomicPtr<T>);

common!(
    [T] AtomicPtr,
    *mut T,
    |value: *mut T| value.expose_provenance() as u64,
    |word| ptr::with_exposed_provenance_mut(word as usize)
);
