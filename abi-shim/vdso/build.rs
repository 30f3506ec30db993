//! Compiles `image/` for the guest, and links it as a shared object that the library then includes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo did not set {name}"))
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

fn main() {
    println!("cargo::rerun-if-changed=image");
    println!("cargo::rerun-if-changed=src/layout.rs");
    println!("cargo::rustc-check-cfg=cfg(image)");
    let folder = PathBuf::from(variable("OUT_DIR"));
    let (object, image) = (folder.join("vdso.o"), folder.join("vdso.so"));
    if variable("CARGO_CFG_TARGET_OS") != "none" {
        // Unit tests on the host run no programs.
        return fs::write(image, []).expect("cannot write to OUT_DIR");
    }

    let (rustc, flags) = (variable("RUSTC"), variable("CARGO_ENCODED_RUSTFLAGS"));
    run(Command::new(&rustc)
        // An application has no key to sign return addresses with.
        .args(
            flags
                .split('\x1f')
                .filter(|flag| !flag.is_empty() && !flag.starts_with("-Zbranch-protection")),
        )
        .args(["--target", &variable("TARGET"), "--edition=2024", "--crate-type=lib", "-Dwarnings"])
        .args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-Crelocation-model=pic"])
        .args(["-Cforce-frame-pointers=no", "-Cforce-unwind-tables=yes", "--cfg=image"])
        .args(["--emit=obj", "-o"])
        .args([&object, Path::new("image/lib.rs")]));

    // rustc itself makes no shared objects for a bare-metal target.
    let libraries = PathBuf::from(run(Command::new(&rustc).args(["--print", "target-libdir"])));
    run(Command::new(libraries.with_file_name("bin").join("rust-lld"))
        .args(["-flavor", "gnu", "--shared", "--soname=linux-vdso.so.1", "--no-undefined"])
        .args(["--hash-style=both", "--eh-frame-hdr", "--build-id=sha1", "--strip-all"])
        .args(["-zmax-page-size=4096", "-znorelro", "-zrodynamic", "--script=image/layout.ld"])
        .arg(format!("--script=image/arch/{}.ld", variable("CARGO_CFG_TARGET_ARCH")))
        .arg("-o")
        .args([image, object]));
}
