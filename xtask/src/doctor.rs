//! `cargo xtask doctor`: provides every tool that xtask needs, and says what to do about any that it
//! cannot.

use anyhow::Result;

use crate::board::Arch;
use crate::{cache, debian, host, tools};

const CONTAINER: &str = "On a host that is not Debian, run xtask in a container:

  docker run --rm -it -v \"$PWD\":/src -w /src -v tessera-cache:/cache -e TESSERA_CACHE=/cache \\
      rust:1.95.0-bookworm cargo xtask run";

/// Returns the exit status.
pub fn command() -> Result<u8> {
    let mut healthy = true;
    let mut report = |what: &str, found: Result<String>, remedy: &str| {
        match &found {
            Ok(detail) => println!("ok       {what}: {detail}"),
            Err(error) => println!("MISSING  {what}: {error:#}\n\n{remedy}\n"),
        }
        healthy &= found.is_ok();
    };

    report("cache", writable_cache(), "Set TESSERA_CACHE to a folder that you can write.");
    report("Rust", tools::rust::version(), "Run: rustup toolchain install");
    for component in ["clippy", "fmt"] {
        let version = host::output(crate::cargo::command().args([component, "--version"]));
        let remedy = "Run: rustup component add clippy rustfmt";
        report(&format!("cargo {component}"), version.map(first_line), remedy);
    }
    report("Debian mirror", debian::mirror(), CONTAINER);
    let mkfs = tools::e2fs::command("mkfs.ext4");
    let mkfs = mkfs.map(|mkfs| mkfs.get_program().display().to_string());
    report("e2fsprogs", mkfs, "Put mkfs.ext4, e2fsck and the rest of e2fsprogs on PATH.");
    let xz = tools::program("xz", "xz-utils").and_then(|mut xz| host::output(xz.arg("--version")));
    report("xz", xz.map(first_line), "Put xz on PATH.");
    for arch in Arch::ALL {
        let target = arch.rust_target();
        let sysroot = tools::rust::provide_target(arch);
        let sysroot =
            sysroot.map(|own| own.map_or("installed".into(), |path| path.display().to_string()));
        report(target, sysroot, &format!("Run: rustup target add {target}"));

        let qemu = tools::qemu::command(arch).and_then(|mut qemu| tools::qemu::version(&mut qemu));
        let remedy = "Put QEMU 9 or later on PATH, or name its folder in TESSERA_QEMU.";
        report(&format!("QEMU for {arch}"), qemu, remedy);

        let gcc = tools::cc::command(arch).and_then(|mut gcc| host::output(gcc.arg("--version")));
        let remedy =
            format!("Put {}-gcc, with a static glibc 2.36 or older, on PATH.", arch.triple());
        report(&format!("C compiler for {arch}"), gcc.map(first_line), &remedy);

        let kbuild = tools::kbuild::folder(arch).map(|folder| folder.display().to_string());
        let remedy =
            format!("Put make, flex, bison, m4, bc and {}'s binutils on PATH.", arch.triple());
        report(&format!("tools to build Linux for {arch}"), kbuild, &remedy);

        let busybox = debian::Selection::new(arch, ["busybox-static"]).alone().fetch();
        let versions = busybox.map(|packages| packages.into_iter().map(|p| p.version).collect());
        report(
            &format!("BusyBox for {arch}"),
            versions,
            "Set TESSERA_MIRROR to a Debian mirror that answers.",
        );
    }
    Ok(u8::from(!healthy))
}

fn writable_cache() -> Result<String> {
    tempfile::tempfile_in(cache::folder("")?)?;
    Ok(cache::root()?.display().to_string())
}

fn first_line(text: String) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}
