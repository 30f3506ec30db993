//! `exec`: finds the program, builds its space with no lock held, and only then commits to it.

mod arguments;
mod bases;
mod commit;
mod elf;
mod file;
#[cfg(test)]
mod fuzz;
mod layout;
mod script;
mod stack;

use alloc::format;
use alloc::vec::Vec;

use arguments::Arguments;
use bases::Bases;
use commit::Loaded;
use elf::Elf;
use file::Executable;
use layout::Layout;
use linux_raw_sys::auxvec as aux;
use linux_raw_sys::general::{AT_FDCWD, RLIMIT_STACK};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, FileId};
use tessera_interfaces::process_info::Landmarks;
use tessera_interfaces::processes::{ExecRequest, MAX_EXEC_STRINGS, Program};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Lease, ThreadId, random};
use zerocopy::IntoBytes;

use crate::control::NO_RANDOM_ADDRESSES;
use crate::credentials::Credentials;
use crate::names::{padded, until_nul};
use crate::task::Image;
use crate::usage::TICKS_PER_SECOND;
use crate::{Proc, vdso, zeros};

const PAGE: u64 = PAGE_SIZE as u64;
const MAX_PATH: usize = 4096;
/// How many scripts may come before the binary, as on Linux.
const MAX_SCRIPTS: usize = 5;

/// The name that the program, or its interpreter, knows the file by.
fn spell(path: &[u8], descriptor: i32) -> Vec<u8> {
    if descriptor == AT_FDCWD || path.starts_with(b"/") {
        return path.to_vec();
    }
    let separator = if path.is_empty() { "" } else { "/" };
    [format!("/dev/fd/{descriptor}{separator}").as_bytes(), path].concat()
}

impl Proc {
    pub(crate) fn execute(
        &self,
        caller: ThreadId,
        at: At,
        strings: Lease<'_>,
        request: &ExecRequest,
    ) -> Result<Program> {
        if strings.len() > MAX_EXEC_STRINGS + MAX_PATH {
            return Err(Errno::E2BIG);
        }
        let mut bytes = zeros(strings.len())?;
        strings.read_exact(&mut bytes)?;
        let loaded = self.load(caller, at, &bytes, request)?;
        let space = loaded.program.space;
        self.commit(caller, loaded).inspect_err(|_| _ = self.memory.release(space))
    }

    /// Follows `#!` lines from `file` to a binary.
    fn follow_scripts<'a>(
        &'a self,
        mut file: Executable<'a>,
        name: &[u8],
        reachable: bool,
        arguments: &mut Arguments<'_>,
    ) -> Result<Executable<'a>> {
        let mut interpreted: Option<Vec<u8>> = None;
        for _ in 0..=MAX_SCRIPTS {
            let Some(line) = script::parse(file.head())? else { return Ok(file) };
            if !reachable {
                return Err(Errno::ENOENT);
            }
            arguments.interpret(&line, interpreted.as_deref().unwrap_or(name))?;
            interpreted = Some(line.interpreter.to_vec());
            file = file.open_interpreter(line.interpreter)?;
        }
        Err(Errno::ELOOP)
    }

    fn load(
        &self,
        caller: ThreadId,
        at: At,
        strings: &[u8],
        request: &ExecRequest,
    ) -> Result<Loaded> {
        let (traits, restraint, stack_limit) = {
            let table = self.table.lock();
            let limit = table.process_of(caller)?.limits[RLIMIT_STACK].soft;
            let thread = &table.threads[caller];
            if thread.over_limit && table.exceeds_thread_limit(thread, 0) {
                return Err(Errno::EAGAIN);
            }
            (table.threads[caller].traits.clone(), table.restraint(caller), limit)
        };
        let path = until_nul(strings);
        let rest = strings.get(path.len() + 1..).ok_or(Errno::EINVAL)?;
        let file = Executable::open(&*self.files, at, path, request.no_follow != 0)?;
        let name = spell(path, request.descriptor);
        let mut arguments = Arguments::new(rest, request.arguments as usize)?;
        let reachable = request.descriptor_closes == 0 || name == path;
        let file = self.follow_scripts(file, &name, reachable, &mut arguments)?;
        arguments.check_size(name.len() + 1, stack_limit)?;

        let binary = Elf::parse(&file)?;
        let linker = match binary.interpreter(&file)? {
            Some(path) => {
                let file = file.open_interpreter(&path)?;
                Some((Elf::parse_interpreter(&file)?, file))
            }
            None => None,
        };
        let grant = file.grant(traits.no_new_privileges)?;
        let (Credentials { user, group, .. }, secure) =
            traits.credentials.after_exec(grant.ids, restraint);
        let mut random = [[0u32; 4]; 2];
        random::fill(random.as_mut_bytes());
        let fixed = traits.personality & NO_RANDOM_ADDRESSES != 0 && !secure;
        let bases = if fixed { Bases::FIXED } else { Bases::scattered(random[0]) };
        let placed_linker = linker.as_ref().map(|(elf, file)| (elf, file.id()));
        let mut layout = Layout::new((&binary, file.id()), placed_linker, bases)?;
        let vdso = vdso::Place::above_stack(bases.stack_top);
        let vector = [
            (aux::AT_SYSINFO_EHDR, vdso.header()),
            (aux::AT_HWCAP, request.hwcap[0]),
            (aux::AT_PAGESZ, PAGE),
            (aux::AT_CLKTCK, TICKS_PER_SECOND),
            (aux::AT_PHDR, layout.headers),
            (aux::AT_PHENT, elf::HEADER_SIZE as u64),
            (aux::AT_PHNUM, binary.header_count.into()),
            (aux::AT_BASE, layout.linker_base),
            (aux::AT_FLAGS, 0),
            (aux::AT_ENTRY, layout.program_entry),
            (aux::AT_UID, user.real.into()),
            (aux::AT_EUID, user.effective.into()),
            (aux::AT_GID, group.real.into()),
            (aux::AT_EGID, group.effective.into()),
            (aux::AT_SECURE, secure.into()),
            (aux::AT_HWCAP2, request.hwcap[1]),
        ];
        let seed = zerocopy::transmute!(random[1]);
        let stack = stack::build(bases.stack_top, &arguments, &name, &seed, &vector)?;
        layout.add_stack(
            bases.stack_top,
            stack_limit,
            stack.bytes.len() as u64,
            binary.executable_stack,
        );
        layout.segments.extend(self.vdso.segments(vdso));

        let space = self.memory.create(&layout.segments, layout.brk, bases.map_top)?;
        (self.memory.write(space, stack.pointer, Lease::new(&stack.bytes)))
            .inspect_err(|_| _ = self.memory.release(space))?;
        Ok(Loaded {
            program: Program {
                entry: layout.entry,
                stack: stack.pointer,
                restorer: vdso.restorer(),
                space,
                ids_changed: 0,
            },
            image: Image {
                path: file.path(),
                landmarks: Landmarks {
                    stack: stack.pointer,
                    arguments: [stack.arguments.start, stack.arguments.end],
                    environment: [stack.environment.start, stack.environment.end],
                    ..layout.landmarks
                },
                vector: stack.bytes[stack.vector].to_vec(),
            },
            name: padded(name.rsplit(|&byte| byte == b'/').next().unwrap_or_default()),
            grant,
        })
    }
}

/// `at`'s working directory.
fn working_directory(at: At) -> At {
    At { directory: FileId::NONE, ..at }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_under_a_descriptor_is_spelt_through_dev_fd() {
        assert_eq!(spell(b"bin/a", AT_FDCWD), b"bin/a");
        assert_eq!(spell(b"/bin/a", 3), b"/bin/a");
        assert_eq!(spell(b"a", 3), b"/dev/fd/3/a");
        assert_eq!(spell(b"", 3), b"/dev/fd/3");
    }
}
