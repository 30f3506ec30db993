//! A C compiler for the guest: with Debian's glibc, or with the POSIX library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::{cache, host};

/// A compiler suits if it links this statically, against a glibc no newer than the guest's.
const PROBE: &str = "#include <pthread.h>
_Static_assert(__GLIBC__ == 2 && __GLIBC_MINOR__ <= 36, \"too new\");
int main(void) { return !pthread_self(); }
";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linking {
    Static,
    /// The guest then needs the package `libc6`.
    Dynamic,
    /// For a system that has no shim.
    Posix,
}

/// GCC for `arch`: one from PATH if it suits, or else Debian's.
pub fn command(arch: Arch) -> Result<Command> {
    static ON_PATH: [OnceLock<Option<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
    let name = format!("{}-gcc", arch.triple());
    let find = || host::which(&name).filter(|gcc| suits(gcc).is_ok());
    if let Some(gcc) = ON_PATH[arch as usize].get_or_init(find) {
        return Ok(Command::new(gcc));
    }

    let own = Arch::host()?;
    let names = match arch == own {
        true => ["gcc".to_owned(), "libc6-dev".to_owned()],
        false => [
            format!("gcc-{}", arch.triple().replace('_', "-")),
            format!("libc6-dev-{}-cross", arch.debian()),
        ],
    };
    let tree = Tree::unpack(&Selection::new(own, names).fetch()?)?;
    // GCC starts programs of its own, so they all run on the host's C library, which Debian keeps
    // in /lib, and on the tree's other libraries.
    let mut gcc = Command::new(tree.path().join("usr/bin").join(name));
    gcc.env("LD_LIBRARY_PATH", tree.libraries()?);
    gcc.arg("--sysroot").arg(tree.path());
    if arch == own {
        gcc.arg("-B").arg(tree.path().join("usr/bin"));
    }
    Ok(gcc)
}

fn suits(gcc: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    fs::write(scratch.path().join("probe.c"), PROBE)?;
    host::output(Command::new(gcc).current_dir(&scratch).args(["-static", "-pthread", "probe.c"]))
        .map(drop)
}

/// The headers in the folder of `source`, which are the only ones of its own that it may include.
fn headers_beside(source: &Path) -> Result<Vec<Vec<u8>>> {
    let folder = source.parent().context("a source file has no folder")?;
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "h"));
    paths.sort();
    paths.iter().map(|path| Ok(fs::read(path)?)).collect()
}

/// Compiles and links `sources` with `-O2 -pthread` and `flags`, and returns the program's path in
/// the cache. A file is compiled again only if it, a header beside it, the flags or the compiler change.
pub fn compile(
    arch: Arch,
    sources: &[impl AsRef<Path>],
    linking: Linking,
    flags: &[&str],
) -> Result<PathBuf> {
    let command = if linking == Linking::Posix { super::musl::command } else { command };
    let mut settings = format!("{} {flags:?}", host::output(command(arch)?.arg("--version"))?);
    if linking == Linking::Posix {
        settings += &format!("{:?}", command(arch)?);
    }
    let entry = |kind, source: &Path, key: String, arguments: &[&Path]| {
        let name = format!("{}-{key}", source.file_stem().unwrap_or_default().display());
        cache::entry(kind, &name, |output| {
            let mut gcc = command(arch)?;
            gcc.args(arguments).args(["-O2", "-pthread"]).args(flags).arg("-o").arg(output);
            host::output(&mut gcc).map(drop)
        })
    };
    let mut objects = Vec::new();
    for source in sources.iter().map(AsRef::as_ref) {
        let mut inputs = headers_beside(source)?;
        inputs.extend([fs::read(source)?, settings.clone().into_bytes()]);
        objects.push(entry("objects", source, cache::key(inputs), &["-c".as_ref(), source])?);
    }
    let mut arguments: Vec<&Path> = objects.iter().map(AsRef::as_ref).collect();
    arguments.extend((linking == Linking::Static).then_some(Path::new("-static")));
    let first = sources.first().context("there is nothing to compile")?.as_ref();
    entry("programs", first, cache::key([format!("{arguments:?}")]), &arguments)
}

/// An Arm program with no library, which is linked at `address`.
pub fn compile_bare(sources: &[PathBuf], address: u64, flags: &[&str]) -> Result<PathBuf> {
    let link = format!("-Wl,-Ttext={address:#x},-N,--build-id=none,--no-warn-rwx-segments");
    let alone = [
        "-ffreestanding",
        "-nostdlib",
        "-fno-pie",
        "-fno-stack-protector",
        "-mno-outline-atomics",
        &link,
    ];
    compile(Arch::Aarch64, sources, Linking::Static, &[&alone[..], flags].concat())
}
