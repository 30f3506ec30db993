//! Calls about where a handler's frame lies, and returning through it.

use crate::signal::{AltStack, force_segmentation_fault};
use crate::task::Task;
use crate::user::UserPtr;
use crate::{Result, arch};

pub fn sigaltstack(task: &mut Task, new: UserPtr<AltStack>, old: UserPtr<AltStack>) -> Result<()> {
    let sp = arch::stack_pointer(&task.regs);
    let previous = task.signals.stack.seen_from(sp);
    if let Some(new) = new.read_optional()? {
        task.signals.stack.change(new, sp)?;
    }
    old.write_optional(&previous)
}

pub fn sigreturn(task: &mut Task) -> Result<usize> {
    let Ok(saved) = arch::pop_frame(&mut task.regs) else {
        *arch::result(&mut task.regs) = 0;
        return Err(force_segmentation_fault(false));
    };
    task.set_mask(saved.mask);
    task.tracee.suspended = None;
    // As in Linux, a stack that cannot be put back is no error.
    let _ = task.signals.stack.change(saved.stack, arch::stack_pointer(&task.regs));
    let result = *arch::result(&mut task.regs);
    task.finish_unmasking(result as usize)
}
