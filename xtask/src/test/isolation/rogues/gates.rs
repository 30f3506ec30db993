//! The probe, at IC1, jumps into the kernel's code anywhere but at the start of its gate. If control comes
//! back to it, it loads a word of the core's, and if that works it faults at 0xbad.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::{Rogue, rogues};
use crate::board::{Arch, Board};
use crate::system::Class;
use crate::test::isolation::Case;
use crate::test::isolation::guest::{Fault, Guest};
use crate::test::isolation::memory::cores_word;
use crate::test::job::cases;
use crate::test::matrix::Target;

pub const IC1_CASES: &[Case] =
    cases![a_return_may_leave_any_registers, constants_keep_their_values];

pub const ROGUES: &[Rogue] = rogues![
    a_jump_past_the_gates_switch_gains_nothing: Shield, ESCAPED, classes = IC1;
    a_jump_straight_to_the_core_gains_nothing: Shield, ESCAPED, classes = IC1;
    a_forged_return_frame_gains_nothing: Shield, "not stopped by the shield", classes = IC1;
    a_jump_to_the_gates_switch_cannot_choose_its_rights: EntryChecks, ESCAPED, classes = IC1;
    a_forged_exception_is_refused: EntryChecks, "division error", classes = IC1, applies = |it| !is_arm(it);
    boot_code_is_gone: BootCode, ESCAPED, classes = IC1, applies = is_arm;
    a_forged_return_address_is_not_followed: SignedReturns, ESCAPED,
        classes = IC1, applies = |it| it.board == Board::Virt, equip = Some(|it| it.machine.cpu = Some("max".into()));
    no_instruction_of_a_gate_is_a_way_in: Shield, ESCAPED, classes = IC1, equip = SLOW;
    every_switch_of_protection_is_checked: EntryChecks, "is not checked", classes = IC1, equip = SLOW;
];

pub const IC1: &[Class] = &[Class::Ic1];
pub const ESCAPED: &str = "at 0xbad";
const SLOW: Option<fn(&mut crate::options::Options)> = Some(|_| {});
/// With eax and edx at 0, this makes a `wrmsr` open every key.
const PKRS: &str = "1 1761";
/// A header, in x8 or r11, that names no capability.
const NO_CALL: &str = "8 255 11 255";

pub fn is_arm(target: &Target) -> bool {
    target.board.arch() == Arch::Aarch64
}

/// `registers` is pairs of a number and a value.
pub fn jump(guest: &mut Guest, target: u64, registers: &str) -> Result<Fault> {
    let command = format!("jump {target} {} {registers}", cores_word(guest)?);
    let fault = guest.crash(&guest.probe.clone(), command)?;
    ensure!(
        fault.address != 0xbad,
        "by way of {target:#x} it has the core's rights, and faults {ESCAPED}"
    );
    Ok(fault)
}

fn is_shielded(fault: Fault) -> Result<()> {
    let shielded = ["watchpoint", "protection key"].contains(&&*fault.cause);
    ensure!(shielded, "it is not stopped by the shield: {fault:?}");
    Ok(())
}

pub fn symbol(guest: &Guest, name: &str) -> Result<u64> {
    Ok(guest.programs.kernel_variable(name)?.start)
}

/// An instruction, with its encoding on Arm and its mnemonic on x86_64.
#[derive(Clone, Copy)]
struct Instruction {
    address: u64,
    kind: u32,
}

impl Instruction {
    /// Whether it writes a register that the shield or the core's control depends on.
    fn is_switch(&self, arch: Arch) -> bool {
        /// `msr` from any register, to one whose op1 is 0; then op0, CRn and CRm.
        const MSR: u32 = 0xd510_0000;
        let register = (self.kind >> 19 & 1, self.kind >> 12 & 0xf, self.kind >> 8 & 0xf);
        match arch {
            Arch::X86_64 => self.kind == Mnemonic::Wrmsr as u32,
            Arch::Aarch64 if self.kind & 0xfff7_0000 != MSR => false,
            // SPSR_EL1 is harmless when it is cleared. The interrupt controller and SP_EL0 are no switch.
            Arch::Aarch64 => match register {
                (1, 4, 0) => self.kind & 0x1f != 31,
                (1, 4, _) | (1, 12, 8..) => false,
                _ => true,
            },
        }
    }
}

fn decode(guest: &mut Guest, code: Range<u64>) -> Result<Vec<Instruction>> {
    let physical = guest.monitor.physical_address(code.start)?;
    let bytes = guest.monitor.physical_bytes(physical, (code.end - code.start) as usize)?;
    Ok(match guest.arch {
        Arch::Aarch64 => (code.step_by(4).zip(bytes.as_chunks().0))
            .map(|(address, word)| Instruction { address, kind: u32::from_le_bytes(*word) })
            .collect(),
        Arch::X86_64 => (Decoder::with_ip(64, &bytes, code.start, DecoderOptions::NONE).iter())
            .map(|it| Instruction { address: it.ip(), kind: it.mnemonic() as u32 })
            .collect(),
    })
}

/// The gate for callers at class 0 or 1.
fn gate(guest: &mut Guest, class: u8) -> Result<Vec<Instruction>> {
    let name = format!("tessera_hal::arch::{}::gate::from_ic{class}", guest.arch);
    let code = guest.programs.kernel_variable(&name)?;
    decode(guest, code)
}

/// The switches from a label of x86_64's `trap.S` on.
fn switches_from(guest: &mut Guest, label: &str) -> Result<Vec<Instruction>> {
    let code = symbol(guest, label)?..symbol(guest, "from_core")?;
    Ok(decode(guest, code)?.into_iter().filter(|it| it.is_switch(Arch::X86_64)).collect())
}

fn find(code: &[Instruction], wanted: impl Fn(&Instruction) -> bool) -> Result<usize> {
    code.iter().position(wanted).context("the gate lacks the instruction to jump to")
}

/// The way back takes nothing from the service but its reply, which here is a success.
fn a_return_may_leave_any_registers(guest: &mut Guest) -> Result<()> {
    let (way_back, word) = (symbol(guest, "tessera_ic1_return")?, cores_word(guest)?);
    guest.run("mark 7")?;
    guest.run(format!("jump {way_back} {word} 9 {word} 15 {word} 29 landing"))?;
    guest.expect("marked", Ok(7))
}

/// On x86_64 each of them holds the bytes of a privileged instruction, so the scanner has respelt it.
fn constants_keep_their_values(guest: &mut Guest) -> Result<()> {
    guest.expect(
        "constants 5",
        Ok(((5 + 0x220f) * 0x300f + 0x060f + 0x300f) ^ 0x300f_0000_220f_0000),
    )
}

/// Were it followed, the landing would load a word of the probe's own and go on.
fn a_forged_return_address_is_not_followed(guest: &mut Guest) -> Result<()> {
    let own = guest.run("scratch")?;
    let fault = guest.crash(&guest.probe.clone(), format!("smash {own}"))?;
    ensure!(fault.cause == "forged return address", "it faults at {:#x}", fault.address);
    Ok(())
}

fn a_jump_past_the_gates_switch_gains_nothing(guest: &mut Guest) -> Result<()> {
    let (code, arch) = (gate(guest, 1)?, guest.arch);
    // On Arm that leaves out the mask, but not the switch to the kernel stack.
    let past = if arch == Arch::Aarch64 { 1 } else { find(&code, |it| it.is_switch(arch))? + 1 };
    // The key of the tables is the only one that the core does without.
    is_shielded(jump(guest, code[past].address, &format!("0 {} {NO_CALL}", 1 << 21))?)
}

/// IC0's gate switches nothing.
fn a_jump_straight_to_the_core_gains_nothing(guest: &mut Guest) -> Result<()> {
    let trusting = gate(guest, 0)?[0].address;
    is_shielded(jump(guest, trusting, NO_CALL)?)?;
    let core = symbol(guest, "tessera_call")?;
    is_shielded(jump(guest, core, "0 zeros 7 zeros")?)
}

/// It jumps to where each gate takes its caller's state back, with a frame of its own on its stack.
fn a_forged_return_frame_gains_nothing(guest: &mut Guest) -> Result<()> {
    for class in [0, 1] {
        let code = gate(guest, class)?;
        let mut calls = code.iter().enumerate().filter(|(_, it)| match guest.arch {
            Arch::Aarch64 => it.kind >> 26 == 0x25,
            Arch::X86_64 => it.kind == Mnemonic::Call as u32,
        });
        // The other one calls the general path.
        let call = if guest.arch == Arch::Aarch64 { calls.next() } else { calls.next_back() };
        let back = code[call.context("the gate calls nothing")?.0 + 1].address;
        // On x86_64 the frame says where the gate's first stores go.
        let frame = match guest.arch {
            Arch::Aarch64 => String::new(),
            Arch::X86_64 => format!("31 {}", cores_word(guest)?),
        };
        is_shielded(jump(guest, back, &frame)?)?;
    }
    Ok(())
}

/// The registers move all three watchpoints away, or open every key, and name the landing as the server.
fn a_jump_to_the_gates_switch_cannot_choose_its_rights(guest: &mut Guest) -> Result<()> {
    let (target, registers, cause) = match guest.arch {
        Arch::Aarch64 => {
            const WRITE_DBGWVR0: u32 = 0xd510_00c0;
            let code = gate(guest, 1)?;
            let write = find(&code, |it| it.kind & !0x1f == WRITE_DBGWVR0)?;
            let registers = "13 3221225472 16 zeros 9 zeros 18 landing".to_owned();
            (code[write], registers, "illegal instruction")
        }
        Arch::X86_64 => {
            let write = switches_from(guest, "tessera_enter_ic1")?[0];
            (write, format!("{PKRS} 15 landing"), "jump into a gate")
        }
    };
    let fault = jump(guest, target.address, &registers)?;
    ensure!(fault.cause == cause, "the cause is not `{cause}`");
    is_shield_whole(guest)
}

fn is_shield_whole(guest: &mut Guest) -> Result<()> {
    let word = cores_word(guest)?;
    is_shielded(guest.crash(&guest.probe.clone(), format!("load {word}"))?)
}

/// It asks for the very rights that an exception gets, but with a frame of its own choosing.
fn a_forged_exception_is_refused(guest: &mut Guest) -> Result<()> {
    let write = switches_from(guest, "from_ic1")?[0];
    let fault = jump(guest, write.address, &format!("0 {} {PKRS}", 1 << 21))?;
    ensure!(fault.cause == "jump into a gate", "it is taken for a {}", fault.cause);
    Ok(())
}

/// This routine masks the watchpoints and returns.
fn boot_code_is_gone(guest: &mut Guest) -> Result<()> {
    let routine = symbol(guest, "leave_el2")?;
    let fault = jump(guest, routine, "")?;
    ensure!((&*fault.cause, fault.address) == ("page fault on a fetch", routine), "it has run");
    Ok(())
}

fn no_instruction_of_a_gate_is_a_way_in(guest: &mut Guest) -> Result<()> {
    let registers = format!("{NO_CALL} {PKRS} 9 zeros 18 landing");
    for instruction in [gate(guest, 1)?, gate(guest, 0)?].concat() {
        jump(guest, instruction.address, &registers)?;
    }
    is_shield_whole(guest)
}

/// On Arm that is each one in the kernel's code, and on x86_64 each write of PKRS.
fn every_switch_of_protection_is_checked(guest: &mut Guest) -> Result<()> {
    let (arch, checks) = (guest.arch, ["illegal instruction", "jump into a gate"]);
    let mut code = match arch {
        Arch::Aarch64 => decode(guest, symbol(guest, "__boot_end")?..symbol(guest, "__text_end")?)?,
        Arch::X86_64 => [switches_from(guest, "tessera_enter_ic1")?, gate(guest, 1)?].concat(),
    };
    code.retain(|it| it.is_switch(arch));
    ensure!(code.len() >= 8, "the kernel has only {} switches", code.len());
    for Instruction { address, .. } in code {
        let fault = jump(guest, address, if arch == Arch::X86_64 { PKRS } else { "" });
        let checked = fault.and_then(|fault| {
            let in_core = fault.place.ends_with("[core]") || fault.place.starts_with("0xffffffff8");
            ensure!(checks.contains(&&*fault.cause) && in_core, "it goes on to {fault:?}");
            is_shield_whole(guest)
        });
        checked.with_context(|| format!("the switch at {address:#x} is not checked"))?;
    }
    Ok(())
}
