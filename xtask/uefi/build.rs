//! Links the loader as a static PIE, of which xtask makes a PE file.

fn main() {
    for argument in [
        "--pie",
        "--no-dynamic-linker",
        "-znotext",
        "-znorelro",
        "-zmax-page-size=4096",
        "-zseparate-loadable-segments",
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
