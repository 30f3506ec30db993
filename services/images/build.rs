//! Links each image as a static position-independent executable, which xtask relocates to its area.

fn main() {
    // `notext`, because the prebuilt `core` has pointers in read-only data.
    for argument in include_str!("link-arguments").lines() {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    // Other packages share this script. One that lacked the file named here would be built every time.
    println!("cargo::rerun-if-changed=Cargo.toml");
}
