//! Links the binary as one object file, which xtask puts in `libc.a`.

fn main() {
    for argument in ["--no-pie", "--relocatable", "--entry=__tessera_call"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
