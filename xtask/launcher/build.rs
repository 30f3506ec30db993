//! Links the launcher as a static Linux program at a fixed address, so that it needs no relocation.

fn main() {
    for argument in ["--no-pie", "--image-base=0x400000", "-zmax-page-size=4096", "--strip-all"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
