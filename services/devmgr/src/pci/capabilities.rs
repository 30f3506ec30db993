//! A function's lists of capabilities (PCI Express Base Specification 4.0, sections 7.5 to 7.9). They are
//! read once, before a container can write to the function.

use alloc::vec::Vec;
use core::ops::Range;

use super::function::{COMMAND, CONFIG_SIZE, Function};

pub const POWER: u32 = 0x01;
pub const MSI: u32 = 0x05;
pub const HYPERTRANSPORT: u32 = 0x08;
pub const VENDOR: u32 = 0x09;
pub const EXPRESS: u32 = 0x10;
pub const MSIX: u32 = 0x11;
pub const ADVANCED_FEATURES: u32 = 0x13;
pub const ENHANCED_ALLOCATION: u32 = 0x14;

/// Added to the ids of the extended list.
const EXTENDED: u32 = 1 << 16;
pub const ACCESS_CONTROL: u32 = EXTENDED | 0x0d;
pub const ALTERNATIVE_ROUTING: u32 = EXTENDED | 0x0e;
pub const TRANSLATION: u32 = EXTENDED | 0x0f;
pub const SINGLE_ROOT: u32 = EXTENDED | 0x10;
pub const MULTIPLE_ROOTS: u32 = EXTENDED | 0x11;
pub const MULTICAST: u32 = EXTENDED | 0x12;
pub const PAGE_REQUESTS: u32 = EXTENDED | 0x13;
pub const RESIZABLE_BARS: u32 = EXTENDED | 0x15;
pub const ADDRESS_SPACE_IDS: u32 = EXTENDED | 0x1b;
pub const RESIZABLE_VIRTUAL_BARS: u32 = EXTENDED | 0x24;

const POINTER: u32 = 0x34;
/// Where each list's entries may lie.
const STANDARD_SPACE: Range<u32> = 0x40..0x100;
const EXTENDED_SPACE: Range<u32> = 0x100..CONFIG_SIZE;

/// Each one's id and offset.
pub struct Capabilities(Vec<(u32, u32)>);

impl Capabilities {
    pub fn read(function: Function) -> Self {
        const LISTED: u32 = 1 << 20;
        let mut all = Self(Vec::with_capacity(16));
        if function.read(COMMAND) & LISTED != 0 {
            let split = |header: u32| (header & 0xff, header >> 8 & 0xfc);
            all.follow(function, function.read(POINTER) & 0xfc, STANDARD_SPACE, split);
        }
        if all.find(EXPRESS).is_some() {
            let split = |header: u32| (EXTENDED | header & 0xffff, header >> 20 & !3);
            all.follow(function, EXTENDED_SPACE.start, EXTENDED_SPACE, split);
        }
        all
    }

    /// `split` takes a header apart into the id and the next offset. A list may loop.
    fn follow(
        &mut self,
        function: Function,
        mut at: u32,
        space: Range<u32>,
        split: impl Fn(u32) -> (u32, u32),
    ) {
        while space.contains(&at) && self.0.iter().all(|seen| seen.1 != at) {
            let (id, next) = split(function.read(at));
            self.0.push((id, at));
            at = next;
        }
    }

    pub fn find(&self, id: u32) -> Option<u32> {
        self.0.iter().find(|it| it.0 == id).map(|it| it.1)
    }

    /// The id and offset of the last one that starts by `register`, in the same space.
    pub fn before(&self, register: u32) -> Option<(u32, u32)> {
        let is_extended = |at| EXTENDED_SPACE.contains(&at);
        let earlier =
            |it: &(u32, u32)| it.1 <= register && is_extended(it.1) == is_extended(register);
        self.0.iter().copied().filter(earlier).max_by_key(|it| it.1)
    }
}

/// Whether a bridge is a root port, or either kind of a switch's.
pub fn is_port(bridge: Function) -> bool {
    let kind = |at| bridge.read(at) >> 20 & 0xf;
    matches!(Capabilities::read(bridge).find(EXPRESS).map(kind), Some(4..=6))
}
