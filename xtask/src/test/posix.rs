//! The POSIX library: the C cases of `tests/posix`, `cargo xtask cc`, and a program from Debian's sources.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::job::{Case, Job, cases};
use super::matrix::{Matrix, Target};
use super::{abi, invoke};
use crate::board::Board;
use crate::debian::source;
use crate::tools::cc::{self, Linking};
use crate::{cache, host};

const COMMANDS: &[Case] = cases![
    cc_builds_a_program_with_its_streams_and_status,
    a_program_for_the_other_abi_is_refused,
    lua_builds_unchanged_and_runs,
];
const HELLO: &str = r#"#include <math.h>
#include <stdio.h>
int main(int argc, char **argv) {
    long double side;
    if (scanf("%Lf", &side) == 1)
        printf("%s %.3Lf\n", argv[argc - 1], sqrtl(side) * 2);
    return 7;
}"#;

fn sources() -> Result<Vec<PathBuf>> {
    host::files_in(&host::workspace().join("tests/posix"), "c")
}

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let whole = matrix.asks_for("posix");
    let mut jobs = Vec::new();
    let machines = matrix.of_system("router", if whole { &Board::ALL } else { &[Board::Virt] });
    for target in machines.iter().chain(&matrix.oracles()).filter(|it| whole || !it.is_linux()) {
        let (own, mut names) = (target.clone(), abi::names_in(&sources()?)?);
        names.retain(|name| !target.is_linux() || !name.starts_with("differences/"));
        jobs.push(Job::new("posix/c", Some(target), names, move |cases| {
            let linking = if own.is_linux() { Linking::Static } else { Linking::Posix };
            let program = abi::linked_with_harness(own.board.arch(), sources()?, linking)?;
            abi::run_cases(own.options()?, program, cases)
        }));
    }
    for target in &machines {
        jobs.push(Job::from_table("posix/commands", target, COMMANDS));
    }
    Ok(jobs)
}

fn cc(target: &Target, folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut cc = invoke::xtask();
    cc.current_dir(folder).args(["cc", "--board", &target.board.to_string()]).args(arguments);
    invoke::finish(&mut cc)?.gives(0, "").map(drop)
}

/// The option that adds it as `/bin/hello`.
fn hello(target: &Target, folder: &Path) -> Result<String> {
    fs::write(folder.join("hello.c"), HELLO)?;
    cc(target, folder, &["-Wall", "-c", "hello.c"])?;
    cc(target, folder, &["hello.o", "-o", "hello", "-lm"])?;
    Ok(format!("--add={}/hello:/bin/hello", folder.display()))
}

fn cc_builds_a_program_with_its_streams_and_status(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("input"), "2")?;
    let mut run = invoke::run_command(target, &[&hello(target, folder.path())?, "--mem=32M"]);
    run.args(["--", "hello", "two words"]).stdin(fs::File::open(folder.path().join("input"))?);
    invoke::finish(&mut run)?.gives(7, "two words 2.828\n")?;
    let wrong = invoke::finish(invoke::xtask().args(["cc", "no-such-file.c"]))?;
    wrong.gives(1, "")?.says(&["no-such-file.c"])
}

fn a_program_for_the_other_abi_is_refused(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let posix = hello(target, folder.path())?;
    let linux = cc::compile(
        target.board.arch(),
        &[folder.path().join("hello.c")],
        Linking::Static,
        &["-lm"],
    )?;
    let linux = format!("--add={}:/bin/hello", linux.display());
    invoke::run(target, &[&linux], &["hello"])?
        .gives(126, "")?
        .says(&["no shim", "cargo xtask cc"])?;
    // The launcher does not look at an interpreter, so this one starts.
    let script = folder.path().join("script");
    fs::write(&script, "#!/bin/hello\n")?;
    fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let script = format!("--add={}:/bin/script", script.display());
    invoke::run(target, &[&linux, &script], &["script"])?
        .gives(128 + 31, "")?
        .says(&["Linux call"])?;

    let phone = Target::tessera(target.board, "phone");
    for command in [&["hello"][..], &["sh", "-c", "hello"]] {
        invoke::run(&phone, &[&posix], command)?.gives(126, "")?.says(&["POSIX library"])?;
    }
    Ok(())
}

fn lua_builds_unchanged_and_runs(target: &Target) -> Result<()> {
    let package = source::fetch("lua5.4")?;
    let top = cache::entry("sources", &package.sha256, |top| source::unpack(&package, top))?;
    let mut sources = host::files_in(&top.join("src"), "c")?;
    sources.retain(|file| !file.ends_with("luac.c"));
    ensure!(sources.len() > 30, "Lua has only {} files", sources.len());
    let lua =
        cc::compile(target.board.arch(), &sources, Linking::Posix, &["-DLUA_USE_POSIX", "-lm"])?;
    let script = host::workspace().join("tests/posix/check.lua");
    let added = [(lua, "/bin/lua"), (script, "/check.lua")];
    let [lua, script] = added.map(|(host, guest)| format!("--add={}:{guest}", host.display()));
    let outcome = invoke::run(target, &[&lua, &script, "--mem=32M"], &["lua", "/check.lua"])?;
    outcome.gives(0, "Lua 5.4: 9592 primes\n").map(drop)
}
