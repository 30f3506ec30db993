//! The x86_64 kernel inside its loader, `xtask/uefi`, as one UEFI application.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use object::read::elf::ProgramHeader;
use object::write::pe::{NtHeaders, Writer};
use object::{LittleEndian as LE, Object, elf, pe};

use super::elf::Elf;
use crate::board::Arch;
use crate::cargo;

/// The headers come before the loader's address 0.
const HEADERS: u64 = 0x1000;

/// The bytes that a PVH loader would put in RAM, their address, and that of the entry.
fn flatten(kernel: &[u8]) -> Result<(Vec<u8>, u64, u64)> {
    let kernel = Elf::parse(kernel)?;
    let (loads, mut bytes) = (kernel.headers(elf::PT_LOAD), Vec::new());
    let first = loads.first().context("the kernel is empty")?;
    for load in &loads {
        let start = (load.p_paddr(LE) - first.p_paddr(LE)) as usize;
        bytes.resize(start, 0);
        bytes.extend(kernel.data(load)?);
        bytes.resize(start + load.p_memsz(LE) as usize, 0);
    }
    Ok((bytes, first.p_paddr(LE), kernel.0.entry() - first.p_vaddr(LE) + first.p_paddr(LE)))
}

pub fn application(kernel: &[u8]) -> Result<Vec<u8>> {
    let loader = cargo::build(Arch::X86_64, "tessera-uefi", "uefi", &BTreeSet::new())?;
    let (loader, (payload, address, entry)) = (Elf::parse(&loader)?, flatten(kernel)?);
    let (mut segments, moved) = (loader.relocate(HEADERS)?, loader.relocate(HEADERS + (1 << 32))?);

    let mut file = Vec::new();
    let mut writer = Writer::new(true, HEADERS as u32, 512, &mut file);
    writer.reserve_dos_header_and_stub();
    writer.reserve_nt_headers(pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES);
    writer.reserve_section_headers(segments.len() as u16 + 2);
    let mut sections = Vec::new();
    for (segment, moved) in segments.iter().zip(&moved) {
        // The words that differ when it is moved are those that the firmware has to adjust.
        for (at, _) in (0..).zip(segment.data.iter().zip(&moved.data)).filter(|(_, (a, b))| a != b)
        {
            writer.add_reloc(segment.address as u32 + at - 4, pe::IMAGE_REL_BASED_DIR64);
        }
        let (size, len) = (segment.size as u32, segment.data.len() as u32);
        writer.reserve_virtual_until(segment.address as u32);
        sections.push(match (segment.executable, segment.writable) {
            (true, _) => writer.reserve_text_section(len),
            (_, true) => writer.reserve_data_section(size, len),
            _ => writer.reserve_rdata_section(len),
        });
    }
    let carried = writer.reserve_rdata_section(payload.len() as u32);
    writer.reserve_reloc_section();

    let at = HEADERS + loader.symbol("TESSERA_KERNEL")?;
    let segment =
        segments.iter_mut().rfind(|it| it.address <= at).context("the loader is empty")?;
    let words = [u64::from(carried.virtual_address) - at, payload.len() as u64, address, entry];
    segment.data[(at - segment.address) as usize..][..32]
        .copy_from_slice(words.map(u64::to_le_bytes).as_flattened());

    writer.write_dos_header_and_stub()?;
    writer.write_nt_headers(NtHeaders {
        machine: pe::IMAGE_FILE_MACHINE_AMD64,
        time_date_stamp: 0,
        characteristics: pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE,
        major_linker_version: 0,
        minor_linker_version: 0,
        address_of_entry_point: (HEADERS + loader.0.entry()) as u32,
        image_base: 0,
        major_operating_system_version: 0,
        minor_operating_system_version: 0,
        major_image_version: 0,
        minor_image_version: 0,
        major_subsystem_version: 0,
        minor_subsystem_version: 0,
        subsystem: pe::IMAGE_SUBSYSTEM_EFI_APPLICATION,
        dll_characteristics: pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT,
        size_of_stack_reserve: 0,
        size_of_stack_commit: 0,
        size_of_heap_reserve: 0,
        size_of_heap_commit: 0,
    });
    writer.write_section_headers();
    for (section, segment) in sections.iter().zip(&segments) {
        writer.write_section(section.file_offset, &segment.data);
    }
    writer.write_section(carried.file_offset, &payload);
    writer.write_reloc_section();
    Ok(file)
}
