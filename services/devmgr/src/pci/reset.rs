//! Stopping and resetting the function of a container that has ended (PCI Express Base Specification 4.0,
//! sections 5.9 and 6.6.2). Nothing here waits: it says when to come back, so that functions reset together.

use tessera_runtime::Instant;

use super::capabilities::{ADVANCED_FEATURES, EXPRESS, POWER};
use super::control::{Control, DEVICE_CONTROL, POWER_CONTROL};
use super::function::{MASTER, NO_LINE};
use crate::kernel::now;

const MILLISECOND: u64 = 1_000_000;
const WAKING: u64 = 10 * MILLISECOND;
const DRAINING: u64 = 100 * MILLISECOND;
const RESETTING: u64 = 100 * MILLISECOND;
/// After that, a function may ask for more time.
const RETRYING: u64 = 900 * MILLISECOND;

/// Each has the time at which it ends, at the latest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The container has not written to its configuration, and resets the device in its own way.
    Untouched,
    Written,
    /// It is on its way from a low-power state.
    Waking(Instant),
    /// Answers to its last requests may still come.
    Draining(Instant),
    Resetting(Instant),
    Retrying(Instant),
}

/// A byte of configuration space, and a bit of it.
type Flag = (u32, u32);

impl Control {
    fn is_set(&self, (offset, bit): Flag) -> bool {
        self.function.read(offset & !3) >> (8 * (offset & 3)) & bit != 0
    }

    /// If it has a function-level reset: the flag that says that transactions are pending, and the one that starts it.
    fn reset_flags(&self) -> Option<(Flag, Flag)> {
        let express = self.capabilities.find(EXPRESS).filter(|at| self.is_set((at + 7, 0x10)));
        express.map(|at| ((at + 10, 0x20), (at + 9, 0x80))).or_else(|| {
            let at =
                self.capabilities.find(ADVANCED_FEATURES).filter(|at| self.is_set((at + 3, 2)))?;
            Some(((at + 5, 1), (at + 4, 1)))
        })
    }

    /// Ends its DMA and interrupts, and starts to reset it if its container has configured it.
    pub fn stop(&mut self) {
        if !matches!(self.stage, Stage::Untouched | Stage::Written) {
            return;
        }
        self.adjust(NO_LINE, MASTER);
        self.silence();
        if self.stage != Stage::Written {
            return;
        }
        self.stage = match self.capabilities.find(POWER).filter(|_| self.is_asleep()) {
            Some(at) => {
                self.function.write_sized(at + POWER_CONTROL, 2, 0);
                Stage::Waking(now().after(WAKING))
            }
            None => Stage::Draining(now().after(DRAINING)),
        };
        self.recover();
    }

    /// Takes a reset as far as it can go. Returns when to call again, or `None` if the function is ready.
    pub fn recover(&mut self) -> Option<Instant> {
        let soon = || Some(now().after(MILLISECOND));
        loop {
            self.stage = match self.stage {
                Stage::Untouched | Stage::Written => return None,
                Stage::Waking(end) | Stage::Resetting(end) if now() < end => return Some(end),
                Stage::Waking(_) => Stage::Draining(now().after(DRAINING)),
                Stage::Draining(end) => match self.reset_flags() {
                    Some((pending, _)) if self.is_set(pending) && now() < end => return soon(),
                    Some((_, (offset, start))) => {
                        self.function.write_sized(offset, 1, start);
                        Stage::Resetting(now().after(RESETTING))
                    }
                    None => self.restore(),
                },
                Stage::Resetting(_) => Stage::Retrying(now().after(RETRYING)),
                // A vendor of 1 is how the host passes on that request.
                Stage::Retrying(end)
                    if matches!(self.function.id() as u16, 1 | u16::MAX) && now() < end =>
                {
                    return soon();
                }
                Stage::Retrying(_) => self.restore(),
            };
        }
    }

    /// Leaves it off. A claim puts its BARs back, and turns them on.
    fn restore(&mut self) -> Stage {
        self.adjust(NO_LINE, u32::MAX);
        self.silence();
        if let Some(at) = self.capabilities.find(EXPRESS) {
            self.function.write_sized(at + DEVICE_CONTROL, 2, self.device_control);
        }
        Stage::Untouched
    }
}
