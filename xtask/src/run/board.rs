//! `run --image`: boots what `image` wrote, with the serial port as it would be on a board.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tessera_abi::bundle::PANIC_PREFIX;
use tessera_launch_protocol::{ENDED, STOPPING};

use super::devices::Attached;
use super::{TIMED_OUT, escape, qemu, stop, terminal};
use crate::board::{Arch, Board};
use crate::cli::FAILED;
use crate::debian::{Selection, Tree};
use crate::host;
use crate::image::{Image, Input, Streams, medium};
use crate::options::{Contents, Kernel, Options, SystemOptions};
use crate::system::Layout;

/// How long a machine has to say the rest, once it has said that it stops.
const GRACE: Duration = Duration::from_secs(2);

/// Has `qemu` start from OVMF, whose variables last for one run.
pub fn add_uefi(qemu: &mut Command) -> Result<()> {
    let tree = Tree::unpack(&Selection::new(Arch::host()?, ["ovmf"]).alone().fetch()?)?;
    for (part, mode) in [("CODE", "readonly"), ("VARS", "snapshot")] {
        let file = escape(&tree.path().join(format!("usr/share/OVMF/OVMF_{part}_4M.fd")));
        qemu.args(["-drive", &format!("if=pflash,format=raw,{mode}=on,file={file}")]);
    }
    // For resuming, it would keep RAM at 8 MiB, which a large kernel reaches.
    qemu.args(["-global", "ICH9-LPC.disable_s3=1"]);
    Ok(())
}

fn machine(options: &Options, path: &Path) -> Result<Image> {
    let (board, kernel) =
        medium::examine(path).with_context(|| format!("--image {}", path.display()))?;
    let (Options { system, contents, machine, command }, mut options) = (options, options.clone());
    let is_plain =
        SystemOptions { board, ..system.clone() } == SystemOptions { board, ..Default::default() };
    for (what, is_given) in [
        ("a system", !is_plain),
        ("contents", *contents != Contents::default()),
        ("a command", !command.is_empty()),
        ("--kernel", machine.kernel != Kernel::Tessera),
        ("--disk", machine.devices.disk.is_some()),
        (
            "--env, --tty, --trace or --gdb",
            !machine.env.is_empty() || machine.tty || machine.trace || machine.gdb,
        ),
    ] {
        ensure!(!is_given, "--image holds all that runs, so it cannot be given {what}");
    }
    ensure!(
        [Board::default(), board].contains(&system.board),
        "--image {} is for --board {board}",
        path.display()
    );
    (options.system.board, options.machine.devices.disk) = (board, Some(path.into()));
    options.machine.check(board)?;
    if board == Board::Pi4 {
        let usual = Options::default().machine;
        ensure!(
            [usual.smp, 4].contains(&machine.smp) && machine.mem == usual.mem,
            "a Pi's image uses all of the board: leave out --smp and --mem"
        );
        options.machine.smp = 4;
    }
    let (layout, kernel) =
        (Layout::resolve(&options.system)?, Input::write(|out| Ok(out.write_all(&kernel)?))?);
    Ok(Image::bare(options, layout, Streams::Console, kernel))
}

/// The status that a line of the console announces.
fn announced(line: &str) -> Option<u8> {
    if [PANIC_PREFIX, "tessera: cannot start"].iter().any(|it| line.contains(it)) {
        return Some(FAILED);
    }
    let said = line.rsplit_once("launch: ")?.1.trim_end();
    STOPPING.contains(&said).then_some(0).or_else(|| said.strip_prefix(ENDED)?.parse().ok())
}

/// Returns the exit status.
pub fn run(options: &Options, path: &Path) -> Result<u8> {
    let image = machine(options, path)?;
    let mut log = options
        .machine
        .log
        .as_ref()
        .map(fs::File::create)
        .transpose()
        .context("cannot write --log")?;
    let (mut command, _kept) = qemu::command(&image)?;
    let devices = Attached::to(&mut command, &image)?;
    let mut qemu = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;
    let (mut input, mut serial) =
        qemu.stdin.take().zip(qemu.stdout.take()).context("QEMU has no streams")?;
    let (mut keys, restorer) = terminal::input(None)?;
    let stopper = stop::Stopper::install(None, restorer.as_ref().map(|it| it.0.clone()))?;

    let (tell, heard) = mpsc::channel();
    let (has_booted, booted) = mpsc::channel();
    // Not joined: nothing can interrupt its read. The firmware would take what came early.
    thread::spawn(move || booted.recv().map(|()| io::copy(&mut keys, &mut input)));
    let reader = thread::spawn(move || -> io::Result<()> {
        let (mut buffer, mut line) = ([0; 4096], Vec::new());
        while let len @ 1.. = serial.read(&mut buffer)? {
            io::stdout().write_all(&buffer[..len]).and_then(|()| io::stdout().flush())?;
            log.iter_mut().try_for_each(|log| log.write_all(&buffer[..len]))?;
            for &byte in &buffer[..len] {
                line.push(byte);
                if byte == b'\n' {
                    let line = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
                    // Those who have gone need to hear nothing.
                    let _ = announced(&line).map(|status| tell.send(status));
                    let _ = line.starts_with("tessera: starting").then(|| has_booted.send(()));
                }
            }
        }
        Ok(())
    });
    let (started, mut status) = (Instant::now(), None);
    let mut patience = options.machine.timeout.unwrap_or(Duration::MAX);
    let is_late = loop {
        match heard.recv_timeout(patience.saturating_sub(started.elapsed())) {
            Ok(FAILED) => (status, patience) = (Some(FAILED), started.elapsed() + GRACE),
            Ok(announced) => status = Some(announced),
            Err(error) => break error == RecvTimeoutError::Timeout,
        }
    };
    // It may have gone already.
    let _ = qemu.kill();
    qemu.wait()?;
    let passed_on = reader.join().expect("the console's reader does not panic");
    stopper.finish();
    devices.settle()?;
    passed_on.context("cannot pass on the guest's output")?;
    Ok(match (status, is_late) {
        (Some(FAILED), _) => FAILED,
        (Some(status), false) => status,
        (_, true) => {
            host::note(format_args!("timed out after {:.1?}", started.elapsed()));
            TIMED_OUT
        }
        (None, false) => {
            host::note("the machine stopped without saying why");
            FAILED
        }
    })
}
