//! Switches [guards](tessera_guards) off in the kernel's file.

use anyhow::{Context, Result};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, elf};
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
    let on = guards.iter().fold(u64::MAX, |on, guard| on & !guard.bit());
    kernel[offset..][..size_of::<u64>()].copy_from_slice(&on.to_le_bytes());
    Ok(())
}
