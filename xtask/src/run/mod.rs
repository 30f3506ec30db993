//! Runs an image in QEMU, and connects the guest's command to streams on the host.

mod board;
mod card;
mod console;
mod devices;
mod disk;
mod monitor;
mod normal_world;
pub mod partitions;
mod qemu;
mod session;
mod stop;
mod terminal;
pub mod trace;

use std::io::{self, IsTerminal, Read, Write};

use anyhow::Result;

pub use self::monitor::Monitor;
pub use self::qemu::escape;
pub use self::session::{Session, TIMED_OUT};
use crate::image::{Image, Streams, WindowSize};
use crate::options::{Kernel, Options};
use crate::system::Layout;
use crate::{cargo, host};

/// The host's ends of the command's streams.
pub struct Io<'a> {
    /// Read on a thread that may outlive the run.
    pub stdin: Box<dyn Read + Send>,
    pub stdout: &'a mut (dyn Write + Send),
    /// Also gets the kernel's messages, and the reason for a time-out or a failed boot.
    pub stderr: &'a mut (dyn Write + Send),
}

/// What a run left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// As `cargo xtask run` would exit.
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Builds an image and runs it with `stdin` as its input. Set `options.machine.timeout`.
pub fn capture(options: &Options, stdin: &[u8]) -> Result<Outcome> {
    let streams = match (options.machine.tty, stdin) {
        (true, _) => Streams::Terminal(WindowSize::default()),
        (false, []) => Streams::OutputOnly,
        (false, _) => Streams::Pipes,
    };
    capture_image(&Image::build(options, streams)?, stdin)
}

/// Runs an image that is already built.
pub fn capture_image(image: &Image, stdin: &[u8]) -> Result<Outcome> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let stdin = Box::new(io::Cursor::new(stdin.to_vec()));
    let status =
        Session::start(image)?.finish(Io { stdin, stdout: &mut stdout, stderr: &mut stderr })?;
    Ok(Outcome { status, stdout, stderr })
}

/// Resolves the system, and shows it on standard error.
pub fn announce(options: &Options) -> Result<Layout> {
    let (layout, board) = (Layout::resolve(&options.system)?, options.system.board);
    options.machine.check(board)?;
    if options.machine.kernel == Kernel::Tessera {
        host::note(format_args!("{} on {board}: {layout}", layout.name));
        // Beside a TEE, the devices are Linux's.
        if layout.tee.is_none() {
            options.machine.devices.check_drivers(&layout, board)?;
        }
        options.machine.devices.check_machines(&layout)?;
    }
    Ok(layout)
}

/// `cargo xtask run`: on xtask's own streams. Returns the exit status.
pub fn command(options: &Options) -> Result<u8> {
    if let Some(path) = &options.machine.image {
        return board::run(options, path);
    }
    let streams = if options.machine.tty || options.command.is_empty() && io::stdin().is_terminal()
    {
        Streams::Terminal(terminal::size())
    } else if terminal::input_is_null() {
        Streams::OutputOnly
    } else {
        Streams::Pipes
    };
    let layout = announce(options)?;
    // A refusal need not wait for the build.
    devices::claim(&options.machine.devices)?;
    let image = Image::build_layout(options, layout, streams)?;
    let manifest = format!("run-{}.manifest.json", options.system.board);
    image.save_manifest(&cargo::output_folder()?.join(manifest))?;
    if options.machine.gdb {
        let symbols = image.gdb_script.as_ref().map(|script| format!(" -x {}", script.display()));
        let (symbols, address) = (symbols.unwrap_or_default(), qemu::GDB_ADDRESS);
        host::note(format_args!(
            "waiting for: gdb-multiarch{symbols} -ex 'target remote {address}'"
        ));
    }

    let session = Session::start(&image)?;
    let (stdin, restorer) = match streams {
        Streams::Terminal(_) => terminal::input(Some(session.port()))?,
        _ => (Box::new(io::stdin()) as _, None),
    };
    let mut stderr = terminal::Stderr { raw: restorer.is_some() && io::stderr().is_terminal() };
    let guest = options.machine.devices.disk.is_some().then(|| session.port());
    let stopper = stop::Stopper::install(guest, restorer.as_ref().map(|guard| guard.0.clone()))?;
    let status = session.finish(Io { stdin, stdout: &mut stopper.stdout(), stderr: &mut stderr });
    stopper.finish();
    status
}
