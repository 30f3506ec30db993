//! A device that has been found, and the system file's word on whose it is.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Claim;
use tessera_runtime::Errno;
use tessera_runtime::abi::bundle::DeviceRule;
use zerocopy::FromZeros;

use crate::iommu::Path;
use crate::pci::Function;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub number: u32,
    pub edge: bool,
}

/// How a bus reaches RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaView {
    /// What a physical address gains on the bus. It may wrap around.
    pub offset: u64,
    /// The first physical address that is out of reach.
    pub limit: u64,
    pub coherent: bool,
}

impl DmaView {
    /// Many devices have only 32 address bits, so none is given more.
    pub const fn direct(coherent: bool) -> Self {
        Self { offset: 0, limit: 1 << 32, coherent }
    }
}

pub struct Device {
    /// The domain that the policy gives it to.
    pub owner: u32,
    /// What its container is told, less the addresses that mapping gives.
    pub claim: Claim,
    /// Its regions are I/O ports.
    pub has_ports: bool,
    pub line: Option<Line>,
    /// All of a node's, as `Hardware::connect_line` numbers them.
    pub lines: Vec<Option<Line>>,
    pub dma: DmaView,
    /// `None` if it can reach all of RAM.
    pub iommu: Option<Path>,
    pub function: Option<Function>,
    /// Those of its node in the device tree: each a name, a NUL byte and a value.
    pub properties: Vec<Vec<u8>>,
    /// Likewise of the nodes below, as `Hardware::child_property` gives them.
    pub children: Vec<Vec<u8>>,
}

impl Device {
    /// A device that is not on PCI.
    pub fn named(rule: &DeviceRule, regions: &[Range<u64>], dma: DmaView) -> Self {
        let mut claim = Claim { compatible: rule.name, ..Claim::new_zeroed() };
        for (region, range) in claim.regions.iter_mut().zip(regions) {
            (region.physical, region.len) = (range.start, range.end - range.start);
        }
        Self {
            owner: rule.domain,
            claim,
            has_ports: false,
            line: None,
            lines: Vec::new(),
            children: Vec::new(),
            dma,
            iommu: None,
            function: None,
            properties: Vec::new(),
        }
    }

    /// As `Hardware::property`.
    pub fn property(&self, nth: u32, into: &mut [u8]) -> Result<usize> {
        copy_out(self.properties.get(nth as usize), into)
    }

    pub fn child_property(&self, nth: u32, into: &mut [u8]) -> Result<usize> {
        copy_out(self.children.get(nth as usize), into)
    }

    /// The physical addresses of its registers.
    pub fn registers(&self) -> impl Iterator<Item = Range<u64>> {
        let regions = self.claim.regions.iter().filter(|it| it.len != 0 && !self.has_ports);
        regions.map(|region| region.physical..region.physical + region.len)
    }
}

fn copy_out(property: Option<&Vec<u8>>, into: &mut [u8]) -> Result<usize> {
    let property = property.ok_or(Errno::ENOENT)?;
    into.get_mut(..property.len()).ok_or(Errno::E2BIG)?.copy_from_slice(property);
    Ok(property.len())
}

pub struct Policy(pub Vec<DeviceRule>);

impl Policy {
    /// A rule for one place comes before one for every place, and then the one that says the most.
    fn find(&self, place: u64, fits: impl Fn(&DeviceRule) -> bool) -> Option<&DeviceRule> {
        let is_here = |rule: &DeviceRule| [place, DeviceRule::ANYWHERE].contains(&rule.place);
        let rules = self.0.iter().filter(|rule| is_here(rule) && fits(rule));
        rules.max_by_key(|rule| (rule.place == place, rule.class_mask == 0, rule.class_mask))
    }

    pub fn mentions(&self, name: &[u8]) -> bool {
        self.0.iter().any(|rule| rule.is_named(name))
    }

    /// `address` is that of the device's first registers.
    pub fn for_name(&self, name: &[u8], address: u64) -> Option<&DeviceRule> {
        self.find(address, |rule| rule.is_named(name))
    }

    /// `id` is the first word of the function's configuration space.
    pub fn for_function(&self, id: u32, class: u32, location: u32) -> Option<&DeviceRule> {
        self.find(location.into(), |rule| match rule.class_mask {
            0 => rule.name[0] == 0 && rule.pci_id == id,
            mask => class & mask == rule.class,
        })
    }
}
