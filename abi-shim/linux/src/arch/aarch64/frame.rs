//! Signal frames on aarch64, laid out as Linux's `asm/sigcontext.h` and `asm/ucontext.h` say.

use linux_raw_sys::general::{
    BUS_ADRALN, BUS_OBJERR, FPE_FLTUNK, FPE_INTDIV, ILL_ILLOPC, SA_SIGINFO, SEGV_ACCERR, SIGBUS,
    SIGFPE, SIGILL, SIGSEGV, SIGTRAP, TRAP_BRKPT, TRAP_TRACE,
};
use tessera_core::app::{self, Exception, FpState, UserRegs};
use tessera_runtime::{Access, Errno};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;
use crate::signal::{AltStack, Fault, FullInfo, Invocation, Saved, SignalSet};
use crate::user::{UserPtr, require};

pub const RED_ZONE: u64 = 0;

/// `ESR_EL1` as far as the core's report lets it be rebuilt, or 0 for a frame without one.
pub type Syndrome = u64;

const FP_MAGIC: u32 = 0x4650_8001;
const SYNDROME_MAGIC: u32 = 0x4553_5201;
/// The room for records at the end of `struct sigcontext`.
const RECORDS_SIZE: usize = 4096;
const FRAME_SIZE: usize = size_of::<FullInfo>() + size_of::<Context>() + RECORDS_SIZE;

/// `struct ucontext`, up to its records.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Context {
    flags: u64,
    link: u64,
    stack: AltStack,
    mask: SignalSet,
    mask_padding: [u64; 16],
    fault_address: u64,
    x: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: u64,
    padding: u64,
}

/// The records: `struct fpsimd_context`, perhaps `struct esr_context`, and a header of zeros.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Records {
    fp_header: [u32; 2],
    fpsr: u32,
    fpcr: u32,
    v: [u128; 32],
    syndrome_header: [u32; 2],
    syndrome: u64,
    end: [u64; 2],
}

const FP_HEADER: [u32; 2] = [FP_MAGIC, core::mem::offset_of!(Records, syndrome_header) as u32];
const _: () = assert!(FRAME_SIZE == 4688 && FP_HEADER[1] == 528);

fn places(frame: u64) -> (UserPtr<FullInfo>, UserPtr<Context>, UserPtr<Records>) {
    let info = UserPtr::<FullInfo>::new(frame);
    let context = info.at(1).cast::<Context>();
    (info, context, context.at(1).cast())
}

/// Changes the registers only if the whole frame could be written.
#[inline(never)]
pub fn push_frame(regs: &mut UserRegs, call: Invocation<'_>) -> Result<()> {
    // A frame record above the frame lets unwinders walk through it.
    let link = call.top.wrapping_sub(16) & !15;
    let frame = link.checked_sub(FRAME_SIZE as u64).filter(|&frame| frame >= call.floor);
    let (info, context, records) = places(frame.ok_or(Errno::EFAULT)?);
    UserPtr::new(link).write(&[regs.x[29], regs.x[30]])?;
    info.write(&call.info.into())?;
    let syndrome = call.fault.syndrome;
    context.write(&Context {
        flags: 0,
        link: 0,
        stack: call.saved.stack,
        mask: call.saved.mask,
        mask_padding: [0; 16],
        fault_address: if syndrome == 0 { 0 } else { call.fault.address },
        x: regs.x,
        sp: regs.sp,
        pc: regs.pc,
        pstate: regs.pstate,
        padding: 0,
    })?;
    let FpState { v, fpsr, fpcr, .. } = app::save_fp();
    let syndrome_header = if syndrome == 0 { [0; 2] } else { [SYNDROME_MAGIC, 16] };
    let end = [0; 2];
    records.write(&Records {
        fp_header: FP_HEADER,
        fpsr,
        fpcr,
        v,
        syndrome_header,
        syndrome,
        end,
    })?;

    regs.x[0] = call.info.signal.into();
    if call.action.flags & u64::from(SA_SIGINFO) != 0 {
        (regs.x[1], regs.x[2]) = (info.address(), context.address());
    }
    (regs.x[29], regs.x[30]) = (link, call.restorer);
    (regs.sp, regs.pc) = (info.address(), call.action.handler);
    Ok(())
}

#[inline(never)]
pub fn pop_frame(regs: &mut UserRegs) -> Result<Saved> {
    require(regs.sp.is_multiple_of(16))?;
    let (_, context, records) = places(regs.sp);
    let Context { stack, mask, x, sp, pc, pstate, .. } = context.read()?;
    let Records { fp_header, fpsr, fpcr, v, .. } = records.read()?;
    require(fp_header == FP_HEADER)?;
    app::load_fp(&FpState { v, fpsr, fpcr, padding: 0 });
    *regs = UserRegs { x, sp, pc, pstate };
    Ok(Saved { mask, stack })
}

/// An abort from EL0 at level 3, in the encoding of the Arm ARM's `ESR_EL1`.
pub fn page_fault(access: Access, denied: bool) -> Syndrome {
    const LENGTH_32: u64 = 1 << 25;
    let class = if access.contains(Access::EXECUTE) { 0x20 } else { 0x24 };
    let status = if denied { 0xf } else { 0x7 };
    class << 26 | LENGTH_32 | u64::from(access.contains(Access::WRITE)) << 6 | status
}

pub fn exception(kind: Exception, address: u64) -> Fault {
    let (signal, code) = match kind {
        Exception::IllegalInstruction => (SIGILL, ILL_ILLOPC),
        Exception::Breakpoint => (SIGTRAP, TRAP_BRKPT),
        Exception::Step => (SIGTRAP, TRAP_TRACE),
        Exception::Misaligned => (SIGBUS, BUS_ADRALN),
        Exception::DivideByZero => (SIGFPE, FPE_INTDIV),
        Exception::FloatingPoint => (SIGFPE, FPE_FLTUNK),
        Exception::Protection => (SIGSEGV, SEGV_ACCERR),
        Exception::Bus => (SIGBUS, BUS_OBJERR),
    };
    Fault { signal, code, address, syndrome: 0 }
}
