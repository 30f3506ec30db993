//! A core file: which memory goes in it, and its layout. It holds what Linux's default
//! `coredump_filter` chooses, and has holes for pages that were never written.

use alloc::vec::Vec;

use object::elf::{
    ELFCLASS64, ELFDATA2LSB, ELFMAG, ET_CORE, EV_CURRENT, FileHeader64, Ident, PF_R, PF_W, PF_X,
    PT_LOAD, PT_NOTE, ProgramHeader64,
};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, FileId, Files, IoFlags, OpenFlags};
use tessera_interfaces::memory::{Footprint, Mapping};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Access, Errno, Lease, LeaseMut, SpaceId};
use zerocopy::IntoBytes;

use super::notes::extend;
use crate::{Proc, arch, zeros};

const PAGE: u64 = PAGE_SIZE as u64;
const NAME: &[u8] = b"core";
/// In pages: how much is asked about, and how much is copied, at once.
const WINDOW: usize = 4096;
const RUN: usize = 16;

/// A mapping, and how much of its start the file holds.
pub struct Part(Mapping, u64);

pub struct Survey {
    pub parts: Vec<Part>,
    /// The contents of `NT_FILE`.
    pub files: Vec<u8>,
}

struct Core<'a> {
    files: &'a dyn Files,
    id: FileId,
    /// What `RLIMIT_CORE` still allows, which holes do not count against.
    allowance: u64,
    size_limit: u64,
}

impl Core<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.allowance = self.allowance.checked_sub(bytes.len() as u64).ok_or(Errno::EFBIG)?;
        let (from, flags) = (Lease::new(bytes), IoFlags::empty());
        let (written, _) =
            self.files.write_within(self.id, from, offset, flags, self.size_limit)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::ENOSPC) }
    }
}

impl Drop for Core<'_> {
    fn drop(&mut self) {
        let _ = self.files.close(self.id);
    }
}

fn file_header(segments: usize) -> Result<FileHeader64<LE>> {
    let size = |bytes: usize| U16::new(LE, bytes as u16);
    let (class, data, version) = (ELFCLASS64, ELFDATA2LSB, EV_CURRENT);
    Ok(FileHeader64 {
        e_ident: Ident {
            magic: ELFMAG,
            class,
            data,
            version,
            os_abi: 0,
            abi_version: 0,
            padding: [0; _],
        },
        e_type: U16::new(LE, ET_CORE),
        e_machine: U16::new(LE, arch::MACHINE),
        e_version: U32::new(LE, version.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(LE, size_of::<FileHeader64<LE>>() as u64),
        e_shoff: U64::default(),
        e_flags: U32::default(),
        e_ehsize: size(size_of::<FileHeader64<LE>>()),
        e_phentsize: size(size_of::<ProgramHeader64<LE>>()),
        // The highest count means that the real one is elsewhere.
        e_phnum: (segments < u16::MAX.into()).then(|| size(segments)).ok_or(Errno::E2BIG)?,
        e_shentsize: size(0),
        e_shnum: size(0),
        e_shstrndx: size(0),
    })
}

/// For `len` bytes at `offset`, of a mapping or else of the notes.
fn segment_header(mapping: Option<&Mapping>, offset: u64, len: u64) -> ProgramHeader64<LE> {
    let Mapping { start, end, access, .. } = mapping.copied().unwrap_or_default();
    let rights = [(Access::READ, PF_R), (Access::WRITE, PF_W), (Access::EXECUTE, PF_X)];
    let flags =
        rights.iter().filter(|(bit, _)| access & bit.bits() != 0).map(|(_, flag)| flag).sum();
    let (kind, alignment) = if mapping.is_some() { (PT_LOAD, PAGE) } else { (PT_NOTE, 4) };
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, start),
        p_paddr: U64::default(),
        p_filesz: U64::new(LE, len),
        p_memsz: U64::new(LE, end - start),
        p_align: U64::new(LE, alignment),
    }
}

impl Proc {
    pub(super) fn survey(&self, space: SpaceId, at: At) -> Result<Survey> {
        let (mut parts, mut ranges, mut names) = (Vec::new(), Vec::new(), Vec::new());
        let (mut path, mut batch, mut from) = (zeros(PAGE_SIZE)?, [Mapping::default(); 16], 0);
        while let count @ 1.. = self.memory.mappings(space, from, &mut batch)? {
            parts.try_reserve(count).or(Err(Errno::ENOMEM))?;
            for mapping in batch.iter().take(count) {
                let named = (mapping.key != 0)
                    .then(|| self.files.path_of_mapping(at.context, mapping.key, &mut path));
                let name = named.and_then(|len| path.get(..len.ok()?));
                if let Some(name) = name {
                    extend(
                        &mut ranges,
                        [mapping.start, mapping.end, mapping.offset / PAGE].as_bytes(),
                    )?;
                    extend(&mut names, name).and_then(|()| extend(&mut names, &[0]))?;
                }
                let lasts = name.is_some_and(|name| !name.ends_with(b" (deleted)"));
                parts.push(Part(*mapping, self.worth_dumping(space, mapping, lasts)?));
                from = mapping.end;
            }
        }
        let mut files = [(ranges.len() / size_of::<[u64; 3]>()) as u64, PAGE].as_bytes().to_vec();
        extend(&mut files, &ranges).and_then(|()| extend(&mut files, &names))?;
        Ok(Survey { parts, files })
    }

    /// How much of a mapping a debugger could not find elsewhere. `lasts` says that its file does.
    fn worth_dumping(&self, space: SpaceId, mapping: &Mapping, lasts: bool) -> Result<u64> {
        let whole = mapping.end - mapping.start;
        if mapping.traits & Mapping::DONT_DUMP != 0 {
            return Ok(0);
        }
        if mapping.shared != 0 || mapping.object != 0 && mapping.key == 0 {
            return Ok(if lasts { 0 } else { whole });
        }
        let (mut footprint, mut magic) = (Footprint::default(), [0; 4]);
        self.memory.footprint(space, mapping.start, mapping.end, &mut footprint)?;
        if footprint.anonymous != 0 {
            return Ok(whole);
        }
        // A program's first page has its build id.
        if mapping.key != 0 && mapping.offset == 0 {
            self.memory.read(space, mapping.start, LeaseMut::new(&mut magic))?;
        }
        Ok(if magic == ELFMAG { PAGE } else { 0 })
    }

    /// `limits` are `RLIMIT_CORE` and `RLIMIT_FSIZE`. It gives up once the file is not `wanted`.
    pub(super) fn write_core(
        &self,
        at: At,
        space: SpaceId,
        parts: &[Part],
        notes: &[u8],
        [allowance, size_limit]: [u64; 2],
        wanted: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut headers = bytes_of(&file_header(parts.len() + 1)?).to_vec();
        let notes_at =
            (headers.len() + (parts.len() + 1) * size_of::<ProgramHeader64<LE>>()) as u64;
        let memory_at = (notes_at + notes.len() as u64).next_multiple_of(PAGE);
        extend(&mut headers, bytes_of(&segment_header(None, notes_at, notes.len() as u64)))?;
        let mut end = memory_at;
        for Part(mapping, len) in parts {
            extend(&mut headers, bytes_of(&segment_header(Some(mapping), end, *len)))?;
            end += len;
        }

        // Only a new file is sure to be the caller's own, and readable by nobody else.
        let _ = self.files.unlink(at, NAME, false);
        let flags = OpenFlags::WRITE_ONLY | OpenFlags::CREATE | OpenFlags::EXCLUSIVE;
        let id = self.files.open(at, NAME, flags, 0o600)?;
        let mut core = Core { files: &*self.files, id, allowance, size_limit };
        core.write(0, &headers)?;
        core.write(notes_at, notes)?;
        let mut offset = memory_at;
        for part in parts.iter().filter(|part| part.1 != 0) {
            self.copy_part(&mut core, offset, space, part, wanted)?;
            offset += part.1;
        }
        self.files.truncate_file(id, end, size_limit)
    }

    fn copy_part(
        &self,
        core: &mut Core,
        offset: u64,
        space: SpaceId,
        Part(mapping, len): &Part,
        wanted: &dyn Fn() -> bool,
    ) -> Result<()> {
        let (mut present, mut buffer) = (zeros(WINDOW)?, zeros(RUN * PAGE_SIZE)?);
        for window in (0..*len).step_by(WINDOW * PAGE_SIZE) {
            let present = &mut present[..WINDOW.min(((len - window) / PAGE) as usize)];
            if mapping.key == 0 {
                self.memory.residency(space, mapping.start + window, present)?;
            } else {
                present.fill(1);
            }
            let mut done = window;
            for run in present.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(RUN)) {
                let room = &mut buffer[..run.len() * PAGE_SIZE];
                if run[0] != 0 {
                    // What lies past the end of a file stays a hole.
                    let read =
                        self.memory.peek(space, mapping.start + done, LeaseMut::new(room))?;
                    core.write(offset + done, &room[..read])?;
                }
                done += room.len() as u64;
            }
            if !wanted() {
                return Err(Errno::EINTR);
            }
        }
        Ok(())
    }
}
