//! The network: the scripts in `tests/network`, each in a boot of its own.

pub mod guest;
mod relay;
mod router;
mod servers;
mod station;
mod transfer;
pub mod translation;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::apps;
use super::job::Job;
use super::matrix::{Matrix, Target};
use super::roster::{Entry, Roster, Tier, one_by_one};
use crate::board::{Arch, Board};
use crate::options::{Adapter, Addition, Network, Options};
use crate::system::Layout;
use crate::tools::cc::{self, Linking};
use crate::{cargo, host, run};

const ROSTER: &str = "network/network.txt";
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Runs a case, given the options that boot its script.
type Driver = fn(Options) -> Result<()>;

/// The cases in which the host takes part. The others only run their script.
const DRIVERS: &[(&str, Driver)] = &[
    ("brief", transfer::brief),
    ("calls", calls),
    ("linux", transfer::with_linux),
    ("lossy", transfer::lossy),
    ("nginx", servers::nginx),
    ("packets", packets),
    ("redis", servers::redis),
    ("router", router::forward),
    ("ssh", servers::ssh),
];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Roster::read(ROSTER)?
        .plan(matrix, "network", |target, cases| Ok(one_by_one("network", target, cases, run)));
    jobs.iter_mut().for_each(spare_linux);
    // The standard systems drive no link of the Pi's.
    jobs.retain(|job| job.target.as_ref().is_some_and(|target| target.board != Board::Pi4));
    for job in &mut jobs {
        if !job.target.as_ref().map_or(Ok(false), has_net_alone)? {
            job.cases.retain(|case| case != "restart/");
        }
    }
    if matrix.includes_host() && matrix.tiers("network").iter().any(|tier| tier.1 > Tier::Quick) {
        jobs.push(Job::new("network", None, vec!["malformed/".into()], |_| {
            let mut test = cargo::command();
            test.args(["test", "--quiet", "--package", "tessera-net", "--lib"]);
            host::output(test.args(["--", "--ignored", "malformed"])).map(|_| vec![Ok(())])
        }));
    }
    Ok(jobs)
}

/// The same cases as the group `group`, on the system and adapter that `equip` gives the target.
pub fn job_on(
    group: &'static str,
    target: &Target,
    equip: fn(&Target) -> Result<Target>,
) -> Result<Job> {
    let Roster(mut entries) = Roster::read(ROSTER)?;
    // That one is about the native driver.
    entries.retain(|entry| entry.name != "restart");
    let (cases, own) = (entries.iter().map(Entry::case).collect(), target.clone());
    let mut job = Job::new(group, Some(target), cases, move |cases| {
        let chosen: Vec<_> = entries.iter().filter(|entry| cases.contains(&entry.case())).collect();
        Ok(one_by_one(group, &own, &chosen, |target, entry| run(&equip(target)?, entry)))
    });
    spare_linux(&mut job);
    Ok(job)
}

fn spare_linux(job: &mut Job) {
    if job.target.as_ref().is_some_and(Target::is_linux) {
        // QEMU waits a second after many of its losses, and towards Linux that makes an hour.
        job.cases.retain(|case| case != "lossy/");
        // Linux leaves DHCP to programs.
        job.cases.retain(|case| case != "dhcp/");
    }
}

/// Gives the machine one more link, with the same kind of adapter as its first, and a socket for its cable.
fn add_adapter(options: &mut Options, id: &str, socket: &Path, serves: bool, address: &str) {
    let model = options.machine.devices.adapter.unwrap_or(Adapter::Virtio).model();
    let (path, server) =
        (socket.display().to_string().replace(',', ",,"), if serves { "on" } else { "off" });
    let netdev = format!("stream,id={id},server={server},addr.type=unix,addr.path={path}");
    let device = format!("{model},netdev={id},mac={address}");
    options
        .machine
        .devices
        .qemu_arg
        .extend(["-netdev", &netdev, "-device", &device].map(Into::into));
}

/// Only then can net's image be swapped for one that faults.
fn has_net_alone(target: &Target) -> Result<bool> {
    let layout = Layout::resolve(&target.options()?.system)?;
    Ok(!target.is_linux() && layout.domains.iter().any(|domain| domain.name == "net"))
}

pub fn folder() -> PathBuf {
    host::workspace().join("tests/network")
}

fn run(target: &Target, entry: &Entry) -> Result<()> {
    let mut options = match &entry.name[..] {
        "restart" => target.with_overlay("brittle-net")?.options()?,
        _ => target.options()?,
    };
    options.machine.timeout = Some(TIME_LIMIT);
    options.machine.devices.network = Some(Network::Restricted);
    apps::prepare(&mut options, folder(), entry);
    if folder().join(format!("{}.c", entry.name)).exists() {
        add_program(&mut options, &[&format!("network/{}.c", entry.name)])?;
    }
    let driver = DRIVERS.iter().find(|(name, _)| *name == entry.name);
    driver.map_or(script as Driver, |&(_, driver)| driver)(options)
}

/// Builds the script's `subject` from these files in `tests`.
fn add_program(options: &mut Options, sources: &[&str]) -> Result<()> {
    let host = compile(options.system.board.arch(), sources)?;
    options.contents.add.push(Addition { host, guest: apps::SUBJECT.into() });
    Ok(())
}

fn compile(arch: Arch, sources: &[&str]) -> Result<PathBuf> {
    let tests = host::workspace().join("tests");
    let sources: Vec<_> = sources.iter().map(|source| tests.join(source)).collect();
    cc::compile(arch, &sources, Linking::Static, &apps::WARNINGS)
}

/// Builds the script's `subject` from cases like the ABI suite's.
fn add_cases(options: &mut Options, cases: &str) -> Result<()> {
    add_program(options, &[cases, "abi/harness.c", "abi/support.c", "abi/sockets_support.c"])
}

fn packets(mut options: Options) -> Result<()> {
    add_cases(&mut options, "network/ip_calls.c").and_then(|()| script(options))
}

/// The guest calls out, and QEMU starts a peer on the host for each connection.
fn calls(mut options: Options) -> Result<()> {
    add_cases(&mut options, "network/tcp_calls.c")?;
    let peer = compile(Arch::host()?, &["network/peer.c"])?;
    let rule = format!("netdev.net0.guestfwd=tcp:10.0.2.100:7-cmd:'{}'", peer.display());
    options.machine.devices.qemu_arg.extend(["-set".into(), rule.into()]);
    script(options)
}

/// Boots the guest, and checks that its script passes.
fn script(options: Options) -> Result<()> {
    apps::check(&run::capture(&options, b"")?)
}
