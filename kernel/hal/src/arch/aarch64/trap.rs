//! Entering services and applications, and decoding the exceptions that bring them back.

use core::arch::{asm, global_asm};

use tessera_abi::call::{Header, IC2_ENTRY_OFFSET, Message, Reply};
use tessera_abi::{Access, Error};
use tessera_monitor::Violation;

use super::{gic, seal, shield, signing};
use crate::kernel::{tessera_call, tessera_preempt, tessera_service_fault};
use crate::{Call, Cpu, Exception, ServiceFault, UserTrap};

/// The syndrome of `svc #0`.
const SVC: u64 = 0x5600_0000;

/// PSTATE.SS: the instruction of a step is yet to run.
const STEP_PENDING: u64 = 1 << 21;

// Exception classes: Arm ARM, ESR_EL1.EC.
const CLASS_SVC: u64 = 0x15;
const CLASS_AUTHENTICATION: u64 = 0x1c;
const INSTRUCTION_ABORT: [u64; 2] = [0x20, 0x21];
const DATA_ABORT: [u64; 2] = [0x24, 0x25];
const WATCHPOINT: [u64; 2] = [0x34, 0x35];

global_asm!(
    include_str!("signing.S"),
    include_str!("trap.S"),
    SIGNING_KEY = sym signing::KEY,
    SECURE = const crate::IS_SECURE as u8,
    MASK = sym super::secure::MASK,
    SVC = const SVC,
    STEP_PENDING = const STEP_PENDING,
    SERVER_DIED = const Error::ServerDied as u16,
    SWITCHABLE = const tessera_guards::SWITCHABLE as u8,
    call_trap = sym call_trap,
    fatal_trap = sym fatal_trap,
    service_trap = sym service_trap,
    interrupt_trap = sym interrupt_trap,
);

unsafe extern "C" {
    fn tessera_vectors();
}

pub fn vectors() -> u64 {
    tessera_vectors as *const () as u64
}

/// Calls one of the routines in `trap.S` that run foreign code, which may change any register.
macro_rules! run_foreign {
    ($routine:literal, $($operands:tt)*) => {
        asm!(
            concat!("bl ", $routine), $($operands)*
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _, lateout("x24") _,
            lateout("x25") _, lateout("x26") _, lateout("x27") _, lateout("x28") _, clobber_abi("C"),
        )
    };
}

/// Calls an IC1 image's entry point on `stack`, with `header` in place of the message's own.
///
/// # Safety
/// The domain's shield and root must be loaded.
#[inline(always)]
pub unsafe fn enter_ic1(entry: u64, stack: u64, header: Header, message: &Message) -> Reply {
    let (head, value);
    // SAFETY: the shield keeps the service from the core's memory.
    unsafe {
        run_foreign!("tessera_enter_ic1", in("x8") header.0, in("x12") message, in("x18") entry, in("x9") stack,
            lateout("x0") head, lateout("x1") value,);
    }
    Reply { head, value }
}

/// As [`enter_ic1`], in user mode in the loaded user half.
#[inline(always)]
pub fn enter_ic2(entry: u64, stack: u64, header: Header, message: &Message) -> Reply {
    let (head, value);
    // SAFETY: user mode cannot reach the core's memory.
    unsafe {
        run_foreign!("tessera_enter_ic2", in("x8") header.0, in("x12") message, in("x18") entry + IC2_ENTRY_OFFSET,
            in("x9") stack, lateout("x0") head, lateout("x1") value,);
    }
    Cpu::current().count(|counters| &counters.traps, 1);
    Reply { head, value }
}

/// An application's registers.
#[repr(C)]
#[derive(Clone, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
pub struct UserRegs {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

impl UserRegs {
    #[inline(always)]
    pub fn program_counter(&self) -> u64 {
        self.pc
    }
}

/// Runs an application in the loaded user half until it traps.
#[inline(always)]
pub fn run_user(regs: &mut UserRegs) -> UserTrap {
    let syndrome: u64;
    // SAFETY: user mode cannot reach the core's memory, and the vector writes only `regs`.
    unsafe {
        run_foreign!("tessera_run_user", inlateout("x0") core::ptr::from_mut(regs) => syndrome,)
    };
    Cpu::current().count(|counters| &counters.traps, 1);
    if syndrome >> 26 == CLASS_SVC { UserTrap::Call } else { decode_user_trap(syndrome, regs.pc) }
}

/// As [`run_user`], for at most one instruction (Arm ARM, "Software Step exceptions").
///
/// Stepping is on only from here to the next exception, and the core masks it, so no service meets it.
pub fn step_user(regs: &mut UserRegs) -> UserTrap {
    const STEP: u64 = 1;
    let syndrome: u64;
    let control = read_register!("mdscr_el1");
    shield::control_debugging(control | STEP);
    // SAFETY: as in `run_user`.
    unsafe {
        run_foreign!("tessera_step_user", inlateout("x0") core::ptr::from_mut(regs) => syndrome,)
    };
    shield::control_debugging(control);
    Cpu::current().count(|counters| &counters.traps, 1);
    let ran = regs.pstate & STEP_PENDING == 0;
    regs.pstate &= !STEP_PENDING;
    if syndrome >> 26 == CLASS_SVC {
        return UserTrap::Call;
    }
    match decode_user_trap(syndrome, regs.pc) {
        // It came between the instruction and its exception.
        UserTrap::Interrupt if ran => {
            UserTrap::Exception { kind: Exception::Step, address: regs.pc }
        }
        trap => trap,
    }
}

#[inline(never)]
fn decode_user_trap(syndrome: u64, pc: u64) -> UserTrap {
    if syndrome == 0 {
        gic::handle_pending();
        return UserTrap::Interrupt;
    }
    // The top byte of an application's pointer is a tag.
    let address = ((read_register!("far_el1") as i64) << 8 >> 8) as u64;
    let exception = |kind, address| UserTrap::Exception { kind, address };
    match (syndrome >> 26) & 0x3f {
        class if INSTRUCTION_ABORT.contains(&class) || DATA_ABORT.contains(&class) => {
            match syndrome & 0x3f {
                0..=0xf => UserTrap::PageFault { address, access: attempted(syndrome) },
                0x21 => exception(Exception::Misaligned, address),
                _ => exception(Exception::Bus, address),
            }
        }
        class if WATCHPOINT.contains(&class) => {
            UserTrap::PageFault { address, access: Access::READ }
        }
        0x22 | 0x26 => exception(Exception::Misaligned, pc),
        0x2c => exception(Exception::FloatingPoint, pc),
        0x32 => exception(Exception::Step, pc),
        0x30 | 0x3c => exception(Exception::Breakpoint, pc),
        _ => exception(Exception::IllegalInstruction, pc),
    }
}

/// What an abort's instruction was doing. Cache maintenance reports a write, but needs only to read.
fn attempted(syndrome: u64) -> Access {
    const WRITE: u64 = 1 << 6;
    const MAINTENANCE: u64 = 1 << 8;
    match syndrome & (WRITE | MAINTENANCE) {
        _ if INSTRUCTION_ABORT.contains(&((syndrome >> 26) & 0x3f)) => Access::EXECUTE,
        WRITE => Access::WRITE,
        _ => Access::READ,
    }
}

/// What the last exception was for, and at which address.
fn describe() -> (&'static str, u64) {
    let (syndrome, address) = (read_register!("esr_el1"), read_register!("far_el1"));
    if let Some(cause) = Violation::describe(syndrome) {
        return (cause, address);
    }
    let (pc, forged) = (read_register!("elr_el1"), "forged return address");
    match (syndrome >> 26) & 0x3f {
        class if WATCHPOINT.contains(&class) => ("watchpoint", address),
        CLASS_AUTHENTICATION => (forged, pc),
        // A CPU without FEAT_FPAC spoils the address instead, and the return faults.
        class if INSTRUCTION_ABORT.contains(&class) && signing::without_signature(pc) != pc => {
            (forged, signing::without_signature(pc))
        }
        class if INSTRUCTION_ABORT.contains(&class) => ("page fault on a fetch", address),
        class if DATA_ABORT.contains(&class) && attempted(syndrome) == Access::WRITE => {
            ("page fault on a write", address)
        }
        class if DATA_ABORT.contains(&class) => ("page fault on a read", address),
        0x2f => ("system error", pc),
        _ => ("illegal instruction", pc),
    }
}

extern "C" fn call_trap(call: &Call) -> Reply {
    Cpu::current().count(|counters| &counters.traps, 1);
    tessera_call(call)
}

/// Follows each exception in a service. One that is stopped in the core's code may have jumped there, and
/// have just written a register.
#[inline(always)]
fn undo_intrusion() {
    const AT_EL1: u64 = 1 << 2;
    /// `msr daifset, #0xa` and `msr daifclr, #0xa`, outside which a gate runs as the service.
    const MASK: u32 = 0xd503_4adf;
    const UNMASK: u32 = 0xd503_4aff;
    if let Some([last, next]) = seal::instructions_around(read_register!("elr_el1"))
        && last != UNMASK
        && next != MASK
        && read_register!("spsr_el1") & AT_EL1 != 0
    {
        shield::restore(Cpu::current());
    }
}

extern "C" fn service_trap(frame_pointer: u64) {
    undo_intrusion();
    let (cause, address) = describe();
    tessera_service_fault(&ServiceFault {
        cause,
        address,
        pc: read_register!("elr_el1"),
        frame_pointer,
    });
}

extern "C" fn interrupt_trap() {
    undo_intrusion();
    Cpu::current().count(|counters| &counters.traps, 1);
    gic::handle_pending();
    tessera_preempt(read_register!("elr_el1"));
}

extern "C" fn fatal_trap() -> ! {
    let (cause, address) = describe();
    panic!("{cause} at {address:#x} in the core (ESR {:#x})", read_register!("esr_el1"))
}
