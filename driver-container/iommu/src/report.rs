//! Telling the console of blocked DMA, without letting a device flood it or drown out another.

use core::fmt;

use tessera_drivers::delay::{MILLISECOND, SECOND};
use tessera_interfaces::iommu::Names;
use tessera_runtime::Instant;
use tessera_runtime::abi::bundle::Name;
use tessera_runtime::abi::layout::PAGE_SIZE;

/// A device gets this many lines at once, and then one in each interval.
pub const BURST: u64 = 32;
pub const INTERVAL: u64 = SECOND;
/// A transfer faults once for each packet. Those that follow this closely in a page count as one.
const SAME_TRANSFER: u64 = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Access {
        requester: u32,
        address: u64,
        write: bool,
    },
    /// An SMMU's event that has no address, such as one for a requester with no table.
    Event {
        requester: u32,
        kind: u8,
    },
    /// The hardware had no room to record some.
    Overflow,
}

impl Fault {
    pub fn requester(self) -> Option<u32> {
        match self {
            Self::Access { requester, .. } | Self::Event { requester, .. } => Some(requester),
            Self::Overflow => None,
        }
    }

    fn by_page(mut self) -> Self {
        if let Self::Access { address, .. } = &mut self {
            *address -= *address % PAGE_SIZE as u64;
        }
        self
    }
}

pub struct Reporter {
    names: Option<Names>,
    /// When it will have a whole burst again.
    rested: u64,
    /// The last one shown, and when.
    last: Option<(Fault, u64)>,
    hidden: u64,
}

impl Reporter {
    pub fn new(names: Option<Names>) -> Self {
        Self { names, rested: 0, last: None, hidden: 0 }
    }

    pub fn report(&mut self, fault: Fault, now: Instant, print: impl FnOnce(fmt::Arguments)) {
        let Instant(now) = now;
        if self.last.is_some_and(|(last, at)| last == fault.by_page() && now < at + SAME_TRANSFER) {
            return;
        }
        if self.rested > now + (BURST - 1) * INTERVAL {
            self.hidden += 1;
            return;
        }
        (self.rested, self.last) = (self.rested.max(now) + INTERVAL, Some((fault.by_page(), now)));
        let hidden = core::mem::take(&mut self.hidden);
        let who = |f: &mut fmt::Formatter, requester: u32| match self.names {
            Some(Names { device, container }) => {
                write!(f, "{} of {}", Name(device).as_str(), Name(container).as_str())
            }
            None => write!(f, "requester {requester:#06x}, which has no leave for DMA"),
        };
        let line = fmt::from_fn(|f| {
            match fault {
                Fault::Access { requester, address, write } => {
                    let what = if write { "write to" } else { "read from" };
                    write!(f, "blocked a {what} {address:#x} by ")?;
                    who(f, requester)?;
                }
                Fault::Event { requester, kind } => {
                    write!(f, "blocked an access (event {kind:#04x}) by ")?;
                    who(f, requester)?;
                }
                Fault::Overflow => f.write_str("blocked more accesses than could be recorded")?,
            }
            if hidden == 0 { Ok(()) } else { write!(f, "; {hidden} before it were not shown") }
        });
        print(format_args!("{line}"));
    }
}
