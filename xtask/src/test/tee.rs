//! The TEE: the clients of `tests/tee` on Linux, other layouts and keys, and a hostile normal world.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::job::{Case, Job, cases};
use super::matrix::{Matrix, Target};
use super::{abi, invoke};
use crate::board::Board;
use crate::image::{Elf, Image, Input, Streams};
use crate::options::{Addition, Options};
use crate::run::{self, Outcome};
use crate::tools::cc;
use crate::tools::firmware::NORMAL_ENTRY;
use crate::tools::teec;
use crate::{cache, host};

const OPENSSL: &str = "libssl3";
const MALFORMED_REQUESTS: u32 = 100_000;
const RECOVERY_MICROSECONDS: u64 = 100_000;
const DEVELOPMENT: &str = "public development key";

const USUAL: &[Case] = cases![
    builds_for_virt_alone_within_four_mib,
    sealed_data_survives_a_reboot_into_another_layout,
    a_hostile_normal_world_harms_nothing,
];
const LONGER: &[Case] = cases![
    crashed_parts_are_back_within_100_ms,
    the_key_comes_from_a_file_or_from_registers,
    it_runs_with_the_older_interrupt_controller,
];

fn folder() -> PathBuf {
    host::workspace().join("tests/tee")
}

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for target in matrix.of_system("tee", &[Board::Virt]) {
        let (own, names) = (target.clone(), abi::names_in(&host::files_in(&folder(), "c")?)?);
        jobs.push(Job::new("tee/clients", Some(&target), names, move |cases| {
            abi::run_cases(with_libraries(&own.with_overlay("tee")?)?, client()?, cases)
        }));
        jobs.push(Job::from_table("tee/system", &target, USUAL));
        jobs.extend(matrix.asks_for("tee").then(|| Job::from_table("tee/more", &target, LONGER)));
    }
    Ok(jobs)
}

/// Compiler flags that change with these headers, which lie outside the folder of the sources.
fn version() -> Result<String> {
    let headers =
        ["subject.h", "../../services/tee/tessera-tee.h", "../abi/harness.h", "../abi/support.h"];
    let headers: Result<Vec<_>, _> = headers.iter().map(|it| fs::read(folder().join(it))).collect();
    Ok(format!("-DHEADERS={}", cache::key(headers?)))
}

fn client() -> Result<PathBuf> {
    let mut sources = host::files_in(&folder(), "c")?;
    sources.extend(["harness.c", "support.c"].map(|name| folder().join("../abi").join(name)));
    teec::compile(
        &sources,
        &[OPENSSL, "libssl-dev"],
        &["-Wall", "-Werror", &version()?, "-lcrypto"],
    )
}

fn with_libraries(target: &Target) -> Result<Options> {
    let mut options = target.options()?;
    options.contents.packages.push(OPENSSL.to_owned());
    Ok(options)
}

/// Runs one of the client's `PROGRAM`s.
fn perform(mut options: Options, program: &str) -> Result<Outcome> {
    options.contents.add.push(Addition { host: client()?, guest: "/client".into() });
    options.command = ["/client", "--program", program].map(Into::into).into();
    run::capture(&options, b"")
}

fn perform_on_disk(target: &Target, folder: &tempfile::TempDir, program: &str) -> Result<Outcome> {
    let mut options = with_libraries(target)?;
    options.machine.devices.disk = Some(folder.path().join("disk.img"));
    let outcome = perform(options, program)?;
    outcome.gives(0, "")?;
    Ok(outcome)
}

fn builds_for_virt_alone_within_four_mib(target: &Target) -> Result<()> {
    let (folder, ram) =
        (tempfile::tempdir()?, Image::build(&target.options()?, Streams::Console)?.layout.tee);
    ensure!(ram.is_some_and(|it| it.ram.size.0 <= 4 << 20), "it has {ram:?}");
    let out = folder.path().canonicalize()?.join("tee.bin");
    let build = |target: &Target| {
        invoke::finish(
            invoke::xtask().arg("build").args(target.system_arguments()).arg("--out").arg(&out),
        )
    };
    build(target)?.gives(0, format!("{}\n", out.display()))?;
    ensure!(
        fs::read(out.with_added_extension("header"))?.starts_with(b"OPTE"),
        "the header is wrong"
    );
    let small = target.with_services("[tee]\nram = { start = 0x0e10_0000, size = \"1M\" }")?;
    build(&small)?.gives(125, "")?.says(&["the TEE needs"])?;
    for board in [Board::Pc, Board::Pi4] {
        invoke::run(&Target::tessera(board, "tee"), &[], &["true"])?
            .gives(125, "")?
            .says(&["only virt"])?;
    }
    Ok(())
}

/// The second image lies in the middle of its RAM.
fn sealed_data_survives_a_reboot_into_another_layout(target: &Target) -> Result<()> {
    let (folder, target) = (tempfile::tempdir()?, target.on_one_core());
    perform_on_disk(&target, &folder, "before_reboot")?.says(&[DEVELOPMENT])?;
    let other = target.with_services(
        "[tee]\nram = { start = 0x0e80_0000, size = \"5M\" }\nload-address = 0x0e93_7000\n\
         shared-memory = { start = 0x4f00_0000, size = \"2M\" }",
    )?;
    perform_on_disk(&other, &folder, "after_reboot")?.says(&[DEVELOPMENT])
}

fn the_key_comes_from_a_file_or_from_registers(target: &Target) -> Result<()> {
    let (folder, target) = (tempfile::tempdir()?, target.on_one_core());
    let with_key = |source: &str| target.with_services(&format!("[tee]\nkey = {{ {source} }}"));
    let file = folder.path().join("key");
    fs::write(&file, "0123456789abcdef".repeat(4))?;
    let given = with_key(&format!("file = {}", serde_json::json!(file)))?;
    // The secure flash stands in for fuses. It starts with the firmware, and is blank at its end.
    let (fused, blank) = (with_key("registers = 0x40")?, with_key("registers = 0x03ff_ff00")?);
    for (target, program) in
        [(&given, "before_reboot"), (&fused, "on_another_device"), (&given, "after_reboot")]
    {
        let messages = perform_on_disk(target, &folder, program)?.stderr;
        ensure!(
            !String::from_utf8_lossy(&messages).contains(DEVELOPMENT),
            "it has the development key"
        );
    }
    perform_on_disk(&blank, &folder, "without_a_key")?.says(&["the device key is blank"])
}

fn it_runs_with_the_older_interrupt_controller(target: &Target) -> Result<()> {
    let mut options = with_libraries(&target.with_overlay("tee")?)?;
    options.machine.gic = Some(2);
    let cases = [
        "clients_call_at_once_from_every_core",
        "linux_runs_and_keeps_its_registers_during_a_long_call",
    ];
    let verdicts = abi::run_cases(options, client()?, &cases.map(|it| format!("protocol/{it}")))?;
    ensure!(verdicts == [Ok(()), Ok(())], "{verdicts:?}");
    Ok(())
}

fn crashed_parts_are_back_within_100_ms(target: &Target) -> Result<()> {
    let mut options = with_libraries(&target.with_overlay("tee")?.on_one_core())?;
    options.machine.icount = true;
    let outcome = perform(options, "recovery_times")?;
    let stdout = String::from_utf8_lossy(&outcome.stdout);
    let times: Vec<u64> =
        outcome.gives(0, &*stdout).map(|_| stdout.lines().flat_map(str::parse).collect())?;
    println!("worst microseconds for an application, the key's driver and the vault: {times:?}");
    ensure!(
        times.len() == 3 && times.iter().all(|&it| it <= RECOVERY_MICROSECONDS),
        "they took {times:?} µs"
    );
    Ok(())
}

/// The program of `tests/tee/hostile` runs in place of Linux.
fn a_hostile_normal_world_harms_nothing(target: &Target) -> Result<()> {
    let (requests, version) = (format!("-DREQUESTS={MALFORMED_REQUESTS}"), version()?);
    let flags = [
        "-mstrict-align",
        "-mgeneral-regs-only",
        "-Wall",
        "-Werror",
        "-DSEED=0x7e55e7a",
        &requests,
        &version,
    ];
    let program =
        cc::compile_bare(&host::files_in(&folder().join("hostile"), "c")?, NORMAL_ENTRY, &flags)?;
    let (bytes, _) = Elf::parse(&fs::read(program)?)?.flatten(NORMAL_ENTRY..u64::MAX)?;

    let mut image =
        Image::build(&target.with_overlay("tee")?.on_one_core().options()?, Streams::OutputOnly)?;
    (image.kernel, image.initrd) = (Input::write(|out| Ok(out.write_all(&bytes)?))?, None);
    let outcome = run::capture_image(&image, b"")?;
    outcome.gives(0, "")?.says(&[&format!("refused: {MALFORMED_REQUESTS}\n")])?;
    let messages = String::from_utf8_lossy(&outcome.stderr);
    let is_usual =
        |line: &str| [DEVELOPMENT, "sent: ", "refused: "].iter().any(|it| line.contains(it));
    ensure!(messages.lines().all(is_usual), "something failed:\n{messages}");
    Ok(())
}
