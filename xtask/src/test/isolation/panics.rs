//! A fault in a service with `restart = "panic"`, as the user of `cargo xtask run` sees it.

use anyhow::{Result, ensure};
use tessera_abi::bundle::PANIC_PREFIX;

use super::guest::{DRIVER, driver};
use crate::cli::FAILED;
use crate::system::Class;
use crate::test::invoke;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::test::report::tail;

pub const CASES: &[Case] = cases![
    a_fault_at_ic1_ends_the_run_with_a_backtrace,
    a_fault_at_ic2_ends_the_run_with_a_backtrace
];

fn a_fault_at_ic1_ends_the_run_with_a_backtrace(target: &Target) -> Result<()> {
    panics(target, Class::Ic1)
}

fn a_fault_at_ic2_ends_the_run_with_a_backtrace(target: &Target) -> Result<()> {
    panics(target, Class::Ic2)
}

fn panics(target: &Target, class: Class) -> Result<()> {
    let add = format!("--add={}:{DRIVER}", driver(target.board.arch())?.host.display());
    let script = format!("echo probe-{class} via vital-{class} store 8 0 | {DRIVER}");
    let outcome =
        invoke::run(&target.with_overlay(super::SYSTEM)?, &[&add], &["sh", "-c", &script])?;
    let headline = format!("service vital-{class} faulted: page fault on a write at 0x8, in ");
    outcome.gives(FAILED, "")?.says(&[PANIC_PREFIX, &headline])?;

    let stderr = String::from_utf8_lossy(&outcome.stderr);
    let mut frames = stderr.lines().skip_while(|line| !line.starts_with(PANIC_PREFIX)).skip(1);
    let owner = format!("[vital-{class}]");
    for function in ["0: probe::access::store+", "probe::dispatch"] {
        let found = frames.any(|frame| frame.contains(function) && frame.ends_with(&owner));
        ensure!(found, "the backtrace lacks `{function}`\n{}", tail(&outcome.stderr));
    }
    Ok(())
}
