//! Other bytes for the same instruction: they leave every register, flag and live word of memory as it would.
//!
//! Some borrow a register and keep it on the stack, which is safe because the target has no red zone.

use fastrand::Rng;
use iced_x86::Register::{
    self, DI, DIL, EDI, ESI, ESP, R8, R8D, R8L, R8W, R9, R9D, R9L, R9W, R15, RAX, RDI, RSI, RSP,
    SI, SIL, SP, SPL,
};
use iced_x86::{Code, Encoder, Instruction, MemoryOperand, Mnemonic, OpKind};

/// A register at 1, 2, 4 and 8 bytes.
type Family = [Register; 4];

/// No instruction with a constant uses these unasked. The first two need no REX prefix, which AH forbids.
const SPARE: [Family; 4] =
    [[SIL, SI, ESI, RSI], [DIL, DI, EDI, RDI], [R8L, R8W, R8D, R8], [R9L, R9W, R9D, R9]];
const STACK_POINTER: Family = [SPL, SP, ESP, RSP];
const WHOLE: usize = 3;

/// `None` if they have no encoding at `address`.
pub fn encode(instructions: &[Instruction], address: u64) -> Option<Vec<u8>> {
    let (mut encoder, mut next) = (Encoder::new(64), address);
    for instruction in instructions {
        next += encoder.encode(instruction, next).ok()? as u64;
    }
    Some(encoder.take_buffer())
}

/// Sequences that do the work of `instruction` at `address`, the cheapest first.
pub fn spellings(instruction: Instruction, address: u64, rng: &mut Rng) -> Vec<Vec<Instruction>> {
    if instruction.op0_kind() == OpKind::NearBranch64 {
        return Vec::from_iter(with_fitting_opcode(instruction, address).map(|far| vec![far]));
    }
    let mut found = vec![vec![instruction]];
    if has_fixed_address(&instruction) {
        let mut wide = instruction;
        wide.set_memory_displ_size(8);
        found.push(vec![wide]);
        if instruction.memory_index_scale() == 1 && instruction.memory_index() != Register::None {
            let mut swapped = instruction;
            swapped.set_memory_base(instruction.memory_index());
            swapped.set_memory_index(instruction.memory_base());
            found.push(vec![swapped]);
        }
    }
    found.extend(with_constants_in_registers(instruction, address, rng));
    found
}

/// Whether it has an operand in memory whose bytes are the same wherever the instruction is.
fn has_fixed_address(instruction: &Instruction) -> bool {
    let is_whole = |register| register == Register::None || (RAX..=R15).contains(&register);
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && is_whole(instruction.memory_base())
        && is_whole(instruction.memory_index())
}

/// Only for operands that leave no doubt of their size.
fn with_fitting_opcode(instruction: Instruction, address: u64) -> Option<Instruction> {
    let mnemonic = instruction.mnemonic();
    Code::values().filter(|code| code.mnemonic() == mnemonic).find_map(|code| {
        let mut other = instruction;
        other.set_code(code);
        // A short branch might reach from here, but not from a few bytes on.
        let fits = other.op_count() == instruction.op_count()
            && encode(&[other], address).is_some()
            && encode(&[other], address + 0x1000).is_some();
        fits.then_some(other)
    })
}

/// Works the address and the immediate out in spare registers, from random numbers.
fn with_constants_in_registers(
    mut instruction: Instruction,
    address: u64,
    rng: &mut Rng,
) -> Option<Vec<Instruction>> {
    let original = instruction;
    let names = |family: &Family| {
        (0..original.op_count()).any(|operand| {
            original.op_kind(operand) == OpKind::Register
                && family.contains(&original.op_register(operand))
        })
    };
    let mnemonic = original.mnemonic();
    if names(&STACK_POINTER) || matches!(mnemonic, Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Pop) {
        return None;
    }
    let last = original.op_count().checked_sub(1)?;
    let size = match original.op_kind(last) {
        OpKind::Immediate16 => Some(1),
        OpKind::Immediate32 => Some(2),
        OpKind::Immediate32to64 | OpKind::Immediate64 => Some(WHOLE),
        _ => None,
    };
    let mut spare = SPARE.iter().filter(|family| !names(family));
    let pointer = spare.next().filter(|_| has_fixed_address(&original)).map(|it| it[WHOLE]);
    let constant = spare.next().zip(size);
    let borrowed: Vec<_> = pointer.into_iter().chain(constant.map(|it| it.0[WHOLE])).collect();

    let mut steps = Vec::new();
    for &register in &borrowed {
        steps.push(Instruction::with1(Code::Push_r64, register).ok()?);
    }
    if let Some(pointer) = pointer {
        let (base, part) = (original.memory_base(), i64::from(rng.i32(..) >> 2));
        let pushed = if base == RSP { 8 * borrowed.len() as i64 } else { 0 };
        let rest = original.memory_displacement64() as i64 + pushed - part;
        let (index, scale) = (original.memory_index(), original.memory_index_scale());
        let nearby = MemoryOperand::with_base_index_scale_displ_size(base, index, scale, rest, 8);
        steps.push(Instruction::with2(Code::Lea_r64_m, pointer, nearby).ok()?);
        instruction.set_memory_base(pointer);
        instruction.set_memory_index(Register::None);
        instruction.set_memory_index_scale(1);
        instruction.set_memory_displacement64(part as u64);
        instruction.set_memory_displ_size(8);
    }
    if let Some((family, _)) = constant {
        steps.extend(load(family[WHOLE], original.immediate(last), rng)?);
    }

    if mnemonic == Mnemonic::Push {
        // What is to be pushed changes places with the one register that has been.
        let &[register] = &borrowed[..] else { return None };
        if pointer.is_some() {
            let part = instruction.memory_displacement64() as i64;
            let source = MemoryOperand::with_base_displ(register, part);
            steps.push(Instruction::with2(Code::Mov_r64_rm64, register, source).ok()?);
        }
        let top = MemoryOperand::with_base(RSP);
        steps.push(Instruction::with2(Code::Xchg_rm64_r64, top, register).ok()?);
        return matches!(original.code(), Code::Push_rm64 | Code::Pushq_imm32).then_some(steps);
    }
    match constant.map(|(family, size)| (family[size], size)) {
        // No multiplication takes three registers, so the spare one gets the product first.
        Some((register, size)) if mnemonic == Mnemonic::Imul => {
            let codes = [Code::Imul_r16_rm16, Code::Imul_r32_rm32, Code::Imul_r64_rm64];
            let moves = [Code::Mov_r16_rm16, Code::Mov_r32_rm32, Code::Mov_r64_rm64];
            instruction.set_code(codes[size - 1]);
            instruction.set_op0_register(register);
            let result = Instruction::with2(moves[size - 1], original.op0_register(), register);
            steps.extend([instruction, result.ok()?]);
        }
        Some((register, _)) => {
            instruction.set_op_kind(last, OpKind::Register);
            instruction.set_op_register(last, register);
            steps.push(with_fitting_opcode(instruction, address)?);
        }
        None => steps.push(instruction),
    }
    for &register in borrowed.iter().rev() {
        steps.push(Instruction::with1(Code::Pop_r64, register).ok()?);
    }
    Some(steps)
}

/// Puts `value` in `register` without touching the flags. Each half of it is hidden by an addition.
fn load(register: Register, value: u64, rng: &mut Rng) -> Option<[Instruction; 4]> {
    let (first, second) = (i64::from(rng.i32(..)), i64::from(rng.i32(..)));
    let start = value.wrapping_sub(second as u64).swap_bytes().wrapping_sub(first as u64);
    let add = |amount| {
        let sum = MemoryOperand::with_base_displ(register, amount);
        Instruction::with2(Code::Lea_r64_m, register, sum).ok()
    };
    Some([
        Instruction::with2(Code::Mov_r64_imm64, register, start).ok()?,
        add(first)?,
        Instruction::with1(Code::Bswap_r64, register).ok()?,
        add(second)?,
    ])
}
