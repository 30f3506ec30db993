//! The command line.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::board::Board;
use crate::{cargo, host, tools};

/// The exit status for a wrong call, a failed build or boot, or a kernel panic.
pub const FAILED: u8 = 125;

/// Builds, runs, tests and measures Tessera
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Cli {
    /// Run Cargo for a board's bare-metal target, with the guest profile
    #[command(hide = true)]
    Cargo {
        #[arg(long, value_enum, default_value_t)]
        board: Board,
        #[arg(last = true, required = true)]
        args: Vec<OsString>,
    },
    /// Run the QEMU that xtask would use for a board's architecture
    #[command(hide = true)]
    Qemu {
        #[arg(long, value_enum, default_value_t)]
        board: Board,
        #[arg(last = true)]
        args: Vec<OsString>,
    },
}

impl Cli {
    fn execute(self) -> Result<u8> {
        match self {
            Self::Cargo { board, args } => {
                host::status(cargo::guest(board.arch(), &args[0])?.args(&args[1..]))
            }
            Self::Qemu { board, args } => {
                use std::os::unix::process::CommandExt;
                Err(tools::qemu::command(board.arch())?.args(args).exec().into())
            }
        }
    }
}

pub fn main() -> ExitCode {
    let status = match Cli::try_parse() {
        Ok(cli) => cli.execute(),
        Err(usage) => {
            let status = if usage.use_stderr() { FAILED } else { 0 };
            usage.print().map(|()| status).map_err(Into::into)
        }
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        host::note(format_args!("error: {error:#}"));
        FAILED
    }))
}
