//! A C compiler for the guest's Linux ABI, with Debian's glibc.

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

/// Compiles and links `sources` with `-O2 -pthread` and `flags`, and returns the program's path in
/// the cache. It is compiled again only if the preprocessed text, the flags or the compiler change.
pub fn compile(
    arch: Arch,
    sources: &[impl AsRef<Path>],
    linking: Linking,
    flags: &[&str],
) -> Result<PathBuf> {
    let gcc = || -> Result<Command> {
        let mut gcc = command(arch)?;
        gcc.args(["-O2", "-pthread"]).args((linking == Linking::Static).then_some("-static"));
        gcc.args(sources.iter().map(AsRef::as_ref)).args(flags);
        Ok(gcc)
    };
    let first = sources.first().context("there is nothing to compile")?.as_ref();
    let text = host::output(gcc()?.args(["-E", "-P"]))?;
    let compiler = host::output(command(arch)?.arg("--version"))?;
    let key = cache::key([text, compiler, format!("{arch} {linking:?} {flags:?}")]);
    let name = format!("{}-{key}", first.file_stem().unwrap_or_default().display());
    cache::entry("programs", &name, |program| host::output(gcc()?.arg("-o").arg(program)).map(drop))
}
