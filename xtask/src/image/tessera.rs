//! Builds Tessera and its services, and joins them with a root in one bootable file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, U16, U32, U64, elf, pod};
use tessera_abi::bundle::{Header, MAX_IMAGE_SIZE, Span};
use tessera_abi::layout::{CHUNK_SIZE, IC2_BASE, IMAGE_OFFSET, INFO_OFFSET, PAGE_SIZE};

use super::bundle::{self, Bundle};
use super::elf::Elf;
use super::pad_to;
use crate::board::Arch;
use crate::cargo::Workspace;
use crate::linux::Kernel;
use crate::root::Tree;
use crate::root::archive::Archive;
use crate::system::{Class, Domain, Layout, Tee};
use crate::{cache, cargo, project};

const CHUNK: u64 = CHUNK_SIZE as u64;
const PAGE: u64 = PAGE_SIZE as u64;
/// Where in a chunk an arm64 image is loaded.
const TEXT_OFFSET: u64 = 0x8_0000;

/// Beside the image: the kernel's heap, and the stacks of eight threads in it, the front, init and the vault.
const SECURE_KERNEL_NEEDS: u64 = 896 << 10;
/// Page tables, the information page, and two stacks.
const SECURE_DOMAIN_NEEDS: u64 = 104 << 10;

/// The ELF files of a system's kernel and services.
pub struct Programs {
    pub(super) arch: Arch,
    /// The name of the kernel's image.
    pub(super) kernel: &'static str,
    /// By image name.
    pub(super) files: BTreeMap<String, Vec<u8>>,
    /// Each driver container's Linux, by domain name.
    pub kernels: BTreeMap<String, Kernel>,
}

impl Programs {
    pub fn build(arch: Arch, layout: &Layout) -> Result<Self> {
        let mut owners = BTreeMap::new();
        for Domain { package, image, .. } in &layout.domains {
            let other = owners.insert(&**image, &**package).unwrap_or(package);
            ensure!(
                other == package,
                "both {other} and {package} have an image named `{image}`; rename one"
            );
        }
        let mut files = BTreeMap::new();
        for project in &layout.projects {
            project::check_version(project)?;
        }
        // A project's mistakes are the likelier, so they are shown first.
        for workspace in layout.projects.iter().copied().chain([Workspace::own()?]) {
            let wanted = owners.extract_if(.., |_, package| workspace.package(package).is_some());
            let wanted: BTreeSet<_> = wanted.map(|(image, package)| (package, image)).collect();
            if !wanted.is_empty() {
                files.extend(workspace.build(arch, &wanted, &layout.features)?);
            }
        }
        ensure!(owners.is_empty(), "the workspace has none of {owners:?}");
        if let Some(kernel) = files.get_mut(layout.abi.kernel()) {
            super::guards::switch_off(kernel, &layout.unguarded)?;
        }
        let mut kernels = BTreeMap::new();
        for domain in &layout.domains {
            if let Some(recipe) = &domain.linux {
                kernels.insert(domain.name.clone(), Kernel::build(arch, recipe)?);
            }
        }
        Ok(Self { arch, kernel: layout.abi.kernel(), files, kernels })
    }

    pub fn elf(&self, image: &str) -> Result<Elf<'_>> {
        Elf::parse(&self.files[image])
    }

    /// The bytes of an image in memory: code, constants, and data.
    pub fn sizes(&self, image: &str) -> Result<[u64; 3]> {
        Self::sizes_of(&self.files[image])
    }

    /// Likewise, of any ELF file.
    pub fn sizes_of(file: &[u8]) -> Result<[u64; 3]> {
        let mut sizes = [0; 3];
        for header in Elf::parse(file)?.headers(elf::PT_LOAD) {
            let kind = match header.p_flags(LE) {
                flags if flags & elf::PF_X != 0 => 0,
                flags if flags & elf::PF_W == 0 => 1,
                _ => 2,
            };
            sizes[kind] += header.p_memsz(LE);
        }
        Ok(sizes)
    }

    /// The source files that have code in an image.
    pub fn sources(&self, image: &str) -> Result<BTreeSet<PathBuf>> {
        Elf::parse(&self.files[image])?.sources()
    }

    /// The addresses of the kernel's static with this Rust path.
    pub fn kernel_variable(&self, path: &str) -> Result<std::ops::Range<u64>> {
        Elf::parse(&self.files[self.kernel])?.variable(path).context("cannot use the kernel")
    }

    /// Gives the images at IC2 addresses of their own, so that a debugger can have all of their symbols at once. Those
    /// of driver containers stay, below their Linux.
    pub(super) fn spread(&self, layout: &mut Layout) -> Result<()> {
        let end = |file| -> Result<u64> {
            let loads = Elf::parse(file)?.headers(elf::PT_LOAD);
            Ok(loads
                .last()
                .map_or(0, |it| it.p_vaddr(LE) + it.p_memsz(LE))
                .next_multiple_of(16 * PAGE))
        };
        let mut next = 0;
        for linux in self.kernels.values() {
            next = next.max(end(&linux.elf)? - IC2_BASE);
        }
        for domain in
            layout.domains.iter_mut().filter(|it| it.class == Class::Ic2 && it.linux.is_none())
        {
            domain.displacement = next;
            next += end(&self.files[&domain.image])?;
        }
        ensure!(
            IMAGE_OFFSET + next <= INFO_OFFSET,
            "--gdb: the images at IC2 are too large to lie side by side"
        );
        Ok(())
    }

    pub(super) fn write_gdb_script(&self, layout: &Layout) -> Result<PathBuf> {
        let all = self.files.values().chain(self.kernels.values().map(|linux| &linux.elf));
        let folder = cargo::output_folder()?.join("gdb").join(cache::key(all));
        fs::create_dir_all(&folder)?;
        let mut script = String::new();
        for domain in &layout.domains {
            let path = folder.join(&domain.image);
            fs::write(&path, &self.files[&domain.image])?;
            script += &match bundle::base(domain) {
                0 => format!("file {path:?}\n"),
                base => format!("add-symbol-file {path:?} -o {base:#x}\n"),
            };
            if let Some(linux) = self.kernels.get(&domain.name) {
                let path = folder.join(format!("{}.vmlinux", domain.name));
                fs::write(&path, &linux.elf)?;
                // Containers' Linuxes share their addresses, so only one at a time makes sense.
                let is_first = self.kernels.keys().next() == Some(&domain.name);
                script +=
                    &format!("{}add-symbol-file {path:?}\n", if is_first { "" } else { "# " });
            }
        }
        let path = folder.join(format!("{}.gdb", cache::key([&script])));
        fs::write(&path, script)?;
        Ok(path)
    }

    pub(super) fn write_image(
        &self,
        layout: &Layout,
        header: Header,
        (programs, payloads): (&[Vec<String>], &BTreeMap<String, Vec<u8>>),
        tree: &Tree,
        out: &mut (impl Write + Seek),
    ) -> Result<()> {
        let (mut bundle, root) =
            (Bundle::new(layout, &self.files, &self.kernels, programs)?, Archive::new(tree)?);
        let kernel = Elf::parse(&self.files[self.kernel])?;
        let address = kernel.symbol("__bundle").context("cannot use the kernel")?;
        ensure!(address % PAGE == 0, "the kernel's __bundle, {address:#x}, is not page-aligned");
        let (mut end, mut places) = (bundle.size().next_multiple_of(PAGE), Vec::new());
        for (index, payload) in layout
            .domains
            .iter()
            .enumerate()
            .filter_map(|(nth, it)| Some((nth, payloads.get(&it.name)?)))
        {
            let span = Span { offset: end, len: (payload.len() as u64).next_multiple_of(PAGE) };
            bundle.give_payload(index, span);
            places.push((end, payload));
            end += span.len;
        }
        // Virtual and physical addresses agree within a chunk.
        let offset = (address % CHUNK + end).next_multiple_of(CHUNK) - address % CHUNK;
        let (span, bundle_size) = (Span { offset, len: root.size() }, bundle.size());

        let kernel_size = match self.arch {
            Arch::Aarch64 => write_flat(&kernel, address, offset + span.len, out)?,
            Arch::X86_64 => write_elf(&kernel, address, offset + span.len, out)?,
        };
        let size = kernel_size + bundle_size;
        ensure!(
            size <= MAX_IMAGE_SIZE,
            "the kernel and services take {size} bytes, over {MAX_IMAGE_SIZE}"
        );
        let start = out.stream_position()?;
        out.write_all(&bundle.finish(header, span))?;
        for (place, payload) in places {
            pad_to(out, start + place)?;
            out.write_all(payload)?;
        }
        pad_to(out, start + offset)?;
        root.write(out)
    }
}

impl Programs {
    /// For Secure EL1. It has no root, and runs where it is loaded.
    pub(super) fn write_secure(
        &self,
        layout: &Layout,
        tee: &Tee,
        header: Header,
        out: &mut (impl Write + Seek),
    ) -> Result<()> {
        let (bundle, kernel) = (
            Bundle::new(layout, &self.files, &self.kernels, &[])?,
            Elf::parse(&self.files[self.kernel])?,
        );
        let address = kernel.symbol("__bundle").context("cannot use the kernel")?;
        let size = write_flat(&kernel, address, bundle.size(), out)? + bundle.size();
        let mut needed = size + SECURE_KERNEL_NEEDS;
        for domain in &layout.domains[1..] {
            let [_, constants, data] = self.sizes(&domain.image)?;
            needed += constants + data + domain.static_heap + SECURE_DOMAIN_NEEDS;
        }
        let ram = tee.ram;
        ensure!(
            needed <= ram.size.0,
            "the TEE needs {}K, and its `ram` is {}",
            needed >> 10,
            ram.size
        );
        ensure!(
            tee.load_address + size <= ram.range().end,
            "at its `load-address`, the image of {size} bytes runs past `ram`"
        );
        Ok(out.write_all(
            &bundle.finish(Header { secure: tee.header(), ..header }, Span::default()),
        )?)
    }
}

/// Writes the kernel as an arm64 `Image`, up to a bundle of `len` bytes at `bundle`. Returns the
/// kernel's size in memory.
fn write_flat(kernel: &Elf, bundle: u64, len: u64, out: &mut (impl Write + Seek)) -> Result<u64> {
    let loads = kernel.headers(elf::PT_LOAD);
    let start = loads.first().context("the kernel is empty")?.p_vaddr(LE);
    ensure!(
        start % CHUNK == TEXT_OFFSET,
        "the kernel starts at {start:#x}, not {TEXT_OFFSET:#x} into a chunk"
    );
    let size = bundle.checked_sub(start).filter(|&size| size <= MAX_IMAGE_SIZE);
    let size = size
        .with_context(|| format!("the kernel spans {start:#x} to {bundle:#x}, which is too far"))?;
    for (index, load) in loads.into_iter().enumerate() {
        let mut data = kernel.data(load)?.to_vec();
        if index == 0 {
            ensure!(data.get(56..60) == Some(b"ARM\x64"), "the kernel has no arm64 Image header");
            data[16..24].copy_from_slice(&(size + len).to_le_bytes());
        }
        pad_to(out, load.p_vaddr(LE) - start)?;
        out.write_all(&data)?;
    }
    pad_to(out, size)?;
    Ok(size)
}

/// Likewise, as an ELF file for PVH in which the bundle is one more segment.
fn write_elf(kernel: &Elf, bundle: u64, len: u64, out: &mut (impl Write + Seek)) -> Result<u64> {
    let (loads, notes) = (kernel.headers(elf::PT_LOAD), kernel.headers(elf::PT_NOTE));
    ensure!(!notes.is_empty(), "the kernel has no PVH note");
    let last =
        loads.iter().rfind(|load| load.p_vaddr(LE) <= bundle).context("the kernel is empty")?;
    let physical = last.p_paddr(LE) + (bundle - last.p_vaddr(LE));
    ensure!(physical % CHUNK == bundle % CHUNK, "the kernel's addresses disagree within a chunk");

    let (mut headers, mut offset) = (Vec::new(), PAGE);
    for &header in loads.iter().chain(&notes) {
        offset = offset.next_multiple_of(PAGE) + header.p_vaddr(LE) % PAGE;
        let p_align = U64::new(LE, header.p_align(LE).min(PAGE));
        headers.push(elf::ProgramHeader64 { p_offset: U64::new(LE, offset), p_align, ..*header });
        offset += header.p_filesz(LE);
    }
    offset = offset.next_multiple_of(PAGE);
    headers.push(elf::ProgramHeader64 {
        p_type: U32::new(LE, elf::PT_LOAD),
        p_flags: U32::new(LE, elf::PF_R | elf::PF_W),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, bundle),
        p_paddr: U64::new(LE, physical),
        p_filesz: U64::new(LE, len),
        p_memsz: U64::new(LE, len),
        p_align: U64::new(LE, PAGE),
    });
    out.write_all(pod::bytes_of(&elf::FileHeader64 {
        e_phoff: U64::new(LE, size_of::<elf::FileHeader64<LE>>() as u64),
        e_phnum: U16::new(LE, headers.len() as u16),
        e_shoff: U64::new(LE, 0),
        e_shnum: U16::new(LE, 0),
        e_shstrndx: U16::new(LE, 0),
        ..*kernel.0.elf_header()
    }))?;
    out.write_all(pod::bytes_of_slice(&headers))?;
    for (old, new) in loads.iter().chain(&notes).zip(&headers) {
        pad_to(out, new.p_offset(LE))?;
        out.write_all(kernel.data(old)?)?;
    }
    pad_to(out, offset)?;
    Ok(physical - loads.iter().map(|load| load.p_paddr(LE)).min().unwrap_or(physical))
}
