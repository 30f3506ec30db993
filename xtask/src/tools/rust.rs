//! Rust's bare-metal targets: from rustup, or else built from the library's source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::board::Arch;
use crate::{cache, cargo, host};

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    // rust-toolchain.toml chooses the toolchain.
    command.current_dir(host::workspace());
    command
}

/// The compiler's release number.
pub fn version() -> Result<String> {
    let line = host::output(tool("rustc").arg("--version"))?;
    Ok(line.split(' ').nth(1).context("rustc gave no version")?.to_owned())
}

/// Makes sure that code can be built for `arch`. Returns the sysroot to build with, unless that is
/// the compiler's own.
pub fn provide_target(arch: Arch) -> Result<Option<PathBuf>> {
    let target = arch.rust_target();
    let libraries =
        host::output(tool("rustc").args(["--print", "target-libdir", "--target", target]))?;
    let installed = || Path::new(libraries.trim_end()).exists();
    // Held while looking too, since rustup fills the folder file by file.
    let _lock = cache::lock(&cache::folder("rust")?.join(".rustup.lock"))?;
    if installed() {
        return Ok(None);
    }
    let version = version()?;
    let name = format!("{version}-{target}");
    if !cache::folder("rust")?.join(&name).exists() {
        host::note(format_args!("adding the Rust target {target}"));
        if host::output(tool("rustup").args(["target", "add", target])).is_ok() && installed() {
            return Ok(None);
        }
    }
    cache::entry("rust", &name, |sysroot| build_sysroot(target, &version, sysroot)).map(Some)
}

/// The folder that holds the source of `core` and `alloc`.
fn library_source(target: &str, version: &str) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = host::output(tool("rustc").args(["--print", "sysroot"]))?;
    let own = Path::new(own.trim_end()).join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    let prefix = cache::entry("rust", &format!("{version}-source"), |prefix| {
        ensure!(
            host::which("micromamba").is_some(),
            "rustup could not add the target {target}. Run `rustup target add {target}` where it \
             can download, or put micromamba on PATH so that xtask can fetch rust-src {version} \
             from conda-forge and build the target itself"
        );
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--no-deps", "--always-copy", "--channel", "conda-forge"]);
        create.arg("--root-prefix").arg(prefix.with_file_name("mamba"));
        host::output(create.arg("--prefix").arg(prefix).arg(format!("rust-src={version}")))?;
        Ok(())
    })?;
    Ok(prefix.join(LIBRARY))
}

/// Builds an empty crate along with its standard library, and keeps the library.
fn build_sysroot(target: &str, version: &str, sysroot: &Path) -> Result<()> {
    host::note(format_args!("rustup cannot add {target}; building it from source"));
    let source = library_source(target, version)?;
    let project = sysroot.with_file_name("project");
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("src/lib.rs"), "#![no_std]\n")?;
    let manifest = project.join("Cargo.toml");
    fs::write(&manifest, "[package]\nname = \"empty\"\nedition = \"2024\"\n[workspace]\n")?;

    let mut build = cargo::command();
    build.args(["build", "--release", "--target", target, "--manifest-path"]).arg(manifest);
    build.arg("--target-dir").arg(project.join("target"));
    build.args(["-Zbuild-std=core,alloc", "-Zbuild-std-features=compiler-builtins-mem"]);
    build.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    // Link-time optimisation needs the bitcode.
    build.env("CARGO_ENCODED_RUSTFLAGS", "-Cembed-bitcode=yes\x1f-Cforce-frame-pointers=yes");
    host::output(&mut build)?;

    let libraries = sysroot.join("lib/rustlib").join(target).join("lib");
    fs::create_dir_all(&libraries)?;
    for file in fs::read_dir(project.join("target").join(target).join("release/deps"))? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        if name.starts_with("lib") && !name.starts_with("libempty") {
            fs::copy(file.path(), libraries.join(name))?;
        }
    }
    Ok(())
}
