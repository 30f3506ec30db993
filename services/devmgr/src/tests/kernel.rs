//! A model of the core, with a clock that moves only when it is told to.

use std::cell::RefCell;
use std::ops::Range;

use tessera_interfaces::Result;
pub use tessera_runtime::native::devices::*;
use tessera_runtime::{Errno, Frame, Instant};

use crate::pci::Config;

pub const DOORBELL: u64 = 0x1_0808_0040;

#[derive(Default)]
pub struct Core {
    pub now: u64,
    /// The bit and number of each line that is bound.
    pub lines: Vec<(u32, u32)>,
    /// The bits of each binding of messages. The first bit's data is 100 more.
    pub messages: Vec<Range<u32>>,
    pub spare_vectors: usize,
    /// What devmgr gets when it maps a table, and how often it has.
    pub table: Option<&'static dyn Config>,
    pub mappings: u32,
}

thread_local!(static CORE: RefCell<Core> = RefCell::default());

pub fn core<R>(act: impl FnOnce(&mut Core) -> R) -> R {
    CORE.with_borrow_mut(act)
}

pub fn now() -> Instant {
    Instant(core(|core| core.now))
}

pub fn map_own(_: &Range<u64>) -> Result<&'static dyn Config> {
    core(|core| core.table.inspect(|_| core.mappings += 1).ok_or(Errno::ENOMEM))
}

pub fn map_registers(_: u32, physical: &Range<u64>, _hole: &Range<u64>) -> Result<u64> {
    Ok(physical.start)
}

/// Each domain's starts at as many times 16 MiB.
pub fn create_dma(domain: u32, _len: u64, _limit: u64, _coherent: bool) -> Result<(u64, Frame)> {
    Ok((0x5000_0000, Frame(domain << 12)))
}

pub fn bind_line(_: u32, bit: u32, line: u32, _edge: bool) -> Result<()> {
    core(|core| core.lines.push((bit, line)));
    Ok(())
}

pub fn unbind_lines(_: u32, mask: u64) -> Result<()> {
    core(|core| core.lines.retain(|(bit, _)| mask >> bit & 1 == 0));
    Ok(())
}

pub fn bind_messages(_: u32, bits: Range<u32>, _requester: u32) -> Result<(u64, u32)> {
    core(|core| {
        core.spare_vectors = core.spare_vectors.checked_sub(bits.len()).ok_or(Errno::EINVAL)?;
        core.messages.push(bits.clone());
        Ok((DOORBELL, 100 + bits.start))
    })
}
