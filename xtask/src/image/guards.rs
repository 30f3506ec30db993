//! Switches [guards](tessera_guards) off in the kernel's file.

use anyhow::{Context, Result};
use object::read::elf::ProgramHeader;
use object::{Architecture, LittleEndian as LE, Object, elf};
use tessera_guards::Guard;

use super::elf::Elf;

/// Unless `guards` is empty, `kernel` must have the feature `guard-switches`.
pub fn switch_off(kernel: &mut [u8], guards: &[Guard]) -> Result<()> {
    if guards.is_empty() {
        return Ok(());
    }
    let file = Elf::parse(kernel)?;
    let address = file.variable("tessera_guards::ON").context("the kernel has no switches")?.start;
    let offset = file.headers(elf::PT_LOAD).into_iter().find_map(|load| {
        let within = address.checked_sub(load.p_vaddr(LE))?;
        (within < load.p_filesz(LE)).then(|| load.p_offset(LE) + within)
    });
    let offset = offset.context("the kernel's switches are not in its file")? as usize;
    let code =
        file.headers(elf::PT_LOAD).into_iter().find(|load| load.p_flags(LE) & elf::PF_X != 0);
    let (start, len) = code.context("the kernel has no code")?.file_range(LE);
    if guards.contains(&Guard::EntryChecks) && file.0.architecture() == Architecture::Aarch64 {
        remove_entry_checks(&mut kernel[start as usize..][..len as usize]);
    }
    let on = guards.iter().fold(u64::MAX, |on, guard| on & !guard.bit());
    kernel[offset..][..size_of::<u64>()].copy_from_slice(&on.to_le_bytes());
    Ok(())
}

/// These run with a service's rights, so they cannot read a switch.
fn remove_entry_checks(code: &mut [u8]) {
    /// `mrs xzr, sp_el0`.
    const CHECK: [u8; 4] = 0xd538_411f_u32.to_le_bytes();
    const NOP: [u8; 4] = 0xd503_201f_u32.to_le_bytes();
    code.as_chunks_mut().0.iter_mut().filter(|word| **word == CHECK).for_each(|word| *word = NOP);
}
