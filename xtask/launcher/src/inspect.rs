//! Finds out why a program cannot run, where `execve`'s error number would mislead.

use core::ffi::CStr;
use core::fmt;

use heapless::Vec;
use linux_raw_sys::errno::ENOENT;
use linux_raw_sys::general::{O_NONBLOCK, O_RDONLY};

use crate::arch;
use crate::sys::{Errno, Fd};

const PT_LOAD: u64 = 1;
const PT_INTERP: u64 = 3;
const PT_NOTE: u64 = 4;
const ELF_HEADER: usize = 64;
const PROGRAM_HEADER: usize = 56;
/// Linux reads this much of a `#!` line.
const NAME: usize = 256;

/// Bytes that are probably UTF-8.
pub struct Text<'a>(pub &'a [u8]);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut chunks = self.0.utf8_chunks();
        chunks.try_for_each(|c| {
            write!(f, "{}{}", c.valid().escape_debug(), c.invalid().escape_ascii())
        })
    }
}

pub enum Defect {
    Truncated,
    Foreign(u16),
    /// It is for Linux and the system has the POSIX library, or the other way round.
    OtherAbi,
    NoLoader(Vec<u8, NAME>),
    NoInterpreter(Vec<u8, NAME>),
}

/// The name of an `e_machine`, and the board that has it.
fn machine(number: u16) -> (&'static str, Option<&'static str>) {
    match number {
        3 => ("32-bit x86", None),
        40 => ("32-bit Arm", None),
        62 => ("x86_64", Some("pc")),
        183 => ("aarch64", Some("virt")),
        243 => ("RISC-V", None),
        _ => ("another architecture", None),
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Truncated => write!(f, "the ELF file is truncated; copy or build it again"),
            Self::Foreign(number) => {
                let ((theirs, board), (ours, _)) = (machine(*number), machine(arch::MACHINE));
                write!(f, "wrong architecture: it is for {theirs}, and this board is {ours}; ")?;
                write!(f, "build it for {ours}")?;
                board.map_or(Ok(()), |board| write!(f, ", or use --board {board}"))
            }
            Self::OtherAbi if cfg!(feature = "posix") => {
                write!(
                    f,
                    "it is a Linux program, and this system has no shim; build it with `cargo xtask cc`"
                )
            }
            Self::OtherAbi => {
                write!(f, "it is built for the POSIX library; run it on a system such as router")
            }
            Self::NoLoader(path) => {
                let musl = path.windows(4).any(|part| part == b"musl");
                let (path, package) = (Text(path), if musl { "musl" } else { "libc6" });
                write!(f, "its ELF interpreter {path} is missing; ")?;
                write!(f, "add --packages {package}, or link it statically")
            }
            Self::NoInterpreter(path) => {
                write!(f, "its interpreter {} is missing; ", Text(path))?;
                f.write_str(match path.last() {
                    Some(b'\r') => "save the script with Unix line endings",
                    _ => "bring it with --packages or --add",
                })
            }
        }
    }
}

/// What is wrong with the program at `path`, as far as can be seen.
pub fn defect(path: &CStr) -> Option<Defect> {
    let file = Fd::open(path, O_RDONLY | O_NONBLOCK).ok()?;
    match file.read_at(&mut [0; NAME], 0).ok()? {
        [b'#', b'!', line @ ..] => {
            let line = line.split(|&byte| byte == b'\n').next()?;
            let name = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
            missing(name).map(Defect::NoInterpreter)
        }
        header @ [0x7f, b'E', b'L', b'F', ..] => elf_defect(&file, header),
        _ => None,
    }
}

fn elf_defect(file: &Fd, header: &[u8]) -> Option<Defect> {
    if header.len() < ELF_HEADER {
        return Some(Defect::Truncated);
    }
    let machine = number(&header[18..20]) as u16;
    if machine != arch::MACHINE {
        return Some(Defect::Foreign(machine));
    }
    let (table, mut loader, mut is_posix) = (number(&header[32..40]), None, false);
    for index in 0..number(&header[56..58]) {
        let mut entry = [0; PROGRAM_HEADER];
        let at = table.checked_add(index * PROGRAM_HEADER as u64)?;
        if file.read_at(&mut entry, at).ok()?.len() < PROGRAM_HEADER {
            return Some(Defect::Truncated);
        }
        let (offset, size) = (number(&entry[8..16]), number(&entry[32..40]));
        match number(&entry[..4]) {
            PT_LOAD
                if size > 0
                    && file.read_at(&mut [0], offset.checked_add(size - 1)?).ok()?.is_empty() =>
            {
                return Some(Defect::Truncated);
            }
            PT_INTERP => loader = Some(offset),
            PT_NOTE => {
                let mut room = [0; NAME];
                let notes = file.read_at(&mut room[..NAME.min(size as usize)], offset).ok()?;
                is_posix |= notes.windows(8).any(|name| name == b"Tessera\0");
            }
            _ => {}
        }
    }
    if is_posix != cfg!(feature = "posix") {
        return Some(Defect::OtherAbi);
    }
    let mut name = [0; NAME];
    let name = CStr::from_bytes_until_nul(file.read_at(&mut name, loader?).ok()?).ok()?;
    missing(name.to_bytes()).map(Defect::NoLoader)
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// `name`, if there is no such file.
fn missing(name: &[u8]) -> Option<Vec<u8, NAME>> {
    let mut path = Vec::from_slice(name).ok()?;
    path.push(0).ok()?;
    let opened = Fd::open(CStr::from_bytes_with_nul(&path).ok()?, O_RDONLY | O_NONBLOCK);
    path.pop();
    matches!(opened, Err(Errno(ENOENT))).then_some(path)
}
