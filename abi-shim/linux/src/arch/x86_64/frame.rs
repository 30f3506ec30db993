//! Signal frames on x86_64, laid out as Linux's `asm/sigcontext.h` and `asm/ucontext.h` say.

use linux_raw_sys::general::{
    BUS_ADRALN, FPE_FLTDIV, FPE_FLTINV, FPE_FLTOVF, FPE_FLTRES, FPE_FLTUND, FPE_FLTUNK, FPE_INTDIV,
    ILL_ILLOPN, SI_KERNEL, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, TRAP_TRACE,
};
use tessera_core::app::{self, Exception, FpState, UserRegs};
use tessera_runtime::{Access, Errno};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;
use crate::signal::{AltStack, Fault, FullInfo, Invocation, Saved, SignalSet};
use crate::user::UserPtr;

pub const RED_ZONE: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct Syndrome {
    vector: u64,
    error_code: u64,
}

const PAGE_FAULT: u64 = 14;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// Linux's `cs`, `gs`, `fs` and `ss` for a 64-bit program.
pub(super) const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// The trap, direction and resume flags.
const CLEARED_FOR_HANDLER: u64 = 1 << 8 | 1 << 10 | 1 << 16;

/// Offsets in the XSAVE area (Intel SDM volume 1, 13.4).
const MXCSR: usize = 24;
pub(super) const SOFTWARE_BYTES: usize = 464;
pub(super) const XSAVE_HEADER: usize = 512;
const XSAVE_SIZE: usize = size_of::<FpState>();
/// The state components: x87 and SSE, and those with AVX.
pub(super) const LEGACY_COMPONENTS: u8 = 3;
pub(super) const ALL_COMPONENTS: u32 = 7;
/// These mark an area as more than `FXSAVE`'s: one in the software bytes, one after the end.
const FIRST_MAGIC: u32 = 0x4650_5853;
const LAST_MAGIC: u32 = 0x4650_5845;
/// `struct _fpx_sw_bytes`.
const DESCRIPTION: [u32; 12] =
    [FIRST_MAGIC, XSAVE_SIZE as u32 + 4, ALL_COMPONENTS, 0, XSAVE_SIZE as u32, 0, 0, 0, 0, 0, 0, 0];

/// `struct ucontext`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Context {
    flags: u64,
    link: u64,
    stack: AltStack,
    registers: [u64; 18],
    selectors: [u16; 4],
    error_code: u64,
    vector: u64,
    old_mask: SignalSet,
    fault_address: u64,
    fp_state: u64,
    reserved: [u64; 8],
    mask: SignalSet,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct Frame {
    restorer: u64,
    context: Context,
    info: FullInfo,
}

const _: () = assert!(size_of::<Frame>() == 440);

fn in_frame_order(regs: &mut UserRegs) -> [&mut u64; 18] {
    let UserRegs { r8, r9, r10, r11, r12, r13, r14, r15, .. } = regs;
    let UserRegs { rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags, .. } = regs;
    [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags]
}

/// Changes the registers only if the whole frame could be written.
#[inline(never)]
pub fn push_frame(regs: &mut UserRegs, call: Invocation<'_>) -> Result<()> {
    let fp_state = call.top.wrapping_sub(XSAVE_SIZE as u64 + 4) & !63;
    // A function begins with its return address just below a multiple of 16.
    let frame = (fp_state.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    if !(call.floor..call.top).contains(&frame) {
        return Err(Errno::EFAULT);
    }
    let mut fp = app::save_fp();
    fp.area[SOFTWARE_BYTES..XSAVE_HEADER].copy_from_slice(DESCRIPTION.as_bytes());
    let area = UserPtr::<u8>::new(fp_state);
    area.write_slice(&fp.area)?;
    area.at(XSAVE_SIZE).cast().write(&LAST_MAGIC)?;

    let Syndrome { vector, error_code } = call.fault.syndrome;
    let context = Context {
        flags: CONTEXT_FLAGS,
        link: 0,
        stack: call.saved.stack,
        registers: in_frame_order(regs).map(|register| *register),
        selectors: SELECTORS,
        error_code,
        vector,
        old_mask: call.saved.mask,
        fault_address: if vector == PAGE_FAULT { call.fault.address } else { 0 },
        fp_state,
        reserved: [0; 8],
        mask: call.saved.mask,
    };
    UserPtr::new(frame).write(&Frame {
        restorer: call.restorer,
        context,
        info: call.info.into(),
    })?;

    app::load_fp(&FpState::default());
    regs.rdi = call.info.signal.into();
    regs.rsi = frame + core::mem::offset_of!(Frame, info) as u64;
    regs.rdx = frame + core::mem::offset_of!(Frame, context) as u64;
    (regs.rax, regs.rsp, regs.rip) = (0, frame, call.action.handler);
    regs.rflags &= !CLEARED_FOR_HANDLER;
    Ok(())
}

/// The handler's return has popped the restorer, so the stack begins with the context.
#[inline(never)]
pub fn pop_frame(regs: &mut UserRegs) -> Result<Saved> {
    let context = UserPtr::<Context>::new(regs.rsp).read()?;
    let mut fp = FpState::default();
    if context.fp_state != 0 {
        let area = UserPtr::<u8>::new(context.fp_state);
        area.read_slice(&mut fp.area[..XSAVE_HEADER])?;
        if fp.area[SOFTWARE_BYTES..].starts_with(FIRST_MAGIC.as_bytes()) {
            area.at(XSAVE_HEADER).read_slice(&mut fp.area[XSAVE_HEADER..])?;
        } else {
            fp.area[XSAVE_HEADER] = LEGACY_COMPONENTS;
        }
    }
    if !fp.is_valid() {
        return Err(Errno::EFAULT);
    }
    app::load_fp(&fp);
    for (register, saved) in in_frame_order(regs).into_iter().zip(context.registers) {
        *register = saved;
    }
    Ok(Saved { mask: context.mask, stack: context.stack })
}

/// The error code is as in the Intel SDM volume 3, 4.7.
pub fn page_fault(access: Access, denied: bool) -> Syndrome {
    const FROM_USER: u64 = 1 << 2;
    let bit = |kind, shift: u32| u64::from(access.contains(kind)) << shift;
    let cause = u64::from(denied) | bit(Access::WRITE, 1) | bit(Access::EXECUTE, 4);
    Syndrome { vector: PAGE_FAULT, error_code: FROM_USER | cause }
}

pub fn exception(kind: Exception, address: u64) -> Fault {
    let (vector, signal, code) = match kind {
        Exception::DivideByZero => (0, SIGFPE, FPE_INTDIV),
        Exception::Step => (1, SIGTRAP, TRAP_TRACE),
        Exception::Breakpoint => (3, SIGTRAP, SI_KERNEL),
        Exception::IllegalInstruction => (6, SIGILL, ILL_ILLOPN),
        Exception::Bus => (12, SIGBUS, SI_KERNEL),
        Exception::Protection => (13, SIGSEGV, SI_KERNEL),
        Exception::Misaligned => (17, SIGBUS, BUS_ADRALN),
        Exception::FloatingPoint => (19, SIGFPE, floating_point_cause()),
    };
    let address = if code == SI_KERNEL { 0 } else { address };
    Fault { signal, code, address, syndrome: Syndrome { vector, error_code: 0 } }
}

/// The first exception that SSE or the x87 has raised and not masked.
fn floating_point_cause() -> u32 {
    let area = app::save_fp().area;
    let word = |at: usize| u16::from_le_bytes([area[at], area[at + 1]]);
    let (control, status, mxcsr) = (word(0), word(2), word(MXCSR));
    let raised = mxcsr & !(mxcsr >> 7) | status & !control;
    [(1, FPE_FLTINV), (4, FPE_FLTDIV), (8, FPE_FLTOVF), (0x12, FPE_FLTUND), (0x20, FPE_FLTRES)]
        .into_iter()
        .find_map(|(bits, code)| (raised & bits != 0).then_some(code))
        .unwrap_or(FPE_FLTUNK)
}
