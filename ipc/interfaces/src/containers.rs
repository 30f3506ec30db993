//! What other services tell devmgr about driver containers, and ask of them.

use tessera_runtime::interface;

use crate::Result;

/// Served by devmgr, for init.
#[interface("container-ends")]
pub trait ContainerEnds {
    /// A domain has faulted or been killed, and is not yet being restarted. If it is a container, its
    /// devices stop their DMA and interrupts, and their resets begin. This waits for none of them.
    fn ended(&self, domain: u32) -> Result<()>;
}

/// Served by devmgr, for mem.
#[interface("relief")]
pub trait Relief {
    /// Asks containers to release DMA memory. It returns when a chunk has been released, when all have
    /// answered, or within a tenth of a second.
    fn relieve(&self) -> Result<()>;
}
