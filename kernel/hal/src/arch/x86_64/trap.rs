//! Entering services and applications, and decoding the exceptions that bring them back.
//!
//! A call's words travel in rdi, rsi, r8, r9, r10, r12, r13 and r14, and its header in rdx; into an
//! IC1 service, in r11.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use tessera_abi::call::{Header, IC2_ENTRY_OFFSET, Message, Reply};
use tessera_abi::{Access, Error};
use tessera_guards::Guard;
use x86_64::registers::control::Cr2;
use x86_64::registers::rflags::RFlags;
use x86_64::structures::idt::PageFaultErrorCode;

use super::{interrupt, local, shield};
use crate::kernel::{tessera_call, tessera_preempt, tessera_service_fault};
use crate::{Call, Cpu, Exception, ServiceFault, UserTrap};

// Exceptions: SDM 7.15.
const DIVIDE: u8 = 0;
const DEBUG: u8 = 1;
const NON_MASKABLE: u8 = 2;
pub const BREAKPOINT: u8 = 3;
const DOUBLE_FAULT: u8 = 8;
const NOT_PRESENT: u8 = 11;
const STACK: u8 = 12;
const PROTECTION: u8 = 13;
const PAGE_FAULT: u8 = 14;
const X87: u8 = 16;
const ALIGNMENT: u8 = 17;
const SIMD: u8 = 19;
/// A bit for each of those that push an error code.
const WITH_ERROR_CODE: u32 = 0x6022_7d00;
/// No vector has these numbers.
const SYSTEM_CALL: u8 = 0xff;
const INTRUSION: u8 = 0xfe;

const STUB_SIZE: usize = 16;

/// Interrupts enabled, and the bit that is always set.
const FIXED_FLAGS: u64 = RFlags::INTERRUPT_FLAG.bits() | 2;
/// The arithmetic flags, direction, alignment check and ID.
const PLAIN_FLAGS: u64 = 0x24_0cd5;
/// An application may have these too, but SYSRET would get them wrong.
const USER_FLAGS: u64 = PLAIN_FLAGS | RFlags::TRAP_FLAG.bits() | RFlags::RESUME_FLAG.bits();

global_asm!(
    include_str!("macros.S"),
    include_str!("trap.S"),
    PKRS = const shield::PKRS,
    CORE_RIGHTS = const shield::CORE_RIGHTS,
    SWITCHABLE = const tessera_guards::SWITCHABLE as u8,
    ENTRY_CHECKS = const Guard::EntryChecks as u8,
    GUARDS = sym tessera_guards::ON,
    GS_BASE = const 0xc000_0101u32,
    KERNEL_STACK = const local::KERNEL_STACK,
    USER_STACK = const local::USER_STACK,
    REGISTERS = const local::REGISTERS,
    SHIELD = const local::SHIELD,
    ENTRY_STACK = const local::ENTRY_STACK,
    CORE_ENTRY_STACK = const local::CORE_ENTRY_STACK,
    USER_CODE = const local::USER_CODE,
    USER_DATA = const local::USER_DATA,
    REGS_RCX = const offset_of!(UserRegs, rcx),
    REGS_R11 = const offset_of!(UserRegs, r11),
    REGS_RIP = const offset_of!(UserRegs, rip),
    REGS_FLAGS = const offset_of!(UserRegs, rflags),
    REGS_RSP = const offset_of!(UserRegs, rsp),
    REGS_SIZE = const size_of::<UserRegs>(),
    FIXED_FLAGS = const FIXED_FLAGS,
    PLAIN_FLAGS = const PLAIN_FLAGS,
    USER_FLAGS = const USER_FLAGS,
    INTERRUPT_FLAG = const RFlags::INTERRUPT_FLAG.bits(),
    ALIGNMENT_CHECK = const RFlags::ALIGNMENT_CHECK.bits(),
    VECTORS = const interrupt::VECTORS,
    STUB_SIZE = const STUB_SIZE,
    WITH_ERROR_CODE = const WITH_ERROR_CODE,
    PROTECTION = const PROTECTION,
    PAGE_FAULT = const PAGE_FAULT,
    FIRST_INTERRUPT = const interrupt::FIRST,
    SYSTEM_CALL = const SYSTEM_CALL,
    INTRUSION = const INTRUSION,
    SERVER_DIED = const Error::ServerDied as u16,
    ENTRY_PAGES = sym shield::ENTRY_PAGES,
    call_trap = sym call_trap,
    fatal_trap = sym fatal_trap,
    service_trap = sym service_trap,
    interrupt_trap = sym interrupt_trap,
);

unsafe extern "C" {
    fn tessera_stubs();
    fn tessera_system_call();
}

pub fn stub(vector: usize) -> u64 {
    tessera_stubs as *const () as u64 + (vector * STUB_SIZE) as u64
}

pub fn system_call_entry() -> u64 {
    tessera_system_call as *const () as u64
}

/// Calls one of the routines in `trap.S` that run foreign code, which may change any register.
macro_rules! run_foreign {
    ($routine:literal, words = $words:expr, $($operands:tt)*) => {
        run_foreign!($routine, in("rdi") $words[0], in("rsi") $words[1], in("r8") $words[2],
            in("r9") $words[3], in("r10") $words[4], in("r12") $words[5], in("r13") $words[6],
            in("r14") $words[7], $($operands)*)
    };
    ($routine:literal, $($operands:tt)*) => {
        asm!(
            "push rbx", "push rbp", concat!("call ", $routine), "pop rbp", "pop rbx", $($operands)*
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _, clobber_abi("C"),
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
        run_foreign!("tessera_enter_ic1", words = message.words, in("r11") header.0, in("r15") entry,
            in("rax") stack, lateout("rdi") head, lateout("rsi") value,);
    }
    Reply { head, value }
}

/// As [`enter_ic1`], in user mode in the loaded user half.
#[inline(always)]
pub fn enter_ic2(entry: u64, stack: u64, header: Header, message: &Message) -> Reply {
    let (head, value);
    // SAFETY: user mode cannot reach the core's memory.
    unsafe {
        run_foreign!("tessera_enter_ic2", words = message.words, in("rdx") header.0,
            in("rcx") entry + IC2_ENTRY_OFFSET, in("rax") stack, lateout("rdi") head, lateout("rdx") value,);
    }
    count_trap();
    Reply { head, value }
}

/// An application's registers, in the order in which `trap.S` pops them.
#[repr(C)]
#[derive(Clone, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
pub struct UserRegs {
    pub rsi: u64,
    pub rax: u64,
    pub rdx: u64,
    pub rdi: u64,
    pub rbx: u64,
    pub rbp: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rcx: u64,
    pub r11: u64,
    pub rip: u64,
    /// Only those that a program can set itself count.
    pub rflags: u64,
    pub rsp: u64,
}

impl UserRegs {
    #[inline(always)]
    pub fn program_counter(&self) -> u64 {
        self.rip
    }
}

/// Runs an application in the loaded user half until it traps.
#[inline(always)]
pub fn run_user(regs: &mut UserRegs) -> UserTrap {
    let (vector, error): (u32, u64);
    // SAFETY: user mode cannot reach the core's memory, and the entry code writes only `regs`.
    unsafe {
        run_foreign!("tessera_run_user", in("rdi") core::ptr::from_mut(regs), lateout("esi") vector, lateout("rdx") error,)
    };
    count_trap();
    match vector as u8 {
        SYSTEM_CALL => UserTrap::Call,
        PAGE_FAULT => UserTrap::PageFault { address: Cr2::read_raw(), access: attempted(error) },
        vector => decode_user_trap(vector, regs.rip),
    }
}

/// As [`run_user`], for at most one instruction. Every way into the core clears the trap flag.
pub fn step_user(regs: &mut UserRegs) -> UserTrap {
    let added = RFlags::TRAP_FLAG.bits() & !regs.rflags;
    regs.rflags |= added;
    let trap = run_user(regs);
    regs.rflags &= !added;
    if matches!(trap, UserTrap::Call) {
        regs.r11 &= !added;
    }
    trap
}

#[inline(always)]
fn count_trap() {
    Cpu::current().count(|counters| &counters.traps, 1);
}

#[inline(never)]
fn decode_user_trap(vector: u8, rip: u64) -> UserTrap {
    let kind = match vector {
        interrupt::FIRST.. => {
            interrupt::handle(vector);
            return UserTrap::Interrupt;
        }
        NON_MASKABLE | DOUBLE_FAULT => fatal_trap(vector, 0, rip),
        DIVIDE => Exception::DivideByZero,
        DEBUG => Exception::Step,
        BREAKPOINT => Exception::Breakpoint,
        NOT_PRESENT | STACK => Exception::Bus,
        PROTECTION => Exception::Protection,
        X87 | SIMD => Exception::FloatingPoint,
        ALIGNMENT => Exception::Misaligned,
        _ => Exception::IllegalInstruction,
    };
    UserTrap::Exception { kind, address: rip }
}

/// What the instruction of a page fault was doing.
#[inline(always)]
fn attempted(error: u64) -> Access {
    if error & PageFaultErrorCode::CAUSED_BY_WRITE.bits() != 0 {
        Access::WRITE
    } else if error & PageFaultErrorCode::INSTRUCTION_FETCH.bits() != 0 {
        Access::EXECUTE
    } else {
        Access::READ
    }
}

/// What an exception was for, and at which address.
fn describe(vector: u8, error: u64, rip: u64) -> (&'static str, u64) {
    let cause = match vector {
        PAGE_FAULT if error & PageFaultErrorCode::PROTECTION_KEY.bits() != 0 => "protection key",
        PAGE_FAULT if attempted(error) == Access::EXECUTE => "page fault on a fetch",
        PAGE_FAULT if attempted(error) == Access::WRITE => "page fault on a write",
        PAGE_FAULT => "page fault on a read",
        NON_MASKABLE => "non-maskable interrupt",
        DOUBLE_FAULT => "double fault",
        INTRUSION => "jump into a gate",
        DIVIDE => "division error",
        NOT_PRESENT | STACK | PROTECTION => "protection fault",
        _ => "illegal instruction",
    };
    (cause, if vector == PAGE_FAULT { Cr2::read_raw() } else { rip })
}

extern "C" fn call_trap(call: &Call) -> Reply {
    count_trap();
    tessera_call(call)
}

extern "C" fn service_trap(vector: u8, error: u64, pc: u64, frame_pointer: u64) {
    if matches!(vector, NON_MASKABLE | DOUBLE_FAULT) {
        fatal_trap(vector, error, pc);
    }
    let (cause, address) = describe(vector, error, pc);
    tessera_service_fault(&ServiceFault { cause, address, pc, frame_pointer });
}

extern "C" fn interrupt_trap(vector: u8, pc: u64) {
    count_trap();
    interrupt::handle(vector);
    tessera_preempt(pc);
}

extern "C" fn fatal_trap(vector: u8, error: u64, rip: u64) -> ! {
    let (cause, address) = describe(vector, error, rip);
    panic!("{cause} at {address:#x} in the core (vector {vector}, error code {error:#x})")
}
