//! The end of booting: the kernel's code is fixed for good, and the monitor takes charge of it.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spin::Once;
use tessera_abi::layout::PAGE_SIZE;
use tessera_guards::Guard;
use tessera_monitor::Monitor;

use super::mmu::{self, physical};
use crate::Pte;
use crate::paging::KERNEL;

unsafe extern "C" {
    static _start: u8;
    static __boot_end: u8;
    static __text_end: u8;
    static __rodata_end: u8;
}

const WANTED: bool = cfg!(feature = "monitor");

static INSTALLED: AtomicBool = AtomicBool::new(false);
static MONITOR: Once<Monitor> = Once::new();

/// Boot code installs the monitor if the loader leaves it at EL2.
pub fn note_entry_level(level: u64) {
    INSTALLED.store(level == 2, Relaxed);
}

/// The instructions before and at `address`, if they are in the core's lasting code.
#[inline]
pub fn instructions_around(address: u64) -> Option<[u32; 2]> {
    let code = &raw const __boot_end as u64 + 4..&raw const __text_end as u64;
    // SAFETY: that code is mapped, and never changes.
    code.contains(&address).then(|| unsafe { *(((address & !3) - 4) as *const [u32; 2]) })
}

/// Fixes what kernel mode can execute, if the kernel has the monitor. It comes after every IC1 image has
/// been loaded, and before `start_secondaries`. An error says why the system goes on without.
#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn seal() -> Result<(), &'static str> {
    if !WANTED {
        return Ok(());
    }
    if !INSTALLED.load(Relaxed) {
        return Err("this CPU did not start at EL2");
    }
    let (text, end) = (&raw const __text_end as u64, &raw const __rodata_end as u64);
    let constants = physical(text)..physical(text) + (end - text);
    // SAFETY: every core starts at the same level, and no other has started yet.
    let monitor = unsafe {
        let monitor = Monitor::begin(&raw const _start as u64..text);
        assert!(
            !is_sealed() || monitor.seal(constants),
            "the kernel's code is too scattered to seal"
        );
        monitor
    };
    MONITOR.call_once(|| monitor);
    Ok(())
}

/// If it is there, and can run guests.
#[inline]
pub fn monitor() -> Option<Monitor> {
    MONITOR.get().copied().filter(|_| crate::HAS_GUESTS)
}

fn is_sealed() -> bool {
    Guard::Seal.is_on()
}

/// Each core does this before it runs a service. After it, the core can start no other.
#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn confine() {
    let Some(monitor) = MONITOR.get().filter(|_| WANTED) else { return };
    if is_sealed() {
        monitor.confine();
    }
    if Guard::RegisterTraps.is_on() {
        monitor.trap();
    }
}

/// That code writes registers which nothing checks, so a service must not be able to jump to it.
pub fn unmap_boot_code() {
    if Guard::BootCode.is_on() {
        let mut table = KERNEL.lock();
        for page in (&raw const _start as u64..&raw const __boot_end as u64).step_by(PAGE_SIZE) {
            table.existing_entry(page).expect("boot code made this table").set(Pte::EMPTY);
        }
        mmu::flush_kernel();
    }
}
