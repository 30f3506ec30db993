//! Rust's `core`, with other atomics. A crate that depends on this one under the name `core` has all of
//! its atomics swapped, with no change to its source.
//!
//! They keep the real ones' layout and `const` constructors, and are real until a [`model`] runs.

mod atomic;
pub mod model;

pub use core::*;

pub mod sync {
    pub mod atomic {
        pub use core::sync::atomic::{Ordering, compiler_fence};

        pub use crate::atomic::*;
    }
}

pub mod hint {
    pub use core::hint::*;

    /// In a model, lets the thread that is being waited for go on.
    pub fn spin_loop() {
        if crate::model::is_running() {
            loom::thread::yield_now()
        } else {
            std::thread::yield_now()
        }
    }
}
