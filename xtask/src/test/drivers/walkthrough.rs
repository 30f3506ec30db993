//! Follows `docs/adding-a-driver.md` as a reader would.
//!
//! A `toml` block is a file, named by its first line. A `console` block has commands, each after
//! `$ `, and all that they print.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::host;
use crate::test::invoke;
use crate::test::job::{Case, Job, cases};
use crate::test::matrix::{TIME_LIMIT, Target};

const CASES: &[Case] = cases![a_driver_that_is_in_linux, a_driver_of_your_own, shipping_an_image];

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    Ok(vec![Job::from_table("drivers/walkthrough", target, CASES)])
}

fn a_driver_that_is_in_linux(target: &Target) -> Result<()> {
    follow(target, "A driver that is in Linux")
}

fn a_driver_of_your_own(target: &Target) -> Result<()> {
    follow(target, "A driver of your own")
}

fn shipping_an_image(target: &Target) -> Result<()> {
    follow(target, "Shipping an image")
}

/// The contents of the fenced blocks in one language.
fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Each command of a `console` block, and its output.
fn steps(block: &str) -> Vec<(String, String)> {
    let mut steps: Vec<(String, String)> = Vec::new();
    for line in block.replace("\\\n", "").lines() {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (None, Some((_, output))) => *output += &format!("{line}\n"),
            (command, _) => steps.push((command.unwrap_or(line).to_owned(), String::new())),
        }
    }
    steps
}

/// Saves the page's files in a stand-in for the repository's top, and runs one section's commands.
fn follow(target: &Target, heading: &str) -> Result<()> {
    let page = fs::read_to_string(host::workspace().join("docs/adding-a-driver.md"))?;
    let top = tempfile::tempdir()?;
    symlink(host::workspace().join("driver-container"), top.path().join("driver-container"))?;
    for file in blocks(&page, "toml") {
        let name = file.lines().next().and_then(|line| line.strip_prefix("# "));
        fs::write(top.path().join(name.context("a system file has no name")?), file)?;
    }

    let section = page.split("\n## ").find(|section| section.starts_with(heading));
    let steps: Vec<_> = blocks(section.unwrap_or_default(), "console").flat_map(steps).collect();
    ensure!(!steps.is_empty(), "the page has no commands under `{heading}`");
    let (xtask, board) = (invoke::xtask().get_program().display().to_string(), target.board);
    let prelude = format!(
        "cargo() {{ action=$2; shift 2; [ $action != run ] || set -- --timeout={} \"$@\"
            {xtask} $action --board={board} \"$@\"; }}",
        TIME_LIMIT.as_secs()
    );
    for (command, output) in steps {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("{prelude}\n{command}"));
        shell.current_dir(&top).env("LC_ALL", "C").stdin(Stdio::null());
        invoke::finish(&mut shell)?.gives(0, output).context(command)?;
    }
    Ok(())
}
