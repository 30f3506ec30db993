//! The services' lives: served by init, for fs. A service here is a domain, and goes by its number.

use tessera_runtime::abi::bundle::Name;
use tessera_runtime::{Errno, interface, word};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// It has ended, and has not finished starting again.
    Restarting,
    /// It has ended for good.
    Stopped,
}

word!(
    enum State {
        Running,
        Restarting,
        Stopped,
    }
);

/// Each gives `EINVAL` for a number that is no service's. Those that are run from 1 without a gap.
#[interface("supervisor")]
pub trait Supervisor {
    fn name(&self, service: u32, into: &mut Name) -> Result<()>;
    fn state(&self, service: u32) -> Result<State>;
    /// How many of its starts are over, whether or not they succeeded.
    fn starts(&self, service: u32) -> Result<u32>;
    /// Ends it as a fault would. `EPERM` if that would be a panic, and `ESRCH` if it has ended already.
    fn kill(&self, service: u32) -> Result<()>;
    /// The monotonic clock's nanoseconds when its last fault, hang or kill was detected; or 0.
    fn ended(&self, _service: u32) -> Result<u64> {
        Err(Errno::ENOSYS)
    }
}
