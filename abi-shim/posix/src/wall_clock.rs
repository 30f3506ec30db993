//! The wall clock's epoch, of which the library has only a copy.

use core::sync::atomic::Ordering::SeqCst;

use tessera_interfaces::programs::Request;
use tessera_runtime::info;

use crate::STEWARD;
use crate::arch::ask;
use crate::task::Task;

/// It must come before the wall clock is read.
pub fn refresh() {
    info().epoch.store(ask(Request::Epoch, []).unwrap_or(0), SeqCst);
}

/// While this lives, setting the wall clock interrupts the thread.
pub struct WallClockWatch;

impl Task {
    pub fn watch_wall_clock(&self) -> WallClockWatch {
        let _ = STEWARD.follow_wall_clock(true);
        refresh();
        WallClockWatch
    }
}

impl Drop for WallClockWatch {
    fn drop(&mut self) {
        let _ = STEWARD.follow_wall_clock(false);
    }
}
