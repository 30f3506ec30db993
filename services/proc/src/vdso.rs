//! The two pages of the vDSO, which every program gets: its data, and above that its code.

use core::sync::atomic::{Ordering::Release, fence};

use linux_raw_sys::general as linux;
use tessera_interfaces::Result;
use tessera_interfaces::blocks::{BlockAccess, BlockId, Label};
use tessera_interfaces::clocks::Zone;
use tessera_interfaces::memory::Segment;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::Once;
use tessera_runtime::{Access, Peer, info, time};
use tessera_vdso::{Data, ELSEWHERE, IMAGE, RESTORER};
use zerocopy::{IntoBytes, transmute};

const PAGE: u64 = PAGE_SIZE as u64;

#[derive(Default)]
pub struct Vdso {
    memory: Peer<dyn BlockAccess>,
    /// The data and the code, once proc has started.
    pages: Once<[BlockId; 2]>,
}

/// Where the pages are in one program.
#[derive(Clone, Copy)]
pub struct Place(u64);

impl Place {
    /// There they share a page table with the stack, and a page apart nothing runs on into them.
    pub fn above_stack(top: u64) -> Self {
        Self(top + PAGE)
    }

    /// For `AT_SYSINFO_EHDR`.
    pub fn header(self) -> u64 {
        self.0 + PAGE
    }

    /// For [`Program`](tessera_interfaces::processes::Program).
    pub fn restorer(self) -> u64 {
        if RESTORER == 0 { 0 } else { self.header() + RESTORER }
    }
}

impl Vdso {
    pub fn start(&self) -> Result<()> {
        let data = self.memory.create_page(Label::VDSO_DATA)?;
        let code = self.memory.create_page(Label::VDSO)?;
        self.memory.write_page(code, 0, IMAGE)?;
        self.pages.get_or_init(|| [data, code]);
        self.update(0, Zone::default(), 0, || Ok(()))
    }

    pub fn segments(&self, place: Place) -> impl Iterator<Item = Segment> {
        let parts = [(place.0, Access::READ), (place.header(), Access::READ | Access::EXECUTE)];
        self.pages.get().into_iter().flatten().zip(parts).map(|(&block, (address, access))| {
            Segment { address, len: PAGE, access: access.bits(), block, ..Segment::default() }
        })
    }

    /// Runs `change` while programs are sent to the system calls, so that no reading of theirs is
    /// older than one of those, and then shows them the clocks. Each `version` is a new one.
    pub fn update(
        &self,
        version: u64,
        zone: Zone,
        tai_offset: u64,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(&[page, _]) = self.pages.get() else { return change() };
        let (changing, settled) = (2 * version + 1, 2 * version + 2);
        self.memory.write_page(page, 0, changing.as_bytes())?;
        fence(Release);
        let outcome = change();
        let offsets = core::array::from_fn(|clock| match clock as u32 {
            linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE => time::epoch(),
            linux::CLOCK_TAI => time::epoch() + tai_offset,
            linux::CLOCK_MONOTONIC
            | linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_BOOTTIME => 0,
            _ => ELSEWHERE,
        });
        let (tick_scale, zone) = (info().tick_scale, transmute!(zone));
        let data = Data { sequence: changing, tick_scale, zone, offsets };
        self.memory.write_page(page, 0, data.as_bytes())?;
        // A call to mem is only a copy, and promises no order.
        fence(Release);
        self.memory.write_page(page, 0, settled.as_bytes()).and(outcome)
    }
}
