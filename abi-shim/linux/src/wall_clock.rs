//! Waits that follow the wall clock.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_interfaces::processes::Persona;

use crate::task::Task;

/// While this lives, setting the wall clock interrupts the thread. No handler runs, so its call
/// begins again, and must then work its deadline out anew.
pub struct WallClockWatch(&'static Persona);

impl Task {
    /// It must come before the wall clock is read.
    pub fn watch_wall_clock(&self) -> WallClockWatch {
        self.persona.on_wall_clock.store(1, SeqCst);
        WallClockWatch(self.persona)
    }
}

impl Drop for WallClockWatch {
    fn drop(&mut self) {
        self.0.on_wall_clock.store(0, Relaxed);
    }
}
