//! The scripts in `tests/shell`, whose output must be what it is on Linux.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::job::{Job, Verdict, verdict};
use super::matrix::{Matrix, Target};
use super::report::tail;
use crate::board::{Arch, Board};
use crate::debian::Selection;
use crate::options::Addition;
use crate::run::{self, Outcome};
use crate::{cache, host};

pub struct Shell {
    pub name: &'static str,
    /// The folders of `tests/shell` that hold its scripts.
    folders: &'static [&'static str],
    pub packages: &'static [&'static str],
}

pub const ASH: Shell = Shell { name: "ash", folders: &["common"], packages: &[] };
pub const BASH: Shell = Shell {
    name: "bash",
    folders: &["common", "bash"],
    packages: &["bash", "coreutils", "findutils", "grep", "gzip", "sed", "sqlite3", "tar"],
};

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    matrix.machines().iter().flat_map(|target| [job(&ASH, target), job(&BASH, target)]).collect()
}

pub fn job(shell: &'static Shell, target: &Target) -> Result<Job> {
    let (group, own) = (format!("shell/{}", shell.name), target.clone());
    Ok(Job::new(group, Some(target), shell.names()?, move |names| shell.compare(&own, names)))
}

fn folder() -> PathBuf {
    host::workspace().join("tests/shell")
}

/// Every script, and the one that runs them.
pub fn all_scripts() -> Result<Vec<PathBuf>> {
    Ok([vec![folder().join("run.sh")], BASH.scripts()?].concat())
}

impl Shell {
    fn scripts(&self) -> Result<Vec<PathBuf>> {
        let lists = self.folders.iter().map(|name| super::files_in(&folder().join(name), "sh"));
        Ok(lists.collect::<Result<Vec<_>>>()?.concat())
    }

    fn names(&self) -> Result<Vec<String>> {
        let name = |script: &PathBuf| script.file_stem().unwrap_or_default().display().to_string();
        Ok(self.scripts()?.iter().map(name).collect())
    }

    fn run(&self, target: &Target, names: &[String]) -> Result<Outcome> {
        let mut options = target.options()?;
        options.contents.packages = self.packages.iter().map(|&name| name.to_owned()).collect();
        options.contents.add.push(Addition { host: folder(), guest: "/tests".into() });
        options.command = ["sh", "/tests/run.sh", self.name].map(Into::into).into();
        options.command.extend(names.iter().map(Into::into));
        run::capture(&options, b"")
    }

    /// What every script prints on Linux, which boots only when a script or a package has changed.
    fn expected(&self, arch: Arch) -> Result<String> {
        let mut inputs = vec![format!("{arch} {}", self.name)];
        for script in all_scripts()? {
            inputs.push(script.strip_prefix(folder())?.display().to_string());
            inputs.push(fs::read_to_string(script)?);
        }
        let busybox = Selection::new(arch, ["busybox-static"]).alone();
        for selection in [busybox, Selection::new(arch, self.packages.iter().copied())] {
            inputs.push(serde_json::to_string(&selection.fetch()?)?);
        }
        let path = cache::entry("expected", &cache::key(inputs), |path| {
            let board = if arch == Arch::Aarch64 { Board::Virt } else { Board::Pc };
            let Outcome { status, stdout, stderr } =
                self.run(&Target::linux(board), &self.names()?)?;
            ensure!(status == 0, "status {status}\n{}\n{}", tail(&stdout), tail(&stderr));
            Ok(fs::write(path, stdout)?)
        });
        Ok(fs::read_to_string(path.context("the scripts fail on Linux")?)?)
    }

    fn compare(&self, target: &Target, names: &[String]) -> Result<Vec<Verdict>> {
        let expected = self.expected(target.board.arch())?;
        let Outcome { status, stdout, stderr } = self.run(target, names)?;
        let output = String::from_utf8_lossy(&stdout);
        let ending = format!("the run ended with status {status}\n{}", tail(&stderr));
        let judge = |name: &String| {
            let expected = section(&expected, name).context("it did not run on Linux")?;
            let actual = section(&output, name).with_context(|| format!("not run: {ending}"))?;
            let same = same_lines(&actual, &expected);
            if status > 1 { same.with_context(|| ending.clone()) } else { same }
        };
        let verdicts: Vec<_> = names.iter().map(|name| verdict(judge(name))).collect();
        ensure!(status == 0 || verdicts.iter().any(Result::is_err), "{ending}");
        Ok(verdicts)
    }
}

/// What one script printed, and the line with its status.
fn section<'a>(output: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let (_, rest) = output.split_once(&format!("=== {name}\n"))?;
    let mut lines: Vec<_> = rest.split_inclusive('\n').collect();
    let status = lines.iter().position(|line| line.contains("=== status "));
    lines.truncate(status.map_or(lines.len(), |at| at + 1));
    Some(lines)
}

fn same_lines(actual: &[&str], expected: &[&str]) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    let at = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
    let show = |lines: &[&str]| lines[at..].iter().take(6).copied().collect::<String>();
    bail!(
        "from line {}, Linux prints\n{}but this printed\n{}",
        at + 1,
        show(expected),
        show(actual)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_differs_or_stops_short_fails() {
        let expected = section("=== a\nx\n=== status 0\n=== b\ny\n=== status 0\n", "a").unwrap();
        let compare = |output| same_lines(&section(output, "a").unwrap(), &expected);
        assert!(compare("=== a\nx\n=== status 0\n").is_ok());
        for wrong in ["=== a\nx\n", "=== a\nz\n=== status 0\n", "=== a\nx\n=== status 1\n"] {
            assert!(compare(wrong).is_err(), "{wrong}");
        }
    }
}
