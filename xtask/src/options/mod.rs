//! What to build and how to run it, as the command line gives it.

mod adapter;
mod controller;
mod devices;
#[cfg(test)]
mod fuzz;

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use tessera_abi::layout::MAX_CPUS;
use tessera_guards::Guard;

pub use self::adapter::Adapter;
pub use self::controller::Controller;
pub use self::devices::{Devices, Forward, Medium, Network};
use crate::board::Board;
use crate::system::Class;

/// QEMU's Pi has 2 GiB, but tells the kernel only of this much.
const PI4_RAM: u64 = 960 << 20;

/// Everything that `run` takes.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub system: SystemOptions,
    #[command(flatten)]
    pub contents: Contents,
    #[command(flatten)]
    pub machine: Machine,
    /// The command and its arguments; a shell by default
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

/// What both `build` and `image` take.
#[derive(clap::Args)]
pub struct Product {
    /// Also write the source of its driver containers' Linux into this new folder
    #[arg(long, value_name = "FOLDER")]
    pub linux_source: Option<PathBuf>,
    #[command(flatten)]
    pub system: SystemOptions,
    #[command(flatten)]
    pub contents: Contents,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "System")]
pub struct SystemOptions {
    /// The board
    #[arg(long, value_enum, default_value_t)]
    pub board: Board,
    /// A system description [default: phone]
    #[arg(long, value_name = "NAME|FILE")]
    pub system: Option<String>,
    /// Cargo features, on top of the system file's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub features: Vec<String>,
    /// Features to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub without: Vec<String>,
    /// Leave out all of the system file's features
    #[arg(long)]
    pub no_default_features: bool,
    /// Move a service, with whatever is coalesced with it
    #[arg(long, value_name = "SERVICE=ic1|ic2", value_delimiter = ',')]
    pub place: Vec<Placement>,
    /// Switch guards off, to see a test fail without them
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_guard, hide = true)]
    pub unguard: Vec<Guard>,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Contents")]
pub struct Contents {
    /// A root to use in place of the BusyBox one
    #[arg(long, value_name = "DIR|TAR")]
    pub rootfs: Option<PathBuf>,
    /// Debian packages, with their dependencies
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub packages: Vec<String>,
    /// A file or folder, keeping modes
    #[arg(long, value_name = "HOST:GUEST")]
    pub add: Vec<Addition>,
}

impl Contents {
    /// Applies `later` on top of these.
    pub fn extend(&mut self, later: Self) {
        self.rootfs = later.rootfs.or(self.rootfs.take());
        self.packages.extend(later.packages);
        self.add.extend(later.add);
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Cores
    #[arg(long, value_name = "N", default_value_t = Self::default().smp)]
    pub smp: usize,
    /// RAM, such as 512M or 2G
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    pub mem: u64,
    /// The interrupt controller's version, on virt [default: 3]
    #[arg(long, value_name = "2|3", value_parser = clap::value_parser!(u8).range(2..=3))]
    pub gic: Option<u8>,
    /// QEMU's CPU model and flags, in place of the board's; on virt, `max` has pointer authentication
    #[arg(long, value_name = "MODEL")]
    pub cpu: Option<String>,
    #[command(flatten)]
    pub devices: Devices,
    /// The kernel to boot
    #[arg(long, value_enum, default_value_t)]
    pub kernel: Kernel,
    /// Boot what `image` wrote; the guest's changes go to the file
    #[arg(long, value_name = "FILE")]
    pub image: Option<PathBuf>,
    /// Deterministic time, one nanosecond per instruction
    #[arg(long)]
    pub icount: bool,
    /// Give up, with status 124, this long after QEMU starts
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// An environment variable for the command
    #[arg(long, value_name = "K=V", value_parser = parse_variable)]
    pub env: Vec<String>,
    /// Give the command a terminal
    #[arg(long)]
    pub tty: bool,
    /// Keep the kernel's messages in a file too
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Wait for GDB on port 1234 of the loopback
    #[arg(long)]
    pub gdb: bool,
    /// Show each Linux call and the services that it visits, and then what was unsupported
    #[arg(long)]
    pub trace: bool,
    /// Trace each call once, the first time that it does not fail
    #[arg(skip)]
    pub census: bool,
    /// A socket to make, through which a test can look into the machine with QMP
    #[arg(skip)]
    pub monitor: Option<PathBuf>,
    /// Give up, as `--timeout` does, when the guest has printed nothing for this long
    #[arg(skip)]
    pub silence: Option<Duration>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            smp: 1,
            mem: 1 << 30,
            gic: None,
            cpu: None,
            devices: Devices::default(),
            kernel: Kernel::default(),
            image: None,
            icount: false,
            timeout: None,
            env: Vec::new(),
            tty: false,
            log: None,
            gdb: false,
            trace: false,
            census: false,
            monitor: None,
            silence: None,
        }
    }
}

impl Machine {
    /// The bytes of RAM that the kernel gets on `board`.
    pub fn ram(&self, board: Board) -> u64 {
        if board == Board::Pi4 { self.mem.min(PI4_RAM) } else { self.mem }
    }

    /// Refuses what `board` or the kernel cannot honour.
    pub fn check(&self, board: Board) -> Result<()> {
        ensure!(
            self.gic.is_none() || board == Board::Virt,
            "--gic is for --board virt, not {board}"
        );
        ensure!(self.cpu.is_none() || board != Board::Pi4, "--cpu: pi4 has only its own");
        let (most, whose) = match (board, self.gic) {
            (Board::Pi4, _) => (4, "pi4"),
            (_, Some(2)) => (8, "--gic 2"),
            _ => (MAX_CPUS, "Tessera"),
        };
        ensure!(
            (1..=most).contains(&self.smp),
            "--smp {}: {whose} takes 1 to {most} cores",
            self.smp
        );
        ensure!(board != Board::Pi4 || self.mem <= 2 << 30, "--mem: pi4 has only 2G");
        ensure!(!self.trace || self.kernel == Kernel::Tessera, "--trace needs --kernel tessera");
        let controller = self.devices.controller();
        ensure!(
            self.kernel == Kernel::Tessera || controller.has_oracle(),
            "--disk-controller {controller}: Debian's Linux for virtual machines has no such driver"
        );
        self.devices.check(board)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Kernel {
    #[default]
    Tessera,
    /// Debian's Linux, with the same files and command
    Linux,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub service: String,
    pub class: Class,
}

impl FromStr for Placement {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (service, class) = match text.split_once('=') {
            Some((service, "ic1")) => (service, Class::Ic1),
            Some((service, "ic2")) => (service, Class::Ic2),
            _ => return Err("expected SERVICE=ic1 or SERVICE=ic2"),
        };
        Ok(Self { service: service.to_owned(), class })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Addition {
    pub host: PathBuf,
    pub guest: PathBuf,
}

impl FromStr for Addition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Either path may hold a colon, but the guest's is absolute.
        match text.rfind(":/") {
            Some(at @ 1..) => Ok(Self { host: text[..at].into(), guest: text[at + 1..].into() }),
            _ => Err("expected HOST:GUEST, where GUEST is an absolute path"),
        }
    }
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size =
        |units, shift: u32| text.strip_suffix(units)?.parse::<u64>().ok()?.checked_mul(1 << shift);
    let size = size(['M', 'm'], 20).or(size(['G', 'g'], 30));
    size.filter(|&size| size > 0).ok_or("expected a size such as 512M or 2G")
}

fn parse_guard(text: &str) -> Result<Guard, String> {
    Guard::ALL.iter().copied().find(|guard| guard.name() == text).ok_or_else(|| {
        let names: Vec<_> = Guard::ALL.iter().map(|guard| guard.name()).collect();
        format!("the guards are: {}", names.join(", "))
    })
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a positive number of seconds")
}

fn parse_variable(text: &str) -> Result<String, &'static str> {
    matches!(text.find('='), Some(1..)).then(|| text.to_owned()).ok_or("expected NAME=VALUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit_and_must_fit() {
        assert_eq!(parse_size("512M"), Ok(512 << 20));
        assert_eq!(parse_size("2g"), Ok(2 << 30));
        for wrong in ["512", "0M", "-1G", "G", "99999999999999G"] {
            assert!(parse_size(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn added_paths_may_hold_colons() {
        assert_eq!("a:b:/c:d".parse(), Ok(Addition { host: "a:b".into(), guest: "/c:d".into() }));
        for wrong in ["a", "a:b", ":/b"] {
            assert!(wrong.parse::<Addition>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_board_refuses_what_it_lacks() {
        let cores = |smp, gic| Machine { smp, gic, ..Machine::default() };
        assert!(cores(4, None).check(Board::Pi4).is_ok());
        assert!(cores(5, None).check(Board::Pi4).is_err());
        assert!(cores(9, Some(3)).check(Board::Virt).is_ok());
        assert!(cores(9, Some(2)).check(Board::Virt).is_err());
        assert!(cores(1, Some(2)).check(Board::Pc).is_err());
        assert!(cores(0, None).check(Board::Pc).is_err());
    }
}
