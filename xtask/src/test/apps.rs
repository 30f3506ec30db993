//! Real work with real programs: the scripts in `tests/apps`, each in a boot of its own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::job::Job;
use super::matrix::{Matrix, Target};
use super::report::tail;
use super::roster::{Entry, Roster, one_by_one};
use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::host;
use crate::options::{Addition, Options};
use crate::run::{self, Outcome};
use crate::tools::cc::{self, Linking};

/// Java compiles its program in silence, which is slow under emulation.
const SILENCE: Duration = Duration::from_secs(240);
/// Where a script finds the program that was built for it.
pub const SUBJECT: &str = "/usr/local/bin/subject";
pub const WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let roster = Roster::read("apps/apps.txt")?;
    Ok(roster.plan(matrix, "apps", |target, apps| Ok(one_by_one("apps", target, apps, run))))
}

pub fn folder() -> PathBuf {
    host::workspace().join("tests/apps")
}

/// Makes the guest run `entry`'s script in `scripts`, with its packages.
pub fn prepare(options: &mut Options, scripts: PathBuf, entry: &Entry) {
    options.contents.packages.clone_from(&entry.words);
    options.contents.add.extend([
        Addition { host: scripts, guest: "/tests".into() },
        Addition { host: folder().join("run.sh"), guest: "/tests/run.sh".into() },
    ]);
    options.command = ["sh", "/tests/run.sh", &entry.name].map(Into::into).into();
}

/// Checks that a script ran to its end.
pub fn check(Outcome { status, stdout, stderr }: &Outcome) -> Result<()> {
    let passed = *status == 0 && stdout.ends_with(b"=== passed\n");
    ensure!(passed, "status {status}\n{}\n{}", tail(stdout), tail(stderr));
    Ok(())
}

fn run(target: &Target, entry: &Entry) -> Result<()> {
    let mut options = target.options()?;
    (options.machine.silence, options.machine.timeout) = (Some(SILENCE), Some(SILENCE * 4));
    prepare(&mut options, folder(), entry);
    if let Some(host) = program(&entry.name, target.board.arch())? {
        options.contents.add.push(Addition { host, guest: SUBJECT.into() });
    }
    check(&run::capture(&options, b"")?)
}

/// The program that is built on the host for the script `name`, if it needs one.
fn program(name: &str, arch: Arch) -> Result<Option<PathBuf>> {
    let compile = |linking, flags: &[&str]| {
        let flags = [flags, &WARNINGS].concat();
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
