//! Following a page of the manual as a reader would.
//!
//! A `toml` or `rust` block is a file, named by a comment on its first line. A `console` block has commands, each
//! after `$ `, and all that they print.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::invoke;
use super::matrix::{TIME_LIMIT, Target};

/// The language and the contents of each fenced block.
fn blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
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

fn save((language, file): (&str, &str), folder: &Path) -> Result<()> {
    if !["toml", "rust"].contains(&language) {
        return Ok(());
    }
    let name =
        file.lines().next().and_then(|line| line.strip_prefix("# ").or(line.strip_prefix("// ")));
    Ok(fs::write(folder.join(name.context("a file has no name")?), file)?)
}

pub fn save_files(text: &str, folder: &Path) -> Result<()> {
    blocks(text).try_for_each(|block| save(block, folder))
}

/// Starts in `top`. The shell's words in `tool` stand for `cargo xtask` and `cargo tessera`.
pub fn follow(target: &Target, text: &str, top: &Path, tool: &str) -> Result<()> {
    ensure!(
        blocks(text).any(|(language, _)| language == "console"),
        "the page has no commands there"
    );
    let (limit, board, mut folder) = (TIME_LIMIT.as_secs(), target.board, top.to_owned());
    let prelude = format!(
        "cargo() {{ action=$2; shift 2; [ $action != run ] || set -- --timeout={limit} \"$@\"
            case $action in new | check) ;; *) set -- --board={board} \"$@\" ;; esac
            {tool} $action \"$@\"; }}"
    );
    for (language, block) in blocks(text) {
        save((language, block), &folder)?;
        for (command, output) in steps(if language == "console" { block } else { "" }) {
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(format!("{prelude}\n{command}"));
            shell.current_dir(&folder).env("LC_ALL", "C").stdin(Stdio::null());
            invoke::finish(&mut shell)?.gives(0, output).context(command.clone())?;
            folder.extend(command.strip_prefix("cd "));
        }
    }
    Ok(())
}
