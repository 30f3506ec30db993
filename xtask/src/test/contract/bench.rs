//! `cargo xtask bench` measures what it is asked to. How fast that is, is no test's business.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cli::FAILED;
use crate::test::invoke::{finish, xtask};
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::test::report::tail;

pub const CASES: &[Case] = cases![
    a_linux_call_is_measured_on_both_kernels,
    an_rpc_is_measured_with_its_traps_and_switches,
    a_filter_that_matches_nothing_lists_the_rows,
];

pub const WORKLOADS: &[Case] = cases![a_real_program_is_measured_on_both_kernels];

/// Measures the row `name` alone, and returns its JSON.
fn row(target: &Target, name: &str) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("bench.json");
    let mut command = xtask();
    command.args(["bench", name]).args(target.system_arguments()).arg("--json").arg(&path);
    let outcome = finish(&mut command)?;
    ensure!(outcome.status == 0, "status {}\n{}", outcome.status, tail(&outcome.stderr));
    let table = String::from_utf8(outcome.stdout)?;
    ensure!(table.lines().any(|line| line.starts_with(name)), "the table lacks {name}:\n{table}");

    let document: Value = serde_json::from_slice(&fs::read(path)?)?;
    let board = target.board.to_string();
    ensure!(document["format"] == 1 && document["board"] == *board, "{document:#}");
    let rows = document["rows"].as_array().context("the JSON has no rows")?;
    ensure!(rows.len() == 1 && rows[0]["name"] == name, "{document:#}");
    Ok(rows[0].clone())
}

fn rounded(row: &Value, kernel: &str, figure: &str) -> Result<u64> {
    let value = row[kernel][figure].as_f64();
    Ok(value.with_context(|| format!("{kernel} has no {figure} in {row:#}"))?.round() as u64)
}

fn a_linux_call_is_measured_on_both_kernels(target: &Target) -> Result<()> {
    let row = row(target, "linux/getppid")?;
    for kernel in ["tessera", "linux"] {
        ensure!(rounded(&row, kernel, "instructions")? > 0, "{row:#}");
        rounded(&row, kernel, "wall_nanoseconds")?;
    }
    ensure!(rounded(&row, "tessera", "traps")? == 1 && row["ratio"].is_f64(), "{row:#}");
    Ok(())
}

fn an_rpc_is_measured_with_its_traps_and_switches(target: &Target) -> Result<()> {
    let row = row(target, "rpc/ic2-ic2")?;
    ensure!(rounded(&row, "tessera", "instructions")? > 0 && row["linux"].is_null(), "{row:#}");
    // Once on the way there, and once on the way back.
    for figure in ["traps", "space_switches"] {
        ensure!(rounded(&row, "tessera", figure)? == 2, "{row:#}");
    }
    Ok(())
}

fn a_real_program_is_measured_on_both_kernels(target: &Target) -> Result<()> {
    let row = row(target, "sqlite/bulk-insert")?;
    for kernel in ["tessera", "linux"] {
        ensure!(rounded(&row, kernel, "instructions")? > 0, "{row:#}");
    }
    Ok(())
}

fn a_filter_that_matches_nothing_lists_the_rows(_: &Target) -> Result<()> {
    finish(xtask().args(["bench", "no-such-row"]))?.gives(FAILED, "")?.says(&["linux/getppid"])
}
