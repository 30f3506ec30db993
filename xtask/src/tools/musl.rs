//! The POSIX library: Debian's musl, with `abi-shim/posix` in place of its system calls.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::{cc, kbuild};
use crate::board::Arch;
use crate::debian::{Package, source};
use crate::{cache, cargo, host};

/// What `glue.c` stands in for, by folder and stem. musl has most of them both in C and in assembly.
const REPLACED: [(&str, &str); 4] = [
    ("thread", "clone"),
    ("thread", "syscall_cp"),
    ("thread", "__unmapself"),
    ("thread", "__set_thread_area"),
];
/// Assembly whose counterpart in C will do.
const GENERIC: [(&str, &str); 2] = [("process", "vfork"), ("signal", "restore")];

pub fn package() -> Result<Package> {
    source::fetch("musl")
}

fn overlay(name: &str) -> PathBuf {
    host::workspace().join("abi-shim/posix/libc").join(name)
}

/// musl's headers and libraries, without the lower half.
fn upper_half(arch: Arch) -> Result<PathBuf> {
    let (package, compiler) = (package()?, host::output(cc::command(arch)?.arg("--version"))?);
    let [header, glue] = ["syscall_arch.h", "glue.c"].map(|name| fs::read_to_string(overlay(name)));
    let (header, glue) = (header?, glue?);
    let key = cache::key([&package.sha256, &compiler, &header, &glue]);
    cache::entry("musl", &format!("{arch}-{key}"), |installed| {
        host::note(format_args!("building musl for {arch}"));
        let (top, triple) = (installed.with_file_name("source"), arch.triple());
        source::unpack(&package, &top)?;
        for (folder, stem) in REPLACED.into_iter().chain(GENERIC) {
            let _ = fs::remove_file(top.join(format!("src/{folder}/{arch}/{stem}.s")));
        }
        for (folder, stem) in REPLACED {
            fs::remove_file(top.join(format!("src/{folder}/{stem}.c")))?;
        }
        fs::write(top.join(format!("arch/{arch}/syscall_arch.h")), &header)?;
        fs::write(top.join("src/thread/glue.c"), &glue)?;
        let mut configure = kbuild::command(arch, "sh")?;
        configure.current_dir(&top).args(["./configure", "--prefix=/", "--disable-shared"]);
        configure.args(["--disable-wrapper", &format!("--target={triple}")]);
        host::output(configure.arg(format!("CROSS_COMPILE={triple}-")))?;
        let mut make = kbuild::make(arch, &top)?;
        make.args(["install", "DESTDIR=installed", &format!("RANLIB={triple}-ar s")]);
        host::output(&mut make)?;
        link_kernel_headers(arch, &top.join("installed/include"))?;
        Ok(fs::rename(top.join("installed"), installed)?)
    })
}

/// Linux's own headers, for `ioctl`s and netlink, are those that the compiler has.
fn link_kernel_headers(arch: Arch, include: &Path) -> Result<()> {
    let mut gcc = cc::command(arch)?;
    let used = host::output(gcc.args(["-M", "-include", "linux/errno.h", "-xc", "/dev/null"]))?;
    for name in ["linux", "asm", "asm-generic"] {
        let mut folders = used.split_whitespace().filter_map(|file| Path::new(file).parent());
        let folder = folders.find(|folder| folder.ends_with(name));
        symlink(folder.with_context(|| format!("gcc has no {name}/errno.h"))?, include.join(name))?;
    }
    Ok(())
}

/// A folder with the whole `libc.a`.
fn whole(arch: Arch, upper: &Path) -> Result<PathBuf> {
    let object = cargo::build(arch, "tessera-posix", "posix-object", &BTreeSet::new())?;
    let key = cache::key([upper.as_os_str().as_encoded_bytes(), &object]);
    cache::entry("posix", &format!("{arch}-{key}"), |folder| {
        fs::create_dir(folder)?;
        fs::copy(upper.join("lib/libc.a"), folder.join("libc.a"))?;
        fs::write(folder.join("tessera.o"), &object)?;
        let run = |tool: &str, arguments: &[&str]| {
            let mut command = kbuild::command(arch, format!("{}-{tool}", arch.triple()))?;
            host::output(command.current_dir(folder).args(arguments))
        };
        // Rust's arithmetic helpers have libgcc's names, but pass floating-point values in other registers.
        let only_entry = "--keep-global-symbol=__tessera_call";
        // `ar` would hand the bitcode to whichever LLVM the host has.
        run("objcopy", &["--strip-debug", "--remove-section=.llvm*", only_entry, "tessera.o"])?;
        run("ar", &["rs", "libc.a", "tessera.o"]).map(drop)
    })
}

/// GCC, for static programs with this library.
pub fn command(arch: Arch) -> Result<Command> {
    static FOUND: Mutex<[Option<Vec<PathBuf>>; 2]> = Mutex::new([None, None]);
    let mut found = FOUND.lock().expect("nothing panics with the lock");
    let arguments = match &mut found[arch as usize] {
        Some(arguments) => arguments,
        missing => {
            let upper = upper_half(arch)?;
            let own = host::output(cc::command(arch)?.arg("-print-file-name=include"))?;
            let options = [
                ("-idirafter", upper.join("include")),
                ("-idirafter", own.trim_end().into()),
                ("-B", upper.join("lib")),
                ("-L", whole(arch, &upper)?),
                ("-L", upper.join("lib")),
            ];
            missing.insert(options.into_iter().flat_map(|(key, path)| [key.into(), path]).collect())
        }
    };
    let mut gcc = cc::command(arch)?;
    gcc.args(["-nostdinc", "-static", "-Wl,--gc-sections", "-Wl,-z,noexecstack"]).args(&*arguments);
    Ok(gcc)
}
