//! Reads the kernel's and the services' ELF files, and relocates a service to its area.

use anyhow::{Context, Result, bail, ensure};
use object::ObjectSection;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolKind, elf};
use std::collections::BTreeSet;
use std::path::PathBuf;
use tessera_abi::layout::{IMAGE_OFFSET, INFO_OFFSET, PAGE_SIZE};

const PAGE: u64 = PAGE_SIZE as u64;

pub struct Elf<'a>(pub ElfFile64<'a, LE>);

/// A part of a service in memory, starting at a page boundary.
#[derive(Debug, PartialEq)]
pub struct Segment {
    pub address: u64,
    pub size: u64,
    pub data: Vec<u8>,
    pub writable: bool,
    pub executable: bool,
}

pub struct Function {
    pub address: u64,
    pub size: u64,
    pub name: String,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(ElfFile64::parse(bytes)?))
    }

    /// The program headers of one type that are not empty, by address.
    pub fn headers(&self, kind: u32) -> Vec<&'a elf::ProgramHeader64<LE>> {
        let all = self.0.elf_program_headers().iter();
        let mut headers: Vec<_> =
            all.filter(|h| h.p_type(LE) == kind && h.p_memsz(LE).max(h.p_filesz(LE)) > 0).collect();
        headers.sort_by_key(|header| header.p_vaddr(LE));
        headers
    }

    pub fn data(&self, header: &elf::ProgramHeader64<LE>) -> Result<&'a [u8]> {
        header.data(LE, self.0.data()).ok().context("a segment lies outside the file")
    }

    /// An Arm program's bytes from the start of `ram`, in which it must lie, and the offset of its entry.
    pub fn flatten(&self, ram: std::ops::Range<u64>) -> Result<(Vec<u8>, u64)> {
        ensure!(self.0.architecture() == object::Architecture::Aarch64, "it is not for aarch64");
        let (mut bytes, start, end) = (Vec::new(), ram.start, ram.end);
        for header in self.headers(elf::PT_LOAD) {
            let (address, data) = (header.p_vaddr(LE), self.data(header)?);
            let fits = address >= start
                && address.saturating_add(header.p_memsz(LE).max(data.len() as u64)) <= end;
            ensure!(fits, "its segment at {address:#x} is not within {start:#x} to {end:#x}");
            let at = (address - start) as usize;
            bytes.resize(bytes.len().max(at + data.len()), 0);
            bytes[at..at + data.len()].copy_from_slice(data);
        }
        ensure!(ram.contains(&self.0.entry()), "its entry is outside its RAM");
        Ok((bytes, self.0.entry() - start))
    }

    pub fn symbol(&self, name: &str) -> Result<u64> {
        Ok(self
            .0
            .symbol_by_name(name)
            .with_context(|| format!("it has no symbol {name}"))?
            .address())
    }

    /// The addresses of the static with this Rust path.
    pub fn variable(&self, path: &str) -> Result<std::ops::Range<u64>> {
        let named = |name| format!("{:#}", rustc_demangle::demangle(name)) == path;
        let symbol = self.0.symbols().find(|symbol| symbol.name().is_ok_and(named));
        let symbol = symbol.with_context(|| format!("it has no static {path}"))?;
        Ok(symbol.address()..symbol.address().saturating_add(symbol.size()))
    }

    pub fn dwarf(&self) -> Result<gimli::Dwarf<gimli::EndianSlice<'a, gimli::LittleEndian>>> {
        gimli::Dwarf::load(|id| -> Result<_> {
            let data =
                self.0.section_by_name(id.name()).map(|section| section.data()).transpose()?;
            Ok(gimli::EndianSlice::new(data.unwrap_or_default(), gimli::LittleEndian))
        })
    }

    /// The files that its line tables name.
    pub fn sources(&self) -> Result<BTreeSet<PathBuf>> {
        let dwarf = self.dwarf()?;
        let (mut units, mut files) = (dwarf.units(), BTreeSet::new());
        while let Some(header) = units.next()? {
            let unit = dwarf.unit(header)?;
            let Some(table) = unit.line_program.as_ref().map(|program| program.header()) else {
                continue;
            };
            for file in table.file_names() {
                let mut path =
                    PathBuf::from(unit.comp_dir.map_or(Ok(""), |folder| folder.to_string())?);
                for part in file.directory(table).into_iter().chain([file.path_name()]) {
                    path.push(dwarf.attr_string(&unit, part)?.to_string()?);
                }
                files.insert(path);
            }
        }
        Ok(files)
    }

    /// Its functions by address, once address 0 is moved to `base`.
    pub fn functions(&self, base: u64) -> Vec<Function> {
        let code = self
            .0
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let mut functions: Vec<_> = code
            .map(|symbol| Function {
                address: base.wrapping_add(symbol.address()),
                size: symbol.size(),
                name: format!("{:#}", rustc_demangle::demangle(symbol.name().unwrap_or("?"))),
            })
            .collect();
        functions.sort_by_key(|function| function.address);
        functions.dedup_by_key(|function| function.address);
        functions
    }

    /// Its segments with address 0 at `base`. In the file they must end by `limit`.
    pub fn segments(&self, base: u64, limit: u64) -> Result<Vec<Segment>> {
        let mut segments: Vec<Segment> = Vec::new();
        for header in self.headers(elf::PT_LOAD) {
            let (start, flags) = (header.p_vaddr(LE), header.p_flags(LE));
            let end = start.saturating_add(header.p_memsz(LE));
            ensure!(end <= limit, "it ends at {end:#x}, past the room for an image");
            let fits = header.p_filesz(LE) <= header.p_memsz(LE);
            ensure!(fits, "the segment at {start:#x} has more bytes in the file than in memory");
            let lead = start % PAGE;
            let segment = Segment {
                address: base + start - lead,
                size: end - start + lead,
                data: [&vec![0; lead as usize], self.data(header)?].concat(),
                writable: flags & elf::PF_W != 0,
                executable: flags & elf::PF_X != 0,
            };
            ensure!(
                !(segment.writable && segment.executable),
                "the code at {start:#x} is writable"
            );
            let apart =
                segments.last().is_none_or(|last| last.address + last.size <= segment.address);
            ensure!(apart, "the segment at {start:#x} shares a page with the one before");
            segments.push(segment);
        }
        Ok(segments)
    }

    /// The segments of a static PIE, as they are with address 0 at `base`.
    pub fn relocate(&self, base: u64) -> Result<Vec<Segment>> {
        ensure!(self.0.elf_header().e_type(LE) == elf::ET_DYN, "it is not position-independent");
        let mut segments = self.segments(base, INFO_OFFSET - IMAGE_OFFSET)?;

        let sections = self.0.elf_section_table().iter();
        for section in sections.filter(|s| s.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0) {
            let packed = matches!(section.sh_type(LE), elf::SHT_REL | elf::SHT_RELR);
            ensure!(!packed, "it has relocations without addends");
            let Some((relocations, _)) = section.rela(LE, self.0.data())? else { continue };
            for relocation in relocations {
                let offset = relocation.r_offset.get(LE);
                match (self.0.elf_header().e_machine(LE), relocation.r_type(LE, false)) {
                    (elf::EM_AARCH64, elf::R_AARCH64_RELATIVE)
                    | (elf::EM_X86_64, elf::R_X86_64_RELATIVE) => {}
                    (_, 0) => continue,
                    (_, kind) => {
                        bail!("the relocation at {offset:#x} is of type {kind}, not relative")
                    }
                }
                // Code stays as it was linked, so that a scan of it holds at every address.
                let place = segments.iter_mut().filter(|it| !it.executable).find_map(|segment| {
                    let at = base.checked_add(offset)?.checked_sub(segment.address)?;
                    segment.data.get_mut(at as usize..)?.first_chunk_mut()
                });
                *place.with_context(|| {
                    format!("the relocation at {offset:#x} is outside its data")
                })? = base.wrapping_add_signed(relocation.r_addend.get(LE)).to_le_bytes();
            }
        }
        Ok(segments)
    }
}
