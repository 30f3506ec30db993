//! Walking PCI buses. Where firmware has not set them up, this numbers them and places registers too.

mod capabilities;
mod control;
mod function;
mod messages;
mod reset;

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Claim;
use tessera_runtime::log;
use zerocopy::FromZeros;

pub use self::control::Control;
pub use self::function::{Config, Function};
pub use self::messages::{MSIX_ENTRY, Message};
use crate::device::{Device, DmaView, Line, Policy};
use crate::iommu::{self, Cover, Hop};

/// A bridge's window moves in steps of this size.
const BRIDGE_STEP: u64 = 1 << 20;
const MAX_DEPTH: usize = 8;

/// The bus addresses that registers may be given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub free: Range<u64>,
    /// What they gain as physical addresses. It may wrap around.
    pub offset: u64,
}

impl Window {
    /// `len` is a power of two, and the result is aligned to it.
    fn take(&mut self, len: u64) -> Option<u64> {
        let start = self.free.start.checked_next_multiple_of(len)?;
        self.free.start = start.checked_add(len).filter(|&end| end <= self.free.end)?;
        Some(start)
    }

    fn align_for_bridge(&mut self) -> u32 {
        self.free.start = self.free.start.next_multiple_of(BRIDGE_STEP);
        self.free.start as u32
    }
}

/// Where the wired interrupts of the host's own bus lead. A key is a function's address and then a pin.
#[derive(Default)]
pub struct LineMap {
    pub mask: u64,
    pub entries: Vec<(u64, Line)>,
}

pub struct Host {
    /// The physical address of its first bus's configuration space.
    pub config: u64,
    pub buses: Range<u32>,
    /// `None` if firmware has numbered the buses and placed the registers.
    pub window: Option<Window>,
    pub lines: LineMap,
    pub dma: DmaView,
    /// Which IOMMU each function is behind.
    pub covers: Vec<Cover>,
}

/// Makes the configuration space of one bus reachable, given its physical address.
pub type MapBus<'a> = &'a dyn Fn(u64) -> Result<&'static dyn Config>;

pub fn map_bus(physical: u64) -> Result<&'static dyn Config> {
    crate::kernel::map_own(&(physical..physical + (1 << 20)))
}

struct Walk<'a> {
    host: &'a Host,
    policy: &'a Policy,
    map: MapBus<'a>,
    window: Option<Window>,
    /// The highest number that a bus has so far.
    last_bus: u32,
    /// The bridges that lead to the bus being walked, from the host's own on.
    path: Vec<Hop>,
    found: Vec<Device>,
}

/// The functions below `host` that the policy gives to someone. The others are left as they are.
pub fn enumerate(host: &Host, policy: &Policy, map: MapBus) -> Vec<Device> {
    let (window, last_bus) = (host.window.clone(), host.buses.start);
    let mut walk =
        Walk { host, policy, map, window, last_bus, path: Vec::new(), found: Vec::new() };
    walk.bus(last_bus);
    walk.found
}

impl Walk<'_> {
    fn bus(&mut self, number: u32) {
        let physical = self.host.config + (u64::from(number - self.host.buses.start) << 20);
        let Ok(config) = (self.map)(physical) else {
            return log!("cannot reach PCI bus {number}");
        };
        for slot in 0..32 {
            let at = |index| Function::new(config, number << 8 | slot << 3 | index);
            let Some(first) = at(0) else { continue };
            for function in (0..if first.has_siblings() { 8 } else { 1 }).filter_map(at) {
                if function.is_bridge() { self.bridge(function) } else { self.endpoint(function) }
            }
        }
    }

    fn bridge(&mut self, bridge: Function) {
        let below = if self.window.is_some() { self.last_bus + 1 } else { bridge.bus_below() };
        // Numbers only grow, so the walk ends whatever the bridges say.
        if below <= self.last_bus || below >= self.host.buses.end || self.path.len() == MAX_DEPTH {
            return;
        }
        self.last_bus = below;
        let start = self.window.as_mut().map(Window::align_for_bridge);
        if start.is_some() {
            bridge.set_buses(below, self.host.buses.end - 1);
        }
        self.path.push(Hop { location: bridge.location, is_port: capabilities::is_port(bridge) });
        self.bus(below);
        self.path.pop();
        if let Some((start, window)) = start.zip(self.window.as_mut()) {
            bridge.set_buses(below, self.last_bus);
            bridge.set_window(start..window.align_for_bridge());
        }
        bridge.forward();
    }

    /// Each bridge turns the pins by the slot below it (PCI-to-PCI Bridge Architecture 1.2, 9.1).
    fn line(&self, function: &Function) -> Option<Line> {
        let (mut pin, mut location) = (function.pin().checked_sub(1)?, function.location);
        if self.window.is_none() {
            return Some(Line { number: function.firmware_line(), edge: false });
        }
        for bridge in self.path.iter().rev() {
            (pin, location) = ((pin + (location >> 3 & 31)) % 4, bridge.location);
        }
        let LineMap { mask, entries } = &self.host.lines;
        let key = (u64::from(location) << 40 | u64::from(pin + 1)) & mask;
        entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    fn endpoint(&mut self, function: Function) {
        let (id, class, location) = (function.id(), function.class(), function.location);
        let Some(rule) = self.policy.for_function(id, class, location) else { return };
        let Some(regions) = function.place_registers(self.window.as_mut()) else {
            return log!("no room for the registers of PCI function {location:#06x}");
        };
        let (vendor, product) = (id as u16, (id >> 16) as u16);
        self.found.push(Device {
            owner: rule.domain,
            claim: Claim { vendor, product, class, location, regions, ..Claim::new_zeroed() },
            has_ports: false,
            line: self.line(&function),
            lines: Vec::new(),
            children: Vec::new(),
            dma: self.host.dma,
            iommu: iommu::locate(&self.host.covers, &self.path, location),
            function: Some(function),
            properties: Vec::new(),
        });
    }
}
