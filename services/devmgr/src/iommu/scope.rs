//! Which IOMMU a PCI function is behind, and by which ids that sees it.

use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;

use tessera_runtime::log;

use super::Path;

/// An IOMMU that the system file gives to someone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    /// The physical address of its registers; 0 if firmware's description of it makes no sense.
    pub address: u64,
    pub domain: u32,
}

/// Some of the functions below a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those whose locations are in `range` once they are masked. Their ids count from `base`.
    Locations { mask: u32, range: Range<u32>, base: u32 },
    /// The one that these slots and functions lead to from `bus`, and all below it. Ids are locations.
    Branch { bus: u32, steps: Vec<u32> },
}

impl Scope {
    pub const ALL: Self = Self::Locations { mask: !0, range: 0..1 << 16, base: 0 };

    fn id(&self, location: u32) -> Option<u32> {
        let Self::Locations { mask, range, base } = self else { return Some(location) };
        let location = Some(location & mask).filter(|it| range.contains(it))?;
        base.checked_add(location - range.start)
    }

    /// `way` is the locations of the bridges above a function, and then its own. It is seen as `seen`.
    fn holds(&self, way: &[u32], seen: u32) -> bool {
        let Self::Branch { bus, steps } = self else { return self.id(seen).is_some() };
        let rest = way.iter().skip_while(|&&location| location >> 8 != *bus);
        rest.map(|location| location & 0xff).take(steps.len()).eq(steps.iter().copied())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cover {
    /// `None` if the system file gives it to nobody, so that it stays off.
    pub unit: Option<Unit>,
    pub scope: Scope,
}

/// A bridge on the way to a function.
#[derive(Clone, Copy)]
pub struct Hop {
    pub location: u32,
    /// It is a port of PCI Express, so it passes requests on with the ids that they came with.
    pub is_port: bool,
}

/// The first of `covers` that holds the function decides.
pub fn locate(covers: &[Cover], bridges: &[Hop], location: u32) -> Option<Path> {
    covers.iter().find(|cover| cover.unit.is_some())?;
    let way = Vec::from_iter(bridges.iter().map(|hop| hop.location).chain([location]));
    // Any other bridge may make a request in its own name, or in that of the first function below it.
    let masks = bridges.iter().zip(&way[1..]).filter(|(hop, _)| !hop.is_port);
    let mut seen = Vec::from_iter(masks.flat_map(|(hop, below)| [hop.location, below & !0xff]));
    seen.push(location);

    let name = format!("{:02x}:{:02x}.{}", location >> 8, location >> 3 & 31, location & 7);
    let cover = covers.iter().find(|cover| seen.iter().any(|&it| cover.scope.holds(&way, it)));
    let Some(Cover { unit: Some(unit), scope }) = cover else {
        log!("{name} is behind no IOMMU that is in use, so it can reach all of RAM");
        return None;
    };
    let mut requesters = vec![];
    for id in seen.into_iter().filter_map(|it| scope.id(it)) {
        if !requesters.contains(&id) {
            requesters.push(id);
        }
    }
    Some(Path::new(*unit, requesters, &name))
}
