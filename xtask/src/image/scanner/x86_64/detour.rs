//! Removes [hidden](super::hidden) instructions. The run of instructions that holds one moves to an annex,
//! where it is spelt differently, and a jump takes its place. Nothing else moves, so no new one can appear
//! but in the bytes that are written, and those are checked as they are chosen.

use std::ops::Range;

use anyhow::{Result, ensure};
use fastrand::Rng;
use iced_x86::{Instruction, Mnemonic};
use tessera_abi::layout::{IMAGE_OFFSET, INFO_OFFSET};

use super::super::{Amendment, Code, Detour};
use super::{branch_target, hidden, respell};

const INT3: u8 = 0xcc;
const JUMP: u8 = 0xe9;
const JUMP_SIZE: usize = 5;
const SHORT_JUMP: u8 = 0xeb;
/// A `nop` that completes no hidden instruction, as a plain one would `lgdt`.
const SEPARATOR: [u8; 2] = [0x66, 0x90];
/// Each has new random numbers, and may start further into the annex.
const ATTEMPTS: u32 = 64;

/// Indices of instructions.
type Run = Range<usize>;

struct Mover<'a> {
    instructions: &'a [Instruction],
    /// The code as it is by now, and its address.
    text: Vec<u8>,
    start: u64,
    /// For each byte of it, whether control may arrive there other than from the instruction before.
    is_target: Vec<bool>,
    /// For each instruction, whether it has moved.
    is_gone: Vec<bool>,
    amendment: Amendment,
    rng: Rng,
}

/// `patches` are those that have been decided already. What cannot be removed is left for the next scan.
pub fn remove_hidden(
    code: &Code,
    instructions: &[Instruction],
    patches: Vec<(u64, Vec<u8>)>,
) -> Result<Amendment> {
    let mut mover = Mover {
        instructions,
        text: code.text().data.clone(),
        start: code.text().address,
        is_target: targets(code, instructions),
        is_gone: vec![false; instructions.len()],
        amendment: Amendment { annex_address: code.room(), ..Amendment::default() },
        // A build repeats exactly.
        rng: Rng::with_seed(0),
    };
    assert!(mover.patch(patches), "the first patches hide nothing");
    let found: Vec<_> = hidden::all(&mover.text).map(|(at, _)| mover.start + at as u64).collect();
    for address in found.into_iter().filter(|&address| !code.is_exempt(address)) {
        let holder = instructions.partition_point(|it| it.ip() <= address) - 1;
        if !mover.is_gone[holder] && !mover.move_with_neighbours(holder) {
            mover.move_by_way_of_an_island(holder);
        }
    }
    let end = code.room() + mover.amendment.annex.len() as u64;
    ensure!(end <= INFO_OFFSET - IMAGE_OFFSET, "it ends at {end:#x}, past the room for an image");
    Ok(mover.amendment)
}

/// Errs on the side of too many, which only limits the choice of runs.
fn targets(code: &Code, instructions: &[Instruction]) -> Vec<bool> {
    let text = code.text();
    let mut is_target = vec![false; text.data.len() + 1];
    let mut mark = |address: u64| {
        let place = is_target.get_mut(address.wrapping_sub(text.address) as usize);
        place.map(|place| *place = true).is_some()
    };
    mark(code.entry);
    code.functions.iter().for_each(|function| _ = mark(function.address));
    for segment in code.segments.iter().filter(|segment| !segment.executable) {
        segment.data.as_chunks().0.iter().for_each(|&word| _ = mark(u64::from_le_bytes(word)));
    }
    let mut goes_on = true;
    for instruction in instructions {
        let mnemonic = instruction.mnemonic();
        if !goes_on && mnemonic != Mnemonic::Int3 {
            mark(instruction.ip());
        }
        goes_on =
            !matches!(mnemonic, Mnemonic::Jmp | Mnemonic::Ret | Mnemonic::Ud2 | Mnemonic::Int3);
        if let Some(target) = branch_target(instruction) {
            mark(target);
        } else if mnemonic == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
            // It may be a jump table, whose entries count from its start.
            let table = instruction.ip_rel_memory_address();
            mark(table);
            let mut entries = code.bytes_from(table).as_chunks().0.iter();
            entries.all(|&it| mark(table.wrapping_add_signed(i32::from_le_bytes(it).into())));
        }
    }
    is_target
}

fn jump(from: u64, to: u64) -> Vec<u8> {
    let distance = to.wrapping_sub(from + JUMP_SIZE as u64) as u32;
    [&[JUMP][..], &distance.to_le_bytes()].concat()
}

impl Mover<'_> {
    fn addresses(&self, run: &Run) -> Range<u64> {
        self.instructions[run.start].ip()..self.instructions[run.end - 1].next_ip()
    }

    /// The shortest run from `first` that takes `size` bytes, if it can only be entered at its start.
    fn run_from(&self, first: usize, size: usize) -> Option<Run> {
        let start = self.instructions[first].ip();
        for (instruction, index) in self.instructions[first..].iter().zip(first..) {
            let is_target = self.is_target[(instruction.ip() - self.start) as usize];
            if self.is_gone[index] || is_target && index != first {
                break;
            } else if instruction.next_ip() - start >= size as u64 {
                return Some(first..index + 1);
            }
        }
        None
    }

    fn move_with_neighbours(&mut self, holder: usize) -> bool {
        let end = self.instructions[holder].next_ip();
        let run = |first: usize| {
            self.run_from(first, JUMP_SIZE.max((end - self.instructions[first].ip()) as usize))
        };
        let runs: Vec<_> =
            (holder.saturating_sub(JUMP_SIZE)..=holder).rev().filter_map(run).collect();
        (0..ATTEMPTS).any(|attempt| runs.iter().any(|run| self.try_move(run, None, attempt)))
    }

    /// For an instruction that is hemmed in by targets. It has room for a short jump, which leads to a
    /// long one in the room that is made by moving a run nearby.
    fn move_by_way_of_an_island(&mut self, holder: usize) -> bool {
        let from = self.instructions[holder].ip() + 2;
        let reach = i8::MAX as usize;
        (holder.saturating_sub(reach)..self.instructions.len().min(holder + reach)).any(|first| {
            let island = self.instructions[first].ip() + JUMP_SIZE as u64;
            let host = self.run_from(first, 2 * JUMP_SIZE).filter(|host| !host.contains(&holder));
            let mut moves = |run, island| (0..ATTEMPTS).any(|it| self.try_move(&run, island, it));
            island.abs_diff(from) <= reach as u64
                && host.is_some_and(|host| moves(host, None))
                && moves(holder..holder + 1, Some(island))
        })
    }

    /// Changes nothing unless it succeeds.
    fn try_move(&mut self, run: &Run, island: Option<u64>, attempt: u32) -> bool {
        let (place, used) = (self.addresses(run), self.amendment.annex.len());
        // The higher the bytes of a distance that are at fault, the further the detour has to shift.
        let gap = self.rng.usize(..1 << (attempt / 2).min(17));
        self.amendment.annex.resize(used + gap, INT3);
        let address = self.annex_end();
        let mut patches = match island {
            None => vec![(place.start, jump(place.start, address))],
            Some(island) => vec![
                (place.start, vec![SHORT_JUMP, island.wrapping_sub(place.start + 2) as u8]),
                (island, jump(island, address)),
            ],
        };
        patches[0].1.resize((place.end - place.start) as usize, INT3);

        let back = Instruction::with_branch(iced_x86::Code::Jmp_rel32_64, place.end);
        let back = back.expect("it is a branch");
        let mut steps = self.instructions[run.clone()].iter().chain([&back]);
        if !(steps.all(|&instruction| self.emit(instruction)) && self.patch(patches)) {
            self.amendment.annex.truncate(used);
            return false;
        }
        let size = self.annex_end() - address;
        self.amendment.detours.push(Detour { address, size, origin: place.start });
        self.is_gone[run.clone()].fill(true);
        true
    }

    fn annex_end(&self) -> u64 {
        self.amendment.annex_address + self.amendment.annex.len() as u64
    }

    /// Adds the first spelling of `instruction` that hides nothing to the annex, if there is one.
    fn emit(&mut self, instruction: Instruction) -> bool {
        let (address, used) = (self.annex_end(), self.amendment.annex.len());
        let annex = &mut self.amendment.annex;
        for spelling in respell::spellings(instruction, address, &mut self.rng) {
            for lead in [&[][..], &SEPARATOR] {
                let Some(bytes) = respell::encode(&spelling, address + lead.len() as u64) else {
                    break;
                };
                annex.extend(lead.iter().chain(&bytes));
                if !hidden::touches(annex, used..annex.len()) {
                    return true;
                }
                annex.truncate(used);
            }
        }
        false
    }

    /// Writes all of `patches`, or none if they would hide an instruction.
    fn patch(&mut self, patches: Vec<(u64, Vec<u8>)>) -> bool {
        let mut replaced = Vec::new();
        for (address, bytes) in &patches {
            let at = (address - self.start) as usize;
            let (range, mut old) = (at..at + bytes.len(), bytes.clone());
            self.text[range.clone()].swap_with_slice(&mut old);
            replaced.push((range, old));
        }
        if replaced.iter().any(|(range, _)| hidden::touches(&self.text, range.clone())) {
            replaced.into_iter().for_each(|(range, old)| self.text[range].copy_from_slice(&old));
            return false;
        }
        self.amendment.patches.extend(patches);
        true
    }
}
