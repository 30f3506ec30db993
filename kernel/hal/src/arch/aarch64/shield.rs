//! IC1 isolation by watchpoints.
//!
//! Three watchpoints cover the 512 MiB, 1 GiB and 2 GiB beside the domain's slot, which together are
//! the other seven slots, and the fourth covers the frame window. They fire only while PSTATE.D is
//! clear, which it is in a service and never in the core.

use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::layout::{AREA_SIZE, SLOTS_BASE, slot_base};
use tessera_guards::Guard;

use crate::Cpu;
use crate::paging::Root;
use crate::physical::WINDOW;

/// Enabled, for loads and stores of any byte at EL1 and EL0; the size goes in bits 24 to 28.
const WATCH: u64 = 0x1fff;
const OPEN_WINDOW: u32 = 1;
/// Keeps every shield from being 0.
const PRESENT: u32 = 2;

/// What keeps one IC1 domain in. `gate.S` loads one too.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shield {
    /// The low half of the slot's address, and the flags above. It shows what two shields differ in.
    key: u32,
    /// The watchpoints' addresses.
    beside: [u64; 3],
    window_control: u64,
}

impl Shield {
    /// What a CPU needs for it.
    pub const MECHANISM: &str = "four watchpoints";

    /// Whether this CPU can enforce IC1.
    pub fn supported() -> bool {
        (read_register!("id_aa64dfr0_el1") >> 20) & 0xf >= 3
    }

    pub fn new(slot: u8, window: bool) -> Self {
        Self::around(slot_base(slot), window)
    }

    fn around(base: u64, window: bool) -> Self {
        Self {
            key: base as u32 | PRESENT | if window { OPEN_WINDOW } else { 0 },
            beside: [AREA_SIZE, 2 * AREA_SIZE, 4 * AREA_SIZE]
                .map(|size| (base & !(size - 1)) ^ size),
            window_control: 31 << 24 | WATCH ^ u64::from(window),
        }
    }

    /// The user half that the domain must run with, if it may not keep its caller's. A Cortex-A72
    /// has no PAN to keep EL1 out of it.
    pub fn root(&self) -> Option<Root> {
        (self.key & OPEN_WINDOW == 0 && Guard::UserHalf.is_on()).then(super::mmu::empty_root)
    }

    /// Makes this the shield for IC1 code on `cpu`. Only registers that change are written, because
    /// each write flushes QEMU's TLB.
    #[inline(always)]
    pub fn load(&self, cpu: &Cpu) {
        let changed = cpu.shield.load(Relaxed) ^ self.key;
        if changed != 0 {
            cpu.shield.store(self.key, Relaxed);
            self.write(changed);
        }
    }

    #[inline(always)]
    fn write(&self, changed: u32) {
        write_protection!("dbgwvr0_el1", self.beside[0]);
        if changed >> 30 != 0 {
            write_protection!("dbgwvr1_el1", self.beside[1]);
            if changed >> 31 != 0 {
                write_protection!("dbgwvr2_el1", self.beside[2]);
            }
        }
        if changed & OPEN_WINDOW != 0 {
            write_protection!("dbgwcr3_el1", self.window_control);
        }
        execute!("isb");
    }
}

/// Arms the watchpoints on this core. A system with no IC1 domain leaves them off.
#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn enable(cpu: &Cpu) {
    let first = Shield::new(1, false);
    cpu.shield.store(first.key, Relaxed);
    write_register!("dbgwvr3_el1", WINDOW.start);
    write_register!("dbgwcr0_el1", 29 << 24 | WATCH);
    write_register!("dbgwcr1_el1", 30 << 24 | WATCH);
    write_register!("dbgwcr2_el1", 31 << 24 | WATCH);
    // Breakpoints come out of reset with unknown settings, and MDE enables them too.
    let breakpoints = (read_register!("id_aa64dfr0_el1") >> 12) & 0xf;
    macro_rules! disable {
        ($($index:literal $name:literal)*) => {$(if breakpoints >= $index { write_register!($name, 0) })*};
    }
    write_register!("dbgbcr0_el1", 0);
    disable!(1 "dbgbcr1_el1" 2 "dbgbcr2_el1" 3 "dbgbcr3_el1" 4 "dbgbcr4_el1" 5 "dbgbcr5_el1");
    restore(cpu);
}

/// Writes afresh each register that the core changes after boot, in case a service has jumped to where
/// it does that.
#[cold]
pub fn restore(cpu: &Cpu) {
    let key = cpu.shield.load(Relaxed);
    let base = SLOTS_BASE + u64::from(key) / AREA_SIZE * AREA_SIZE;
    Shield::around(base, key & OPEN_WINDOW != 0).write(u32::MAX);
    // MDE and KDE; TDCC keeps EL0 off the debug channel.
    control_debugging(if Guard::Shield.is_on() { 0xb000 } else { 0x3000 });
    super::mmu::write_root(Root(cpu.root.load(Relaxed)));
    execute!("tlbi vmalle1", "dsb nsh", "isb");
}

/// Sets MDSCR_EL1, and clears the locks that hold off debug exceptions.
pub fn control_debugging(control: u64) {
    write_protection!("osdlr_el1", 0);
    write_protection!("oslar_el1", 0);
    write_protection!("mdscr_el1", control);
    execute!("isb");
}
