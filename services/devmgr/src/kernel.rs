//! What a container's devices need of the core. Host tests put a model in this file's place.

use alloc::boxed::Box;
use core::ops::Range;

use tessera_interfaces::Result;
pub use tessera_runtime::native::devices::*;
pub use tessera_runtime::time::now;

use crate::pci::Config;

/// Maps registers into devmgr, for good.
pub fn map_own(physical: &Range<u64>) -> Result<&'static dyn Config> {
    Ok(Box::leak(Box::new(Registers::map(physical)?)))
}
