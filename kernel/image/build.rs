//! Links the kernel at its fixed address, with the architecture's script.

fn main() {
    let variable = |name| std::env::var(name).expect("cargo sets this");
    let script =
        format!("{}/{}.ld", variable("CARGO_MANIFEST_DIR"), variable("CARGO_CFG_TARGET_ARCH"));
    for argument in ["--no-pie", "-zmax-page-size=4096", &format!("--script={script}")] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed={script}");
}
