//! Running at Secure EL1, as Trusted Firmware-A's BL32.
//!
//! Every interrupt is the normal world's, and is left pending for it. The kernel's timer is looked at whenever one
//! comes, and while it idles. So the interrupt controller is never touched.
//!
//! Firmware stops the normal world's timers meanwhile. This world borrows the virtual one to end its own turn.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::layout::MAX_DOMAINS;
use tessera_abi::{Access, Frame};

use super::{mmu, pl011, processor};
use crate::cpu::CPUS;
use crate::kernel::{tessera_boot, tessera_interrupt};
use crate::paging::{Owner, PageTable, Root};
use crate::physical::Registers;
use crate::ram::Image;
use crate::{Interrupt, Machine, Pte, fixed};

/// The first of the dispatcher's calls, which says that this world has started. The others follow it.
pub const RETURN: u64 = 0xbe00_0000;
const CALL_DONE: u64 = RETURN + 5;
const FAST_CALL: u64 = 1 << 31;
const UNKNOWN_FUNCTION: u64 = u32::MAX as u64;
/// I and F, in `ISR_EL1` and in a saved PSTATE.
const INTERRUPTS: u64 = 0xc0;
const TURNS_PER_SECOND: u64 = 1000;

/// What `secure.S` keeps while the normal world runs.
#[repr(C)]
pub struct State {
    pub root: AtomicU64,
    pub stack: AtomicU64,
    pub counter_control: AtomicU64,
    pub next: AtomicU32,
    pub serving: AtomicU32,
}

/// The first core holds the first ticket.
pub static STATE: State = State {
    root: AtomicU64::new(0),
    stack: AtomicU64::new(0),
    counter_control: AtomicU64::new(0),
    next: AtomicU32::new(1),
    serving: AtomicU32::new(0),
};
/// The PSTATE that services run with. It masks interrupts while one is known to be pending, and in a fast call.
pub static MASK: AtomicU64 = AtomicU64::new(INTERRUPTS);
pub static DEADLINE: AtomicU64 = AtomicU64::new(u64::MAX);

unsafe extern "C" {
    fn tessera_secure_entries();
    fn tessera_switch_world(words: &mut [u64; 8]);
}

fn entries() -> u64 {
    mmu::physical(tessera_secure_entries as *const () as u64)
}

pub fn start(image: &Image, load_address: u64) -> ! {
    let world = &image.header.secure;
    fixed::place_at(world, load_address);
    if let [uart @ (1..), hertz] = world.uart {
        // SAFETY: the system file says that it is there.
        pl011::set_up(unsafe { Registers::map(uart, 0x1000) }, hertz as u32);
    }
    let wanted = world.load_address;
    assert!(load_address == wanted, "it is loaded at {load_address:#x}, and built for {wanted:#x}");
    fixed::stock(image.bundle);
    processor::set_up(&CPUS[0]);
    // Firmware leaves the normal world's FP/SIMD registers in place.
    write_register!("cpacr_el1", 0);

    let mut table = PageTable::new_user(MAX_DOMAINS as u16).expect("the pool is new");
    let code = Pte::kernel(Frame::containing(entries()), Access::EXECUTE, Owner::CORE);
    *table.entry(entries()).expect("the pool is new") = Pte(code.0 | mmu::NOT_GLOBAL);
    STATE.root.store(table.root().0, Relaxed);
    tessera_boot(Machine {
        bundle: image.bundle,
        root: Frame(0)..Frame(0),
        tick_scale: processor::tick_scale(),
        seed: processor::random_seed(),
        processor: read_register!("midr_el1"),
    })
}

/// Gives the normal world the results of its last call, and returns its next. The first switch starts it.
pub fn switch_world([a, b, c, d]: [u64; 4]) -> [u64; 8] {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    static HAS_TIMER: AtomicBool = AtomicBool::new(false);
    static OTHERS_DEADLINE: AtomicU64 = AtomicU64::new(0);
    let mut words = match HAS_STARTED.swap(true, Relaxed) {
        true => [CALL_DONE, a, b, c, d, 0, 0, 0],
        false => [RETURN, entries(), 0, 0, 0, 0, 0, 0],
    };
    if HAS_TIMER.swap(false, Relaxed) {
        write_register!("cntv_ctl_el0", 0);
        write_register!("cntv_cval_el0", OTHERS_DEADLINE.load(Relaxed));
    }
    // SAFETY: it keeps the C calling convention, and the user half is put back.
    unsafe { tessera_switch_world(&mut words) };
    mmu::write_root(Root(CPUS[0].root.load(Relaxed)));
    MASK.store(if words[0] & FAST_CALL != 0 { INTERRUPTS } else { 0 }, Relaxed);
    // One that is running is the normal world's, under firmware that leaves it so.
    if read_register!("cntv_ctl_el0") & 0b11 == 0 {
        HAS_TIMER.store(true, Relaxed);
        OTHERS_DEADLINE.store(read_register!("cntv_cval_el0"), Relaxed);
        write_register!("cntv_tval_el0", read_register!("cntfrq_el0") / TURNS_PER_SECOND);
        write_register!("cntv_ctl_el0", 1);
    }
    words
}

/// In place of handling an interrupt.
pub fn poll() {
    if processor::ticks() >= DEADLINE.load(Relaxed) {
        DEADLINE.store(u64::MAX, Relaxed);
        tessera_interrupt(Interrupt::Timer);
    }
    if MASK.load(Relaxed) == 0 && read_register!("isr_el1") & INTERRUPTS != 0 {
        MASK.store(INTERRUPTS, Relaxed);
        tessera_interrupt(Interrupt::NormalWorld);
    }
}

/// After a panic the normal world goes on, and every call of its fails.
pub fn refuse_all() {
    while STATE.root.load(Relaxed) != 0 {
        switch_world([UNKNOWN_FUNCTION, 0, 0, 0]);
    }
}
