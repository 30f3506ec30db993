//! The energy model, and the cores' frequencies.

pub use tessera_runtime::abi::bundle::{Cluster, Point};
use tessera_runtime::{interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// The capacity of the fastest cores.
pub const FULL_CAPACITY: u32 = 1024;

/// How a cluster's frequency is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Governor {
    /// The lowest at which its busiest core has a fifth of its time to spare.
    OnDemand,
    Performance,
    PowerSave,
}

word!(
    enum Governor {
        OnDemand,
        Performance,
        PowerSave,
    }
);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ClusterState {
    /// It has only the cores that exist, and only the points that it can be set to.
    pub cluster: Cluster,
    /// What the governor has asked for, and what the clock says that it runs at.
    pub wanted_kilohertz: u32,
    pub kilohertz: u32,
}

/// Served by power, for fs. A cluster is named by any of its cores. `ENODEV` if the model has no such core.
#[interface("power")]
pub trait Power {
    fn cluster(&self, core: u32, into: &mut ClusterState) -> Result<Governor>;
    fn set_governor(&self, core: u32, governor: Governor) -> Result<()>;
    /// Whether threads are placed by the model.
    fn steers(&self) -> Result<bool>;
    /// `EOPNOTSUPP` to turn that on, unless the model has every core and they differ.
    fn set_steering(&self, on: bool) -> Result<()>;
}

/// Served by devmgr, for power.
#[interface("core-model")]
pub trait CoreModel {
    /// What firmware says of the cores, as far as it fits. Returns how many clusters that is.
    fn clusters(&self, into: &mut [Cluster]) -> Result<usize>;
}

/// Served by driver containers, for power. `ENODEV` from one that has no clock for that core.
#[interface("core-clock")]
pub trait CoreClock {
    /// The lowest and the highest frequency, in kilohertz.
    fn range(&self, core: u32) -> Result<(u32, u32)>;
    /// Asks for a frequency, for the core and those that share its clock. Returns the one that it then has.
    fn set(&self, core: u32, kilohertz: u32) -> Result<u32>;
}
