//! The core's source names a feature that this build of it cannot have.

fn main() {
    println!(r#"cargo::rustc-check-cfg=cfg(feature, values("lock-counters"))"#);
}
