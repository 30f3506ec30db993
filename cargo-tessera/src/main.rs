//! xtask, as a Cargo subcommand.

fn main() -> std::process::ExitCode {
    let source = include_bytes!(concat!(env!("OUT_DIR"), "/tessera.tar"));
    // SAFETY: no thread has been started.
    unsafe { xtask::project::installed::main(source) }
}
