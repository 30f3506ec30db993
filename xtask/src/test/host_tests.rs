//! The Rust tests of every crate that builds on the host.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::job::{Job, Verdict};
use super::matrix::Matrix;
use super::report::tail;
use crate::{cargo, host, tools};

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    if !matrix.includes_host() {
        return Ok(Vec::new());
    }
    // The guest's tests can still run.
    Ok(jobs().unwrap_or_else(|error| {
        vec![Job::new("host", None, vec!["build".into()], move |_| Err(anyhow!("{error:#}")))]
    }))
}

fn cargo_test() -> Result<Command> {
    let mut cargo = cargo::command();
    cargo.args(["test", "--workspace"]).stdin(Stdio::null());
    for package in cargo::packages()?.iter().filter(|package| !package.is_host()) {
        cargo.args(["--exclude", &package.name]);
    }
    Ok(cargo)
}

/// One for each test program, and one for the examples in documentation.
fn jobs() -> Result<Vec<Job>> {
    #[derive(Deserialize)]
    struct Message {
        target: Option<cargo::Target>,
        manifest_path: Option<PathBuf>,
        executable: Option<PathBuf>,
        #[serde(default)]
        profile: serde_json::Value,
    }
    let mut build = cargo_test()?;
    build.args(["--no-run", "--message-format=json-render-diagnostics"]);
    build.args((!std::io::stderr().is_terminal()).then_some("--quiet"));
    let built = build.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(built.status.success(), "the host tests do not build");

    let mut jobs = Vec::new();
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter() {
        let Message { target, manifest_path, executable, profile } = message?;
        let (Some(target), Some(manifest), Some(program), true) =
            (target, manifest_path, executable, profile["test"] == true)
        else {
            continue;
        };
        let folder = manifest.with_file_name("");
        let place = folder.strip_prefix(host::workspace())?.display();
        let group = match target.kind.iter().any(|kind| kind == "test" || kind == "bin") {
            true => format!("host/{place}/{}", target.name),
            false => format!("host/{place}"),
        };
        let ignored = list(&program, &["--ignored"])?;
        let mut cases = list(&program, &[])?;
        cases.retain(|case| !ignored.contains(case));
        jobs.push(Job::new(group, None, cases, move |cases| run(&program, &folder, cases)));
    }
    jobs.sort_by(|a, b| a.group.cmp(&b.group));
    jobs.push(Job::new("host", None, vec!["documentation".into()], |_| {
        host::output(cargo_test()?.args(["--doc", "--quiet"])).map(|_| vec![Ok(())])
    }));
    Ok(jobs)
}

fn harness(program: &Path) -> Result<Command> {
    // A macro's tests link the standard library dynamically.
    let libraries = host::output(Command::new("rustc").args(["--print", "target-libdir"]))?;
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", libraries.trim_end()).stdin(Stdio::null());
    command.env("PATH", tools::e2fs::search_path()?);
    Ok(command)
}

fn list(program: &Path, options: &[&str]) -> Result<Vec<String>> {
    let text = host::output(harness(program)?.args(["--list", "--format=terse"]).args(options))?;
    Ok(text.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

fn run(program: &Path, folder: &Path, cases: &[String]) -> Result<Vec<Verdict>> {
    let mut command = harness(program)?;
    let done =
        command.current_dir(folder).args(["--color=never", "--exact"]).args(cases).output()?;
    let text = String::from_utf8_lossy(&done.stdout);
    let judge = |case: &String| {
        let passes = [format!("test {case} ... ok"), format!("test {case} - should panic ... ok")];
        if done.status.success() || text.lines().any(|line| passes.iter().any(|p| p == line)) {
            return Ok(());
        }
        Err(match text.split_once(&format!("---- {case} stdout ----\n")) {
            Some((_, rest)) => rest.split("\n---- ").next().unwrap_or(rest).to_owned(),
            None => format!("its program ended with {}\n{}", done.status, tail(&done.stderr)),
        })
    };
    let verdicts: Vec<_> = cases.iter().map(judge).collect();
    let explained = done.status.success() || verdicts.iter().any(Result::is_err);
    ensure!(explained, "the program ended with {}\n{}", done.status, tail(&done.stderr));
    Ok(verdicts)
}
