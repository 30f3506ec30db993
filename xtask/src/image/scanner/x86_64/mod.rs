//! x86_64 code has two readings: the instructions that the compiler meant, and those that start in the
//! middle of them. The first must all be allowed, and the second must not hold the worst.

mod allowed;
mod detour;
pub(super) mod hidden;
mod respell;

use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use super::{Amendment, Code, Finding, refuse};

/// The functions by which an image enters the core from IC2. In ring 0 their `syscall` would take the
/// core's entry by surprise, so at IC1 it becomes `ud2`.
const IC2_STUBS: [&str; 2] = ["_start", "tessera_runtime::arch::machine::trap_gate"];
const UD2: [u8; 2] = [0x0f, 0x0b];

/// Scans the code, removes what has come about by accident, and scans the result afresh.
pub fn clear(mut code: Code) -> Result<Amendment> {
    let mut instructions = decode(&code);
    let mut patches = Vec::new();
    for instruction in instructions.iter_mut().filter(|it| it.mnemonic() == Mnemonic::Syscall) {
        if code.function(instruction.ip()).is_some_and(|it| IC2_STUBS.contains(&&*it.name)) {
            instruction.set_code(iced_x86::Code::Ud2);
            patches.push((instruction.ip(), UD2.to_vec()));
        }
    }
    refuse(&code, check(&code, &instructions))?;

    let amendment = detour::remove_hidden(&code, &instructions, patches)?;
    amendment.apply(0, &mut code.segments, &mut code.functions);
    let mut findings = check(&code, &decode(&code));
    for text in code.texts() {
        findings.extend(hidden::all(&text.data).map(|(at, name)| Finding {
            address: text.address + at as u64,
            what: format!("the bytes of {name}"),
        }));
    }
    refuse(&code, findings).map(|()| amendment)
}

/// Every instruction, by address. Each function starts one.
fn decode(code: &Code) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    for text in code.texts() {
        let (mut start, end) = (text.address, text.address + text.data.len() as u64);
        let cuts = code.functions.iter().map(|function| function.address);
        for cut in cuts.filter(|cut| (text.address..end).contains(cut)).chain([end]) {
            let bytes = &code.bytes_from(start)[..(cut - start) as usize];
            // Where AMD's CPUs and Intel's read a branch differently, this reading is one that is refused.
            instructions.extend(Decoder::with_ip(64, bytes, start, DecoderOptions::AMD));
            start = cut;
        }
    }
    instructions
}

fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

fn check(code: &Code, instructions: &[Instruction]) -> Vec<Finding> {
    let mut is_start = vec![false; code.room() as usize];
    for instruction in instructions {
        is_start[instruction.ip() as usize] = true;
    }
    // A branch that is never taken may lead to the very end.
    code.texts().for_each(|text| is_start[text.address as usize + text.data.len()] = true);
    let is_astray = |target: u64| is_start.get(target as usize) != Some(&true);

    let mut findings = Vec::new();
    if is_astray(code.entry) {
        let what = "an entry point that is not at an instruction".to_owned();
        findings.push(Finding { address: code.entry, what });
    }
    for instruction in instructions {
        let what = if !allowed::is_allowed(instruction) {
            format!("{:?}", instruction.mnemonic()).to_lowercase()
        } else if branch_target(instruction).is_some_and(is_astray) {
            "a branch to none of the image's instructions".to_owned()
        } else {
            continue;
        };
        let bytes = code.bytes_from(instruction.ip()).iter().take(instruction.len());
        let bytes: Vec<_> = bytes.map(|byte| format!("{byte:02x}")).collect();
        let what = format!("{what} ({})", bytes.join(" "));
        findings.push(Finding { address: instruction.ip(), what });
    }
    findings
}
