//! Real work with real programs: the scripts in `tests/apps`, each in a boot of its own.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::job::{Job, Verdict, verdict};
use super::matrix::{Matrix, Target};
use super::report::tail;
use super::roster::{Entry, Roster};
use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::host;
use crate::options::Addition;
use crate::run::{self, Outcome};
use crate::tools::cc::{self, Linking};

/// Java compiles its program in silence, which is slow under emulation.
const SILENCE: Duration = Duration::from_secs(240);

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    Ok(Roster::read("apps/apps.txt")?.plan(matrix, "apps", run_each))
}

pub fn folder() -> PathBuf {
    host::workspace().join("tests/apps")
}

fn run_each(target: &Target, apps: &[&Entry]) -> Result<Vec<Verdict>> {
    let timed = |app: &&Entry| {
        let (started, verdict) = (Instant::now(), verdict(run(target, app)));
        let word = if verdict.is_ok() { "passed" } else { "failed" };
        println!("     apps/{}/ {target}: {word} in {:.0?}", app.name, started.elapsed());
        verdict
    };
    Ok(apps.iter().map(timed).collect())
}

fn run(target: &Target, Entry { name, words: packages, .. }: &Entry) -> Result<()> {
    let mut options = target.options()?;
    (options.machine.silence, options.machine.timeout) = (Some(SILENCE), Some(SILENCE * 4));
    options.contents.packages.clone_from(packages);
    options.contents.add.push(Addition { host: folder(), guest: "/tests".into() });
    if let Some(host) = program(name, target.board.arch())? {
        options.contents.add.push(Addition { host, guest: "/usr/local/bin/subject".into() });
    }
    options.command = ["sh", "/tests/run.sh", name].map(Into::into).into();
    let Outcome { status, stdout, stderr } = run::capture(&options, b"")?;
    let passed = status == 0 && stdout.ends_with(b"=== passed\n");
    ensure!(passed, "status {status}\n{}\n{}", tail(&stdout), tail(&stderr));
    Ok(())
}

/// The program that is built on the host for the script `name`, if it needs one.
fn program(name: &str, arch: Arch) -> Result<Option<PathBuf>> {
    let compile = |linking, flags: &[&str]| {
        let flags = [flags, &["-Wall", "-Wextra", "-Werror"]].concat();
        cc::compile(arch, &[folder().join(format!("{name}.c"))], linking, &flags).map(Some)
    };
    match name {
        "gdb" => compile(Linking::Dynamic, &["-g", "-O0"]),
        "musl" => {
            let musl = Tree::unpack(&Selection::new(arch, ["musl-dev"]).alone().fetch()?)?;
            let [headers, libraries] = ["include", "lib"]
                .map(|kind| format!("{}/usr/{kind}/{arch}-linux-musl", musl.path().display()));
            let flags = ["-nostdinc", "-isystem", &headers, "-B", &libraries, "-L", &libraries];
            compile(Linking::Static, &flags)
        }
        _ => Ok(None),
    }
}
