//! Names for a sample's addresses: in the kernel, in services and in programs.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolKind, elf};
use tessera_abi::layout::{AREA_SIZE, IC2_BASE, PAGE_SIZE, slot_base};

use crate::host;
use crate::image::{Elf, Function, Programs, base_of};
use crate::root::{Kind, Tree};
use crate::system::{Class, Layout};

const PAGE: u64 = PAGE_SIZE as u64;

fn name_at(functions: &[Function], address: u64) -> Option<&str> {
    let function = functions[..functions.partition_point(|it| it.address <= address)].last()?;
    (address - function.address < function.size).then_some(&function.name)
}

struct Domain<'a> {
    name: &'a str,
    area: u64,
    base: u64,
    functions: Vec<Function>,
    lines: addr2line::Context<gimli::EndianSlice<'a, gimli::LittleEndian>>,
}

impl Domain<'_> {
    /// The project's own functions at `address`, with their files, from the outermost to the last that was inlined.
    fn inlined(&self, address: u64) -> Option<Vec<(String, &str)>> {
        let mut frames =
            self.lines.find_frames(address.wrapping_sub(self.base)).skip_all_loads().ok()?;
        let (top, mut found) = (host::workspace().to_str()?, Vec::new());
        while let Some(frame) = frames.next().ok()? {
            let file = frame.location.and_then(|it| it.file?.strip_prefix(top));
            let name = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            if let Some((file, name)) = file.zip(name) {
                let name = format!("{:#}", rustc_demangle::demangle(&name));
                found.insert(
                    0,
                    (
                        name.split('<').next().unwrap_or_default().to_owned(),
                        file.trim_start_matches('/'),
                    ),
                );
            }
        }
        Some(found)
    }
}

/// By their numbers.
pub struct Domains<'a>(Vec<Domain<'a>>);

impl<'a> Domains<'a> {
    pub fn new(layout: &'a Layout, programs: &'a Programs) -> Result<Self> {
        let mut all = Vec::new();
        for domain in &layout.domains {
            let (image, base) = (programs.elf(&domain.image)?, base_of(domain));
            let (mut functions, lines) =
                (image.functions(base), addr2line::Context::from_dwarf(image.dwarf()?)?);
            if let Some(linux) = programs.kernels.get(&domain.name) {
                functions.extend(Elf::parse(&linux.elf)?.functions(0));
            }
            let area = if domain.class == Class::Ic2 { IC2_BASE } else { slot_base(domain.slot) };
            all.push(Domain { name: &domain.name, area, base, functions, lines });
        }
        Ok(Self(all))
    }

    /// Each domain's number, with the address at which calls reach it.
    pub fn entries(&self) -> impl Iterator<Item = (usize, u64)> {
        let is_dispatch =
            |it: &&Function| it.name.split_once("::").is_some_and(|(_, rest)| rest == "dispatch");
        let all = self.0.iter().enumerate();
        all.flat_map(move |(number, domain)| {
            domain.functions.iter().filter(is_dispatch).map(move |it| (number, it.address))
        })
    }

    /// The layers and functions at `address`, from the outermost in. `at_ic2` is the domain whose space was loaded.
    pub fn frames(&self, address: u64, at_ic2: usize) -> Vec<(&str, String)> {
        let has = |domain: &&Domain| address.wrapping_sub(domain.area) < AREA_SIZE;
        let Some(domain) = self.0.get(at_ic2).into_iter().chain(&self.0).find(has) else {
            return Vec::new();
        };
        // The shim shares the core's image.
        let layer = |is_shims: bool| {
            if is_shims && domain.area == slot_base(0) { "shim" } else { domain.name }
        };
        let describe = |(name, file): (String, &str)| {
            let is_shims = !file.starts_with("kernel/") && !file.starts_with("ipc/abi/");
            (layer(is_shims), format!("{name} ({})", file.replace("/src/", "/")))
        };
        let inlined = Vec::from_iter(domain.inlined(address).into_iter().flatten().map(describe));
        let name = name_at(&domain.functions, address).unwrap_or("(assembly)");
        if inlined.is_empty() { vec![(domain.name, name.to_owned())] } else { inlined }
    }
}

/// The pages of code in a root's programs and libraries, by their checksums. That finds them wherever they were loaded.
#[derive(Default)]
pub struct Pages {
    places: HashMap<u32, (usize, u64)>,
    files: Vec<(String, Vec<Function>)>,
}

impl Pages {
    /// Keeps only those in `wanted`.
    pub fn find(root: &Tree, wanted: &BTreeSet<u32>) -> Result<Self> {
        let mut pages = Self::default();
        for (index, listed) in root.list().into_iter().enumerate() {
            if let Kind::File(content) = &listed.node.kind
                && listed.first == index
                && content.size() >= PAGE
            {
                let mut bytes = Vec::new();
                content.copy_to(&mut bytes)?;
                let name = listed.path.file_name().context("a file has no name")?;
                pages.add(&name.to_string_lossy(), &mut bytes, wanted);
            }
        }
        Ok(pages)
    }

    fn add(&mut self, name: &str, bytes: &mut Vec<u8>, wanted: &BTreeSet<u32>) {
        bytes.resize(bytes.len().next_multiple_of(PAGE_SIZE), 0);
        let (Ok(file), known) = (Elf::parse(bytes), self.places.len()) else { return };
        for header in file.headers(elf::PT_LOAD).iter().filter(|it| it.p_flags(LE) & elf::PF_X != 0)
        {
            let (start, len) = header.file_range(LE);
            for offset in (start / PAGE * PAGE..start + len).step_by(PAGE_SIZE) {
                let page = bytes.get(offset as usize..).and_then(|it| it.get(..PAGE_SIZE));
                if let Some(sum) = page.map(crc32fast::hash).filter(|sum| wanted.contains(sum)) {
                    let address = header.p_vaddr(LE).wrapping_add(offset).wrapping_sub(start);
                    self.places.insert(sum, (self.files.len(), address));
                }
            }
        }
        if self.places.len() > known {
            let mut functions = file.functions(0);
            let exported = file
                .0
                .dynamic_symbols()
                .filter(|it| it.kind() == SymbolKind::Text && it.size() != 0);
            functions.extend(exported.filter_map(|it| {
                Some(Function {
                    address: it.address(),
                    size: it.size(),
                    name: it.name().ok()?.into(),
                })
            }));
            functions.sort_by_key(|it| it.address);
            self.files.push((name.to_owned(), functions));
        }
    }

    /// The file, and the function if it has a name. Code that was made at run time has neither.
    pub fn place(&self, sum: u32, address: u64) -> Option<(&str, Option<&str>)> {
        let &(file, start) = self.places.get(&sum)?;
        let (name, functions) = self.files.get(file)?;
        Some((name, name_at(functions, start + address % PAGE)))
    }
}
