//! The x86_64 instructions that an IC1 image may hold.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

pub fn is_allowed(instruction: &Instruction) -> bool {
    // They would reach the core's record of the CPU, and the application's thread.
    let is_based = matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    let is_far = matches!(
        instruction.code(),
        Code::Jmp_m1616
            | Code::Jmp_m1632
            | Code::Jmp_m1664
            | Code::Call_m1616
            | Code::Call_m1632
            | Code::Call_m1664
    );
    is_harmless(instruction.mnemonic())
        && !is_based
        && !is_far
        && (0..instruction.op_count()).all(|operand| is_plain(instruction, operand))
}

/// Segment, control, debug and vector registers are not.
fn is_plain(instruction: &Instruction, operand: u32) -> bool {
    const GENERAL: (u32, u32) = (Register::AL as u32, Register::R15 as u32);
    match instruction.op_kind(operand) {
        OpKind::Register => {
            let register = instruction.op_register(operand) as u32;
            GENERAL.0 <= register && register <= GENERAL.1
        }
        OpKind::NearBranch16 | OpKind::NearBranch32 => false,
        _ => true,
    }
}

/// Given plain operands. `popf` is left out, since it could mask interrupts or lift SMAP.
#[rustfmt::skip]
fn is_harmless(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic,
        // Moves.
        Mov | Movzx | Movsx | Movsxd | Movbe | Lea | Push | Pop | Leave | Bswap
        | Cbw | Cwde | Cdqe | Cwd | Cdq | Cqo | Xchg | Xadd | Cmpxchg | Cmpxchg8b | Cmpxchg16b
        // Arithmetic.
        | Add | Adc | Sub | Sbb | Inc | Dec | Neg | Cmp | Mul | Imul | Div | Idiv | Crc32
        | And | Or | Xor | Not | Test | Shl | Shr | Sar | Shld | Shrd | Rol | Ror | Rcl | Rcr
        | Bt | Btc | Btr | Bts | Bsf | Bsr | Tzcnt | Lzcnt | Popcnt
        // Conditions.
        | Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovne | Cmovg | Cmovge
        | Cmovl | Cmovle | Cmovo | Cmovno | Cmovp | Cmovnp | Cmovs | Cmovns
        | Seta | Setae | Setb | Setbe | Sete | Setne | Setg | Setge
        | Setl | Setle | Seto | Setno | Setp | Setnp | Sets | Setns
        | Clc | Stc | Cmc | Lahf | Sahf
        // Branches.
        | Ja | Jae | Jb | Jbe | Je | Jne | Jg | Jge | Jl | Jle | Jo | Jno | Jp | Jnp | Js | Jns
        | Jmp | Call | Ret
        // Strings. Every way into the core clears the direction flag.
        | Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq | Cmpsb | Scasb | Cld | Std
        // Hints, barriers and questions.
        | Nop | Pause | Endbr64 | Lfence | Sfence | Mfence | Clflush | Rdtsc | Cpuid
        | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw
        // These only end the service.
        | Int3 | Ud2
    )
}
