//! The monitor at EL2: its entry, and what it does with each exception from below.
//!
//! It is linked into the kernel but runs at its physical address, so it may follow no pointer that the
//! linker made: no trait objects, no formatting and no panics. It takes no interrupts and no locks.
//! Its code and constants are sealed with the core's, and its data is out of EL1's reach.

macro_rules! read {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: reading a system register touches no memory.
        unsafe { core::arch::asm!(concat!("mrs {}, ", $name), out(reg) value, options(nomem, nostack)) };
        value
    }};
}

macro_rules! write {
    ($name:literal, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: no register that is written this way affects EL2's own memory.
        unsafe { core::arch::asm!(concat!("msr ", $name, ", {}"), in(reg) value, options(nostack)) }
    }};
}

/// One of the monitor's statics, by its physical address. The compiler might take a pointer from a table.
macro_rules! own {
    ($name:ident: $type:ty) => {{
        let place: *const $type;
        // SAFETY: that is where the static is, seen from EL2.
        unsafe {
            core::arch::asm!("adrp {0}, {1}", "add {0}, {0}, :lo12:{1}", out(reg) place, sym $name,
                options(pure, nomem, nostack));
            &*place
        }
    }};
}

#[cfg(feature = "guests")]
mod guest;
pub mod interface;
mod physical;
mod seal;
mod stage2;
mod traps;

use core::arch::{asm, global_asm};

use tessera_abi::layout::{MAX_CPUS, PAGE_SIZE};

use self::interface::{BEGIN, CONFINE, SEAL, TRAP, Violation};
use self::stage2::Use;

const STACK_SIZE: usize = PAGE_SIZE;

global_asm!(
    include_str!("entry.S"),
    STACK_SIZE = const STACK_SIZE,
    CORES = const MAX_CPUS,
    BLOCK = const physical::BLOCK,
    TCR = const physical::TCR,
    SCTLR = const physical::SCTLR,
    GIGABYTES = sym physical::GIGABYTES,
    handle = sym handle,
);

/// x0 to x30 of the code that was stopped, and a zero for xzr.
type Registers = [u64; 32];

// Exception classes: Arm ARM, ESR_EL2.EC.
const HVC: u64 = 0x16;
const SMC: u64 = 0x17;
const SYSTEM_REGISTER: u64 = 0x18;
const INSTRUCTION_ABORT: u64 = 0x20;
const DATA_ABORT: u64 = 0x24;

// PSTATE's level and stack, and its masks.
const MODE: u64 = 0xf;
const EL1_ON_SP_EL0: u64 = 4;
const EL1_ON_SP_EL1: u64 = 5;
const MASKS: u64 = 0xf << 6;

/// Whether the core was running. Its text alone does not show that, as a service can jump there.
fn is_core(pc: u64) -> bool {
    read!("spsr_el2") & (MODE | MASKS) == EL1_ON_SP_EL1 | MASKS && seal::is_cores_text(pc)
}

extern "C" fn handle(registers: &mut Registers, _kind: u64) {
    #[cfg(feature = "guests")]
    if guest::is_running() {
        return guest::leave(registers, _kind);
    }
    let (syndrome, pc) = (read!("esr_el2"), read!("elr_el2"));
    let outcome = match syndrome >> 26 & 0x3f {
        SYSTEM_REGISTER if is_core(pc) && traps::emulate(syndrome, registers) => Ok(()),
        DATA_ABORT => store(syndrome, registers, pc).map_err(|it| (it, read!("far_el2"))),
        SMC if is_core(pc) && ask_firmware(&mut registers[0]) => Ok(()),
        INSTRUCTION_ABORT => Err((Violation::Fetch, pc)),
        // This one has been executed already.
        HVC => return call(registers, pc - 4),
        _ => Err((Violation::Instruction, pc)),
    };
    match outcome {
        Ok(()) => write!("elr_el2", pc + 4),
        Err((violation, address)) => refuse(violation, address, pc),
    }
}

fn call(registers: &mut Registers, pc: u64) {
    let words: [u64; 5] = core::array::from_fn(|nth| registers[nth]);
    match words {
        [BEGIN, start, end, ..] if !seal::knows_core() => seal::know_core(start..end),
        [SEAL, start, end, ..] if is_core(pc) && !stage2::is_made() => {
            registers[0] = seal::seal(start..end).is_some().into();
        }
        [CONFINE, ..] if is_core(pc) && stage2::is_made() => confine(),
        [TRAP, ..] if is_core(pc) => traps::enable(),
        #[cfg(feature = "guests")]
        [interface::MAP_GUEST, machine, address, physical, is_ram] if is_core(pc) => {
            registers[0] = guest::tables::map(machine as usize, address, physical, is_ram != 0)
                .is_some()
                .into();
        }
        #[cfg(feature = "guests")]
        [interface::RUN_GUEST, ..] if is_core(pc) && guest::enter(registers).is_some() => {}
        _ => refuse(Violation::Instruction, pc, pc),
    }
}

fn confine() {
    /// HCR_EL2.VM and TSC: stage 2 is on, and `smc` traps.
    const CONFINED: u64 = 1 | 1 << 19;
    stage2::load();
    write!("hcr_el2", read!("hcr_el2") | CONFINED);
    // SAFETY: it only empties this core's TLB.
    unsafe { asm!("isb", "tlbi alle1", "dsb nsh", options(nostack)) };
}

/// An access that stage 2 has stopped. The core may change a sealed table's entries that lead to no text.
fn store(syndrome: u64, registers: &Registers, pc: u64) -> Result<(), Violation> {
    /// The syndrome is valid, and it is of a write of eight bytes.
    const WORD: u64 = 1 << 24 | 3 << 22 | 1 << 6;
    let address = physical::behind(read!("far_el2")).ok_or(Violation::Monitor)?;
    match stage2::use_of(address) {
        Some(Use::Table) if syndrome & WORD == WORD && address.is_multiple_of(8) && is_core(pc) => {
            seal::set_entry(address, registers[(syndrome >> 16) as usize % 32])
        }
        Some(Use::Table) => Err(Violation::Table),
        Some(Use::Text | Use::Constants) => Err(Violation::Text),
        Some(Use::Monitor) => Err(Violation::Monitor),
        Some(Use::Open) | None => Err(Violation::Unmapped),
    }
}

/// Passes on PSCI's `SYSTEM_OFF` and `SYSTEM_RESET`. Other calls could start a core at EL2.
fn ask_firmware(function: &mut u64) -> bool {
    let allowed = matches!(*function, 0x8400_0008 | 0x8400_0009);
    if allowed {
        // SAFETY: `smc #0`. Neither call takes an address.
        unsafe { asm!(".inst 0xd4000003", inout("x0") * function, clobber_abi("C")) };
    }
    allowed
}

/// Has EL1 take an exception, as the hardware would (Arm ARM, "Exception entry").
fn refuse(violation: Violation, address: u64, pc: u64) {
    const UNDEFINED: u64 = 1 << 25;
    let state = read!("spsr_el2");
    let (vector, syndrome) = match state & MODE {
        EL1_ON_SP_EL0 => (0, violation.syndrome()),
        EL1_ON_SP_EL1 => (0x200, violation.syndrome()),
        _ if violation == Violation::Instruction => (0x400, UNDEFINED),
        _ => (0x400, violation.syndrome()),
    };
    write!("esr_el1", syndrome);
    write!("far_el1", address);
    write!("elr_el1", pc);
    write!("spsr_el1", state);
    write!("elr_el2", read!("vbar_el1").wrapping_add(vector));
    write!("spsr_el2", EL1_ON_SP_EL1 | MASKS);
}
