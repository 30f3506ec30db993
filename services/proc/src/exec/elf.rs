//! Reading an ELF file's headers, with the errors that Linux gives for bad ones.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::pod;
use tessera_interfaces::Result;
use tessera_runtime::{Access, Errno};

use super::{MAX_PATH, PAGE};
use crate::arch::MACHINE;
use crate::names::until_nul;

pub const HEADER_SIZE: usize = size_of::<ProgramHeader64<Le>>();
const FILE_HEADER_SIZE: usize = size_of::<FileHeader64<Le>>();
const MAX_HEADER_BYTES: usize = 64 << 10;

pub trait Source {
    /// Fewer than `len` bytes at the end of the file.
    fn read(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>>;

    fn read_exact(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        Some(self.read(offset, len)?).filter(|bytes| bytes.len() == len).ok_or(Errno::EIO)
    }
}

/// A `PT_LOAD` header, whose numbers are still unchecked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub address: u64,
    pub len: u64,
    pub offset: u64,
    pub file_len: u64,
    pub access: Access,
}

#[derive(Debug, Default)]
pub struct Elf {
    pub position_independent: bool,
    pub entry: u64,
    pub header_offset: u64,
    pub header_count: u16,
    pub loads: Vec<Load>,
    /// A power of two, and at least a page.
    pub alignment: u64,
    pub executable_stack: bool,
    /// The offset and length of `PT_INTERP`.
    pub interpreter: Option<(u64, u64)>,
}

fn access(flags: u32) -> Access {
    let mut access = Access::empty();
    access.set(Access::READ, flags & elf::PF_R != 0);
    access.set(Access::WRITE, flags & elf::PF_W != 0);
    access.set(Access::EXECUTE, flags & elf::PF_X != 0);
    access
}

impl Elf {
    pub fn parse(file: &impl Source) -> Result<Self> {
        Self::decode(&file.read(0, FILE_HEADER_SIZE)?, file).ok_or(Errno::ENOEXEC)
    }

    pub fn parse_interpreter(file: &impl Source) -> Result<Self> {
        Self::decode(&file.read_exact(0, FILE_HEADER_SIZE)?, file).ok_or(Errno::ELIBBAD)
    }

    fn decode(start: &[u8], file: &impl Source) -> Option<Self> {
        let (header, _) = pod::from_bytes::<FileHeader64<Le>>(start).ok()?;
        let (kind, count) = (header.e_type.get(Le), header.e_phnum.get(Le));
        let size = usize::from(count) * HEADER_SIZE;
        let runnable = header.e_ident.magic == elf::ELFMAG
            && matches!(kind, elf::ET_EXEC | elf::ET_DYN)
            && header.e_machine.get(Le) == MACHINE
            && usize::from(header.e_phentsize.get(Le)) == HEADER_SIZE
            && (1..=MAX_HEADER_BYTES).contains(&size);
        if !runnable {
            return None;
        }
        let mut parsed = Self {
            position_independent: kind == elf::ET_DYN,
            entry: header.e_entry.get(Le),
            header_offset: header.e_phoff.get(Le),
            header_count: count,
            alignment: PAGE,
            ..Self::default()
        };
        let table = file.read_exact(parsed.header_offset, size).ok()?;
        for header in pod::slice_from_all_bytes::<ProgramHeader64<Le>>(&table).ok()? {
            parsed.note(header);
        }
        Some(parsed)
    }

    fn note(&mut self, header: &ProgramHeader64<Le>) {
        let (offset, file_len) = (header.p_offset.get(Le), header.p_filesz.get(Le));
        let access = access(header.p_flags.get(Le));
        match header.p_type.get(Le) {
            elf::PT_LOAD => {
                let (address, len) = (header.p_vaddr.get(Le), header.p_memsz.get(Le));
                self.loads.push(Load { address, len, offset, file_len, access });
                if header.p_align.get(Le).is_power_of_two() {
                    self.alignment = self.alignment.max(header.p_align.get(Le));
                }
            }
            elf::PT_INTERP => _ = self.interpreter.get_or_insert((offset, file_len)),
            elf::PT_GNU_STACK => self.executable_stack = access.contains(Access::EXECUTE),
            _ => {}
        }
    }

    /// The path of its dynamic linker.
    pub fn interpreter(&self, file: &impl Source) -> Result<Option<Vec<u8>>> {
        let Some((offset, len)) = self.interpreter else { return Ok(None) };
        if !(2..=MAX_PATH as u64).contains(&len) {
            return Err(Errno::ENOEXEC);
        }
        let path = file.read_exact(offset, len as usize)?;
        if path.ends_with(b"\0") { Ok(Some(until_nul(&path).into())) } else { Err(Errno::ENOEXEC) }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use tessera_interfaces::files::FileId;

    use super::super::layout::Layout;
    use super::*;
    use crate::exec::bases::Bases;

    impl Source for &[u8] {
        fn read(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
            let rest = self.get(offset as usize..).unwrap_or_default();
            Ok(rest[..len.min(rest.len())].into())
        }
    }

    /// The start of this test's own program, which is dynamically linked.
    fn sample() -> Vec<u8> {
        std::fs::read(std::env::current_exe().unwrap()).unwrap()[..4096].to_vec()
    }

    #[test]
    fn a_real_program_names_a_linker_that_loads_beside_it() {
        let file = sample();
        let program = Elf::parse(&&file[..]).unwrap();
        let path = program.interpreter(&&file[..]).unwrap().unwrap();
        let linker = std::fs::read(str::from_utf8(&path).unwrap()).unwrap();
        let linker = Elf::parse_interpreter(&&linker[..]).unwrap();
        let layout =
            Layout::new((&program, FileId(1)), Some((&linker, FileId(2))), Bases::FIXED).unwrap();
        let holder = |address| {
            let segment = layout.segments.iter().rfind(|s| s.address <= address).unwrap();
            assert!(address < segment.address + segment.len);
            (segment.file.0, segment.access & Access::EXECUTE.bits() != 0)
        };
        assert_eq!([layout.entry, layout.program_entry].map(holder), [(2, true), (1, true)]);
        assert_eq!(holder(layout.headers).0, 1);
    }

    #[test]
    fn truncated_and_foreign_files_get_the_errors_of_linux() {
        let mut file = sample();
        let program = Elf::parse(&&file[..]).unwrap();
        for len in [0, 4, 63, 64, 100] {
            assert_eq!(Elf::parse(&&file[..len]).err(), Some(Errno::ENOEXEC));
        }
        assert_eq!(Elf::parse_interpreter(&&file[..63]).err(), Some(Errno::EIO));
        assert_eq!(Elf::parse_interpreter(&&file[..100]).err(), Some(Errno::ELIBBAD));
        let inside_path = program.interpreter.unwrap().0 as usize + 1;
        assert_eq!(program.interpreter(&&file[..inside_path]), Err(Errno::EIO));
        file[18] ^= 1;
        assert_eq!(Elf::parse(&&file[..]).err(), Some(Errno::ENOEXEC));
    }

    #[test]
    fn no_damaged_header_yields_a_bad_segment() {
        let original = sample();
        for (at, byte) in (0..1024).flat_map(|at| [0, 0x80, 0xff].map(|byte| (at, byte))) {
            let mut file = original.clone();
            file[at] = byte;
            let layout = Elf::parse(&&file[..])
                .and_then(|e| Layout::new((&e, FileId(1)), None, Bases::FIXED));
            for s in layout.iter().flat_map(|layout| &layout.segments) {
                assert_eq!((s.address | s.len | s.offset) % PAGE, 0);
                assert!(s.len != 0 && s.file_len <= s.len && s.address + s.len <= 1 << 47);
            }
        }
    }
}
