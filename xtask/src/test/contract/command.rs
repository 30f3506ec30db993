//! A command's streams, arguments, surroundings and exit status.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};

use super::add;
use crate::board::Arch;
use crate::run::Outcome;
use crate::run::trace;
use crate::test::abi;
use crate::test::invoke::{finish, run, run_with_input, xtask};
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::tools::cc::Linking;

pub const STREAMS: &[Case] =
    cases![every_byte_passes_in_and_out_until_end_of_file, standard_error_is_kept_apart];

pub const INVOCATION: &[Case] = cases![
    arguments_arrive_verbatim,
    env_sets_variables,
    it_runs_as_root_in_the_root_with_the_usual_mounts,
    empty_input_is_end_of_file,
    exit_code_is_passed_on_and_stragglers_are_killed,
    signal_gives_128_plus_its_number,
    time_out_gives_124,
    file_that_cannot_run_gives_126,
    truncated_program_gives_126,
    wrong_architecture_gives_126_and_is_named,
    missing_interpreter_gives_126_and_is_named,
    missing_command_gives_127,
];

pub const TESSERA_ONLY: &[Case] = cases![
    trace_alone_shows_an_unknown_call,
    trace_decodes_calls_and_names_their_services,
    build_prints_only_the_path_of_its_kernel,
    system_file_may_have_crlf_and_a_byte_order_mark,
];

fn sh(target: &Target, script: &str) -> Result<Outcome> {
    run(target, &[], &["sh", "-c", script])
}

fn every_byte_passes_in_and_out_until_end_of_file(target: &Target) -> Result<()> {
    // Every value, beside ever different neighbours.
    let bytes: Vec<_> = (0..20_000u32).map(|n| (n * (n / 256 * 2 + 1)) as u8).collect();
    run_with_input(target, &["cat"], &bytes)?.gives(0, &bytes).map(drop)
}

fn standard_error_is_kept_apart(target: &Target) -> Result<()> {
    let outcome = sh(target, "echo one; echo complaint $((6 * 7)) >&2; printf two")?;
    outcome.gives(0, "one\ntwo")?.says(&["complaint 42\n"])
}

fn arguments_arrive_verbatim(target: &Target) -> Result<()> {
    let words: [&[u8]; _] =
        [b"printf", b"[%s]", b"", b"a  b", b"$HOME;*", b"'\"\\", b"x\ny", b"\xff", b"--", b"--smp"];
    let outcome = run(target, &[], &words.map(OsStr::from_bytes))?;
    outcome.gives(0, b"[][a  b][$HOME;*]['\"\\][x\ny][\xff][--][--smp]").map(drop)
}

fn env_sets_variables(target: &Target) -> Result<()> {
    let options = ["--env", "A=b=c d", "--env", "EMPTY=", "--env", "HOME=/elsewhere"];
    let outcome = run(target, &options, &["sh", "-c", r#"echo "$A|${EMPTY-unset}|$HOME""#])?;
    outcome.gives(0, "b=c d||/elsewhere\n").map(drop)
}

fn it_runs_as_root_in_the_root_with_the_usual_mounts(target: &Target) -> Result<()> {
    let script = "id -u; pwd; echo $PPID; for place in /proc /sys /dev /dev/pts /dev/shm /tmp; do \
                  grep -c \" $place \" /proc/mounts; done; stat -f -c %T /tmp";
    sh(target, script)?.gives(0, "0\n/\n1\n1\n1\n1\n1\n1\n1\ntmpfs\n").map(drop)
}

fn empty_input_is_end_of_file(target: &Target) -> Result<()> {
    run_with_input(target, &["wc", "-c"], b"")?.gives(0, "0\n").map(drop)
}

fn exit_code_is_passed_on_and_stragglers_are_killed(target: &Target) -> Result<()> {
    sh(target, "sleep 100000 & echo last; exit 42")?.gives(42, "last\n").map(drop)
}

fn signal_gives_128_plus_its_number(target: &Target) -> Result<()> {
    sh(target, "kill -KILL $$")?.gives(128 + 9, "").map(drop)
}

fn time_out_gives_124(target: &Target) -> Result<()> {
    run(target, &["--timeout", "2"], &["sleep", "100000"])?.gives(124, "")?.says(&["timed out"])
}

fn file_that_cannot_run_gives_126(target: &Target) -> Result<()> {
    run(target, &[], &["/etc/passwd"])?.gives(126, "")?.says(&["/etc/passwd"])
}

/// Runs a program of the guest's architecture after `damage` has changed it.
fn run_damaged(
    target: &Target,
    linking: Linking,
    damage: impl Fn(&mut Vec<u8>),
) -> Result<Outcome> {
    let mut bytes = fs::read(abi::program(target.board.arch(), linking)?)?;
    damage(&mut bytes);
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?;
    run(target, &[&add(file.path(), "/program")], &["/program"])
}

fn truncated_program_gives_126(target: &Target) -> Result<()> {
    let outcome = run_damaged(target, Linking::Static, |bytes| bytes.truncate(5000))?;
    outcome.gives(126, "")?.says(&["/program", "truncated"])
}

fn wrong_architecture_gives_126_and_is_named(target: &Target) -> Result<()> {
    const E_MACHINE: usize = 18;
    let (machine, name) = match target.board.arch() {
        Arch::Aarch64 => (object::elf::EM_X86_64, "x86_64"),
        Arch::X86_64 => (object::elf::EM_AARCH64, "aarch64"),
    };
    let outcome = run_damaged(target, Linking::Static, |bytes| bytes[E_MACHINE] = machine as u8)?;
    outcome.gives(126, "")?.says(&["/program", name, "--board"])
}

fn missing_interpreter_gives_126_and_is_named(target: &Target) -> Result<()> {
    run_damaged(target, Linking::Dynamic, |_| ())?.gives(126, "")?.says(&["ld-linux", "--packages"])
}

fn missing_command_gives_127(target: &Target) -> Result<()> {
    run(target, &[], &["no-such-command"])?.gives(127, "")?.says(&["no-such-command"])
}

fn trace_alone_shows_an_unknown_call(target: &Target) -> Result<()> {
    let (case, traced) = ("system/unknown_call_gives_enosys", "syscall_999");
    let program = add(&abi::program(target.board.arch(), Linking::Static)?, "/abi");
    let expected = format!("ok {case}\n1 passed, 0 failed\n");
    let outcome = run(target, &[&program, "--trace"], &["/abi", case])?;
    let stderr = String::from_utf8_lossy(&outcome.gives(0, &expected)?.stderr).into_owned();
    let last = stderr.lines().last().unwrap_or_default();
    ensure!(last.starts_with("xtask: unsupported") && last.contains(traced), "it ends with {last}");
    let quiet = run(target, &[&program], &["/abi", case])?;
    ensure!(quiet.gives(0, &expected)?.says(&[traced]).is_err(), "it shows without --trace");
    Ok(())
}

fn trace_decodes_calls_and_names_their_services(target: &Target) -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let options = ["--trace", &format!("--log={}", log.path().display())];
    let script = "cd /missing; cd /etc; cd /etc; : </dev/ptmx; exit 3";
    let outcome = run(target, &options, &["sh", "-c", script])?;
    let log = fs::read_to_string(log)?;
    outcome.gives(3, "")?.says(&log.lines().collect::<Vec<_>>())?;
    let calls: Vec<_> = log.lines().filter_map(trace::Line::parse).collect();
    let count = |name: &str, arguments: &str, result: &str, services: &[&str]| {
        let visits = |call: &trace::Line| match services {
            [] => call.services.is_empty(),
            _ => services.iter().all(|service| call.services.contains(service)),
        };
        let calls = calls.iter().filter(|call| (call.name, call.result) == (name, result));
        calls.filter(|call| call.arguments.contains(arguments) && visits(call)).count()
    };
    let counts = [
        count("execve", r#"sh", ["sh", "-c", "cd /missing"#, "0", &["proc", "fs", "mem"]),
        count("chdir", r#""/missing""#, "ENOENT", &["fs"]),
        count("chdir", r#""/etc""#, "0", &["fs"]),
        count("openat", r#"AT_FDCWD, "/dev/ptmx""#, "3", &["fs", "tty"]),
        count("getppid", "", "1", &[]),
        count("exit_group", "3", "?", &["proc"]),
    ];
    ensure!(counts == [1, 1, 2, 1, 1, 1], "the calls came {counts:?} times\n{log}");
    Ok(())
}

fn build_prints_only_the_path_of_its_kernel(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut build = xtask();
    build.current_dir(&folder).arg("build").args(target.system_arguments());
    let outcome = finish(build.args(["--out", "kernel.img"]))?;
    let path = folder.path().canonicalize()?.join("kernel.img");
    outcome.gives(0, format!("{}\n", path.display()))?;
    ensure!(fs::metadata(path)?.len() > 0, "the kernel is empty");
    Ok(())
}

fn system_file_may_have_crlf_and_a_byte_order_mark(target: &Target) -> Result<()> {
    let text =
        "\u{feff}format = 1\r\nextends = \"phone\"\r\n[services.proc]\r\nclass = \"ic2\"\r\n";
    let outcome = super::refusals::run_system(target, text, &super::refusals::BOOTED)?;
    outcome.gives(0, "booted\n")?.says(&["IC2 init, tty, proc"])
}
