//! Projects outside the repository: `new`, the tutorial, and the installed tool.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::job::{Case, Job, cases};
use super::matrix::{Matrix, TIME_LIMIT, Target};
use super::{invoke, page};
use crate::board::Board;
use crate::{cache, host};

const USUAL: &[Case] = cases![new_keeps_what_is_there, the_tutorial_works_from_a_checkout];
const LONGER: &[Case] =
    cases![a_trusted_application_keeps_its_total, the_tool_installs_from_git_and_from_the_package];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for target in matrix.of_system("phone", &[Board::Virt]) {
        jobs.push(Job::from_table("projects/checkout", &target, USUAL));
        jobs.extend(
            matrix.asks_for("projects").then(|| Job::from_table("projects/more", &target, LONGER)),
        );
    }
    Ok(jobs)
}

fn xtask_in(folder: &Path, arguments: &[&str]) -> Result<crate::run::Outcome> {
    invoke::finish(invoke::xtask().current_dir(folder).args(arguments))
}

fn new_keeps_what_is_there(_: &Target) -> Result<()> {
    let top = tempfile::tempdir()?;
    fs::create_dir(top.path().join("taken"))?;
    fs::write(top.path().join("taken/Cargo.toml"), "mine")?;
    for (name, reason) in
        [("taken", "there already"), ("2fast", "cannot name"), ("xtask", "Tessera has")]
    {
        xtask_in(top.path(), &["new", name])?.gives(125, "")?.says(&[reason])?;
    }
    xtask_in(top.path(), &["new", "lost", "--path", "taken"])?
        .gives(125, "")?
        .says(&["not Tessera's source"])?;
    ensure!(fs::read_dir(&top)?.count() == 1, "a refusal has left something behind");
    ensure!(fs::read(top.path().join("taken/Cargo.toml"))? == b"mine", "it has changed a file");
    Ok(())
}

fn follow_tutorial(target: &Target, folder: &Path, tool: &str) -> Result<()> {
    page::follow(
        target,
        &fs::read_to_string(host::workspace().join("docs/tutorial.md"))?,
        folder,
        tool,
    )
}

fn the_tutorial_works_from_a_checkout(target: &Target) -> Result<()> {
    follow_tutorial(
        target,
        tempfile::tempdir()?.path(),
        &invoke::xtask().get_program().to_string_lossy(),
    )
}

fn a_trusted_application_keeps_its_total(_: &Target) -> Result<()> {
    let (top, limit) = (tempfile::tempdir()?, format!("--timeout={}", TIME_LIMIT.as_secs()));
    xtask_in(top.path(), &["new", "wallet", "--tee"])?.gives(0, "")?;
    let run = ["run", &limit, "--system=wallet/system.toml", "--disk=disk.img", "--"];
    xtask_in(top.path(), &[&run[..], &["client", "5"]].concat())?.gives(0, "5\n")?;
    xtask_in(top.path(), &run)?.gives(0, "6\n").map(drop)
}

/// The unpacked package is gone before the tools run. They carry the same source, so they share their builds.
fn the_tool_installs_from_git_and_from_the_package(target: &Target) -> Result<()> {
    let top = tempfile::tempdir()?;
    let sh =
        |script: &str| host::output(Command::new("sh").current_dir(&top).args(["-ec", script]));
    xtask_in(top.path(), &["dist", "--out=package.tar.gz"])?
        .gives(0, format!("{}/package.tar.gz\n", top.path().canonicalize()?.display()))?;
    sh("export CARGO_TARGET_DIR=$PWD/builds
        tar xf package.tar.gz && mv tessera-* unpacked && cp -r unpacked repository && cd repository
        git init -q && git add . && git -c user.name=test -c user.email=test@example.invalid commit -qm Start
        cargo install --quiet --debug --locked --root ../from-git --git file://$PWD cargo-tessera
        cargo install --quiet --debug --locked --root ../from-package --path ../unpacked/cargo-tessera
        cd .. && rm -r unpacked builds && mkdir git package")?;

    // A cache of its own takes Tessera's source and builds, and leads to the usual one for the rest.
    let own = top.path().join("cache");
    fs::create_dir(&own)?;
    for kind in fs::read_dir(cache::root()?)?.flatten().filter(|it| it.file_name() != "tessera") {
        std::os::unix::fs::symlink(kind.path(), own.join(kind.file_name()))?;
    }
    ["git", "package"].into_iter().try_for_each(|origin| {
        let tool = format!(
            "TESSERA_CACHE={top}/cache PATH={top}/from-{origin}/bin:$PATH command cargo tessera",
            top = top.path().display()
        );
        let shell =
            "```console\n$ echo 'echo $((6 * 7))' | cargo tessera run --packages bash\n42\n```";
        page::follow(target, shell, Path::new("/"), &tool)?;
        follow_tutorial(target, &top.path().join(origin), &tool)?;
        let manifest = fs::read_to_string(top.path().join(origin).join("gadget/Cargo.toml"))?;
        ensure!(
            manifest.contains("git = \"file://") == (origin == "git"),
            "the manifest is {manifest}"
        );
        Ok(())
    })
}
