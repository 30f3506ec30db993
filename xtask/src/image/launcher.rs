//! Puts the guest's first process in a root, with its request.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use tessera_launch_protocol::{
    LAUNCHER, Link, MAX_REQUEST, MAX_STRINGS, PROGRAM_END, REQUEST, Request, Streams,
};

use crate::board::Board;
use crate::cargo;
use crate::options::{Controller, Kernel, Network, Options};
use crate::root::{Node, Tree};
use crate::system::{Abi, Layout};
use tessera_launch_protocol::UUID_PREFIX;

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What the launcher has to see to before the command.
pub struct Duties<'a> {
    /// What it makes its calls through.
    pub abi: Abi,
    /// The root, if it is on a disk.
    pub root: Option<&'a Tree>,
    /// The UUID of its file system, if that disk is a board's own. There is then no shell unless one is asked for.
    pub uuid: Option<u128>,
    /// A system file's programs, if init is not to start them.
    pub programs: &'a [Vec<String>],
}

/// Puts it in `tree`, which is the root that the kernel starts with. Returns its path there.
pub fn install(
    tree: &mut Tree,
    options: &Options,
    layout: &Layout,
    streams: Streams,
    duties: Duties,
) -> Result<String> {
    let root = duties.root.unwrap_or(tree);
    let command = match (&options.command[..], &layout.command[..]) {
        ([], []) if streams == Streams::Console && (duties.uuid.is_some() || layout.has_work()) => {
            Vec::new()
        }
        ([], []) => vec![shell(root)?],
        ([], usual) => usual.iter().map(Into::into).collect(),
        (given, _) => given.to_vec(),
    };
    let environment = environment(&options.machine.env, streams);
    let [data_name, root_name] = disk_names(options, duties.root.is_some());
    let root_name = duties.uuid.map_or(root_name, |uuid| format!("{UUID_PREFIX}{uuid:032x}"));
    let mut addresses = Vec::new();
    for (name, table) in &layout.startup.network {
        addresses.extend(table.value.address(name)?.encode());
    }
    let devices = &options.machine.devices;
    let program = |arguments: &Vec<String>| {
        terminated(arguments.iter().map(|it| it.as_bytes())).into_iter().chain([PROGRAM_END])
    };
    let request = Request {
        streams,
        keep_tmp: !root.below("/tmp").is_empty(),
        link: link(options, layout),
        data: (devices.disk.is_some() && !devices.no_mount).then_some(&data_name),
        root: duties.root.map(|_| &*root_name),
        programs: &duties.programs.iter().flat_map(program).collect::<Vec<_>>(),
        daemons: &super::daemons::encode(root, &layout.startup)?,
        addresses: &addresses,
        arguments: &terminated(command.iter().map(|argument| argument.as_bytes())),
        environment: &terminated(environment.iter().map(|pair| pair.as_bytes())),
    };
    let request: Vec<u8> = request.encode().collect();
    let fits = request.len() < MAX_REQUEST && command.len() + environment.len() <= MAX_STRINGS;
    ensure!(
        fits,
        "the command and its environment are over {MAX_REQUEST} bytes or {MAX_STRINGS} strings"
    );

    // Built apart from the kernel, so that it is the same whatever it runs on.
    let features = BTreeSet::from_iter((duties.abi == Abi::Posix).then(|| "posix".to_owned()));
    let built = cargo::build(options.system.board.arch(), "tessera-launcher", "launch", &features)?;
    tree.insert(LAUNCHER.to_str()?, Node::file(built, 0o755))?;
    tree.insert(REQUEST.to_str()?, Node::file(request, 0o600))?;
    Ok(LAUNCHER.to_str()?.to_owned())
}

/// The names in `/dev` of `--disk` and of the root's disk, in the order that QEMU is given them.
fn disk_names(options: &Options, root_on_disk: bool) -> [String; 2] {
    let devices = &options.machine.devices;
    if options.system.board == Board::Pi4 {
        return [if root_on_disk { "mmcblk0p2" } else { "mmcblk0" }, "mmcblk0p1"].map(Into::into);
    }
    let data_is_virtio = devices.disk.is_some() && devices.controller() == Controller::Virtio;
    let before_root = usize::from(data_is_virtio) + devices.extra_disks();
    [
        devices.controller().node().into(),
        format!("vd{}", ('a'..='z').nth(before_root).unwrap_or('z')),
    ]
}

fn link(options: &Options, layout: &Layout) -> Link {
    let (board, machine) = (options.system.board, &options.machine);
    let is_driven = machine.adapter(board).is_some_and(|it| it.is_driven(layout, board));
    match (machine.network(board), machine.kernel) {
        (Network::None, _) => Link::None,
        _ if layout.startup.network.contains_key("eth0") => Link::None,
        (_, Kernel::Tessera) if !is_driven => Link::None,
        (_, Kernel::Tessera) => Link::Leased,
        // QEMU names no router on a restricted network.
        (Network::Restricted, Kernel::Linux) => Link::Fixed,
        (Network::Open, Kernel::Linux) => Link::Routed,
    }
}

fn shell(tree: &Tree) -> Result<OsString> {
    let shell = ["/bin/bash", "/bin/sh"].into_iter().find(|shell| tree.get(shell).is_some());
    Ok(shell.context("the root has no /bin/sh: give a command after `--`")?.into())
}

/// A later variable replaces an earlier one of its name.
pub fn environment(given: &[String], streams: Streams) -> Vec<String> {
    let terminal = match streams {
        Streams::Terminal(_) => Some("TERM=xterm"),
        Streams::Console => Some("TERM=vt100"),
        Streams::Pipes | Streams::OutputOnly => None,
    };
    let mut pairs: Vec<String> = Vec::new();
    for pair in [PATH, "HOME=/root"].into_iter().chain(terminal).chain(given.iter().map(|p| &**p)) {
        pairs.retain(|earlier| earlier.split('=').next() != pair.split('=').next());
        pairs.push(pair.to_owned());
    }
    pairs
}

pub fn terminated<'a>(strings: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    strings.flat_map(|string| string.iter().chain(&[0])).copied().collect()
}
