//! What `size` says is trusted.

use anyhow::{Context, Result, ensure};

use crate::test::invoke::{finish, xtask};
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] = cases![the_trusted_code_is_the_core_and_the_services_with_power];

fn the_trusted_code_is_the_core_and_the_services_with_power(target: &Target) -> Result<()> {
    let outcome = finish(xtask().arg("size").args(target.system_arguments()))?;
    let text = String::from_utf8_lossy(&outcome.stdout);
    ensure!(outcome.status == 0, "its status is {}\n{text}", outcome.status);
    let rows =
        text.split_once("\nTrusted, ").context("it lists nothing as trusted")?.1.lines().skip(1);
    let (mut names, mut bytes, mut most_lines) = (Vec::new(), 0, 0);
    for row in rows {
        let (name, figures) = row.trim().split_once(' ').context("the table has no total")?;
        let figures =
            figures.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        ensure!(figures.len() == 5 && !figures.contains(&0), "`{row}` lacks a figure");
        if name == "all" {
            ensure!(figures[0] > most_lines && figures[4] == bytes, "`{row}` is not the total");
            break;
        }
        names.extend(name.split('+'));
        (bytes, most_lines) = (bytes + figures[4], most_lines.max(figures[0]));
    }
    names.sort_unstable();
    ensure!(
        names == ["core", "devmgr", "fs", "init", "iommu", "mem", "proc"],
        "it trusts {names:?}"
    );
    Ok(())
}
