//! The command line.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::board::Board;
use crate::image::{Image, Streams, medium};
use crate::options::{Options, Product, SystemOptions};
use crate::system::{Abi, Layout};
use crate::{
    bench, cargo, check, doctor, host, linux, linux_abi, profile, project, run, size, test, tools,
};

/// The exit status for a wrong call, a failed build or boot, or a kernel panic.
pub const FAILED: u8 = 125;

/// Builds, runs, tests and measures Tessera
#[derive(Parser)]
enum Cli {
    /// Boot a system and run a command, or a shell
    Run(Box<Options>),
    /// Build a bootable kernel and print its path
    Build {
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        product: Product,
        /// The command that it runs on the console; a shell by default
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Write an SD card or a UEFI disk, and print its path
    Image(medium::Arguments),
    /// Compile C against the POSIX library, for a system that has no shim
    Cc {
        #[arg(long, value_enum, default_value_t)]
        board: Board,
        /// The system that it is for, to have that checked
        #[arg(long, value_name = "NAME|FILE")]
        system: Option<String>,
        /// GCC's arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
        args: Vec<OsString>,
    },
    /// Start a project of your own: a service, or a trusted application
    New(project::skeleton::Arguments),
    /// Write a package from which `cargo tessera` installs, and print its path
    Dist {
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Run the tests, on the host and on every board
    Test(test::Arguments),
    /// Count instructions per operation, beside Linux
    Bench(bench::Arguments),
    /// Run a command, and draw where its instructions go
    Profile(Box<profile::Arguments>),
    /// Check formatting and lints on every crate and target; in a project, on its own
    Check,
    /// Count lines of code, and the bytes of a system's images
    Size(SystemOptions),
    /// Provide the tools that xtask needs, and say what to do about any that it cannot
    Doctor,
    /// Print a system's domains, grants and routes
    #[command(hide = true)]
    Layout(SystemOptions),
    /// Build Linux for a system's driver containers, and print the kernels' paths
    #[command(hide = true)]
    Linux(linux::Arguments),
    /// Write docs/linux-abi.md from the shim's tables
    #[command(hide = true)]
    LinuxAbi,
    /// Run GCC for a board's Linux programs
    #[command(hide = true)]
    GuestCc(Tool),
    /// Run Cargo for a board's bare-metal target, with the guest profile
    #[command(hide = true)]
    Cargo(Tool),
    /// Run the QEMU that xtask would use for a board's architecture
    #[command(hide = true)]
    Qemu(Tool),
}

#[derive(clap::Args)]
struct Tool {
    #[arg(long, value_enum, default_value_t)]
    board: Board,
    #[arg(last = true, required = true)]
    args: Vec<OsString>,
}

impl Cli {
    fn execute(self) -> Result<u8> {
        match self {
            Self::Run(options) => run::command(&options),
            Self::Build { out, product: Product { linux_source, system, contents }, command } => {
                build(
                    &Options { system, contents, command, ..Options::default() },
                    out,
                    linux_source,
                )
            }
            Self::Image(arguments) => medium::command(arguments),
            Self::Cc { board, system, args } => {
                if let Some(name) = system.clone() {
                    let abi =
                        Layout::resolve(&SystemOptions { board, system, ..Default::default() })?
                            .abi;
                    ensure!(abi == Abi::Posix, "--system {name}: its `abi` is not \"posix\"");
                }
                exec(tools::musl::command(board.arch())?, &args)
            }
            Self::New(arguments) => project::skeleton::command(&arguments).map(|()| 0),
            Self::Dist { out } => {
                project::package(out).map(|path| println!("{}", path.display())).map(|()| 0)
            }
            Self::Test(arguments) => test::command(&arguments),
            Self::Bench(arguments) => bench::command(&arguments),
            Self::Profile(arguments) => profile::command(&arguments),
            Self::Check => check::command(),
            Self::Size(system) => size::command(&system),
            Self::Doctor => doctor::command(),
            Self::Layout(system) => {
                print!("{}", Layout::resolve(&system)?.details());
                Ok(0)
            }
            Self::Linux(arguments) => linux::command(&arguments),
            Self::LinuxAbi => linux_abi::write_page().map(|()| 0),
            Self::GuestCc(Tool { board, args }) => exec(tools::cc::command(board.arch())?, &args),
            Self::Cargo(Tool { board, args }) => {
                exec(cargo::Workspace::own()?.guest(board.arch(), &args[0])?, &args[1..])
            }
            Self::Qemu(Tool { board, args }) => exec(tools::qemu::command(board.arch())?, &args),
        }
    }
}

fn build(options: &Options, out: Option<PathBuf>, linux_source: Option<PathBuf>) -> Result<u8> {
    let image = Image::build_layout(options, run::announce(options)?, Streams::Console)?;
    let path = out.map_or_else(|| image.default_path(), Ok)?;
    if let Some(folder) = linux_source {
        linux::write_source(&image.containers, &folder)?;
    }
    image.save(&path)?;
    println!("{}", path.canonicalize()?.display());
    Ok(0)
}

/// Becomes `tool`.
fn exec(mut tool: Command, args: &[OsString]) -> Result<u8> {
    Err(tool.args(args).exec())
        .with_context(|| format!("cannot run {}", tool.get_program().display()))
}

/// `name` is what the user has typed before `arguments`. Returns the exit status.
pub fn execute(name: &'static str, arguments: impl IntoIterator<Item = OsString>) -> Result<u8> {
    let matches =
        Cli::command().bin_name(name).no_binary_name(true).try_get_matches_from(arguments);
    match matches.and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli.execute(),
        Err(usage) => {
            let status = if usage.use_stderr() { FAILED } else { 0 };
            usage.print().map(|()| status).map_err(Into::into)
        }
    }
}

pub fn finish(status: Result<u8>) -> ExitCode {
    ExitCode::from(status.unwrap_or_else(|error| {
        host::note(format_args!("error: {error:#}"));
        FAILED
    }))
}

pub fn main() -> ExitCode {
    finish(execute("cargo xtask", std::env::args_os().skip(1)))
}
