//! Checks what the container says of a controller and its namespaces.

use tessera_interfaces::Result;
use tessera_interfaces::disks::Geometry;
use tessera_interfaces::nvme_twin::{Controller, MAX_NAMESPACES, Namespace};
use tessera_runtime::Errno;

use super::queues::MOST_ENTRIES;
use crate::disk::pages::{GROUP, PAGE};
use crate::watchdog::Ticks;

#[derive(Clone, Copy)]
pub struct Limits {
    pub location: u32,
    pub queue: u16,
    pub depth: u32,
    /// The offsets of the submission queue's and the completion queue's, in their page.
    pub doorbells: [usize; 2],
    /// The most bytes in a command: whole pages.
    pub largest: u32,
    pub has_cache: bool,
    /// In ticks.
    pub timeout: u32,
}

impl Limits {
    pub fn of(controller: &Controller) -> Result<Self> {
        let Controller { location, queue, depth, stride, largest, .. } = *controller;
        // Queue 0 is the admin queue, which is the container's.
        let queue = u16::try_from(queue).ok().filter(|&id| id != 0).ok_or(Errno::EINVAL)?;
        let doorbells = [0, 1].map(|nth| (2 * usize::from(queue) + nth) * stride as usize);
        let largest = ((largest as usize / PAGE).min(GROUP) * PAGE) as u32;
        let rings = stride >= 4 && stride.is_power_of_two() && doorbells[1] < PAGE;
        if !rings || depth < 2 || largest == 0 {
            return Err(Errno::EINVAL);
        }
        let (depth, has_cache) = (depth.min(MOST_ENTRIES), controller.has_cache != 0);
        let timeout = Ticks::covering(controller.timeout_seconds);
        Ok(Self { location, queue, depth, doorbells, largest, has_cache, timeout })
    }
}

pub fn geometry(namespace: &Namespace) -> Result<Geometry> {
    let Namespace { sectors, sector, id, read_only, .. } = *namespace;
    let is_usable = sector.is_power_of_two()
        && (512..=PAGE as u32).contains(&sector)
        && (1..=MAX_NAMESPACES as u32).contains(&id);
    let bytes = sectors.checked_mul(sector.into()).filter(|_| is_usable).ok_or(Errno::EINVAL)?;
    Ok(Geometry { bytes, sector, read_only: (read_only != 0).into() })
}
