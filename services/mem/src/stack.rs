//! Regions that grow down when the page below them is touched.

use tessera_interfaces::Result;
use tessera_interfaces::memory::FAULT_UNMAPPED;
use tessera_runtime::{Access, Errno};

use crate::PAGE;
use crate::regions::{GUARD_GAP, Region, Traits};
use crate::space::Editor;

/// The first thread's stack grows by this much at a time, so that the core can serve most faults.
const STEP: u64 = 32 * PAGE;

impl Editor<'_> {
    /// Extends the region above the unmapped `address` over it, if that is a stack and may grow.
    #[cold]
    pub fn grow_stack(&mut self, address: u64) -> Result<()> {
        let above = self.space.regions.above(address).next();
        let stack = *above.filter(|above| above.has(Traits::GROWS_DOWN)).ok_or(FAULT_UNMAPPED)?;
        let in_steps = stack.end == self.space.stack_end && !stack.has(Traits::LOCKED);
        if in_steps && self.grow_to(&stack, address & !(STEP - 1)).is_ok() {
            return Ok(());
        }
        self.grow_to(&stack, address & !(PAGE - 1)).map_err(|_| FAULT_UNMAPPED)
    }

    fn grow_to(&mut self, stack: &Region, start: u64) -> Result<()> {
        let floor = self.space.regions.below(stack.start).map_or(PAGE, |below| {
            // A region that cannot be touched is a guard in itself.
            let harmless = below.access.is_empty() || below.has(Traits::GROWS_DOWN);
            below.end + if harmless { 0 } else { GUARD_GAP }
        });
        if start < floor || stack.end - start > self.space.settings.stack {
            return Err(Errno::ENOMEM);
        }
        let more = Region { start, end: stack.start, ..*stack };
        self.admit_new(&more)?;
        self.insert(more);
        Ok(())
    }

    /// `mprotect` from the lowest page of the first stack in a range.
    pub fn protect_stack(&mut self, start: u64, end: u64, access: Access) -> Result<()> {
        let first = *self.space.regions.overlapping(start..end).next().ok_or(Errno::ENOMEM)?;
        if !first.has(Traits::GROWS_DOWN) {
            return Err(Errno::EINVAL);
        }
        self.protect(first.start..end, access)
    }
}
