//! The alternate stack for signal handlers.

use linux_raw_sys::general::{MINSIGSTKSZ, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;

/// `stack_t`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct AltStack {
    base: u64,
    flags: u32,
    padding: u32,
    size: u64,
}

impl Default for AltStack {
    fn default() -> Self {
        Self { base: 0, flags: SS_DISABLE, padding: 0, size: 0 }
    }
}

impl AltStack {
    /// One that disarms itself never counts as in use.
    fn holds(&self, sp: u64) -> bool {
        self.flags & SS_AUTODISARM == 0 && sp > self.base && sp - self.base <= self.size
    }

    /// As `sigaltstack` reports it to a thread at `sp`.
    pub fn seen_from(&self, sp: u64) -> Self {
        let in_use = if self.holds(sp) { SS_ONSTACK } else { 0 };
        let state = if self.size == 0 { SS_DISABLE } else { in_use };
        Self { flags: state | self.flags & SS_AUTODISARM, ..*self }
    }

    pub fn change(&mut self, new: Self, sp: u64) -> Result<()> {
        if self.holds(sp) {
            return Err(Errno::EPERM);
        }
        *self = match new.flags & !SS_AUTODISARM {
            SS_DISABLE => Self { flags: new.flags, ..Self::default() },
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ.into() => return Err(Errno::ENOMEM),
            0 | SS_ONSTACK => Self { padding: 0, ..new },
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }

    /// The top and the floor of the room for a frame, for a thread at `sp`.
    pub(super) fn room(&self, sp: u64, wanted: bool) -> (u64, u64) {
        if self.holds(sp) {
            (sp, self.base)
        } else if wanted && self.size != 0 {
            (self.base.wrapping_add(self.size), self.base)
        } else {
            (sp, 0)
        }
    }

    pub(super) fn handler_entered(&mut self) {
        if self.flags & SS_AUTODISARM != 0 {
            *self = Self::default();
        }
    }
}
