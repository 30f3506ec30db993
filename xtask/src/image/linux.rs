//! Debian's Linux, the oracle for tests and the rival in benchmarks.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::board::Board;
use crate::cache;
use crate::debian::{self, Package, Selection};
use crate::options::{Kernel, Machine};

/// These turn off the hardening that Tessera has no match for, so that comparisons are fair.
const FAIR: &str = "mitigations=off nokaslr randomize_kstack_offset=off init_on_alloc=0 \
                    hardened_usercopy=off audit=0 lsm=capability";

/// The kernel for clouds is much the smaller, but has few drivers beyond virtio's.
fn package(board: Board, for_clouds: bool) -> Result<Package> {
    let kind = if for_clouds { "cloud-" } else { "" };
    let flavour = format!("linux-image-{kind}{}", board.arch().debian());
    let name = debian::backported_dependency(board.arch(), &flavour)?;
    let mut fetched = Selection::new(board.arch(), [&name]).backports().alone().fetch()?;
    fetched.pop().with_context(|| format!("Debian has no {name}"))
}

/// The first file of `package` whose name starts with `prefix`.
fn extract(package: &Package, prefix: &str) -> Result<Vec<u8>> {
    for entry in tar::Archive::new(File::open(package.files()?)?).entries_with_seek()? {
        let mut entry = entry?;
        if entry.path()?.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
        {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            return Ok(bytes);
        }
    }
    bail!("{} has no {prefix}", package.name)
}

pub fn kernel(board: Board, machine: &Machine) -> Result<(Package, PathBuf)> {
    let package = package(board, super::modules::suits_a_cloud(board, machine))?;
    let make = |path: &Path| Ok(fs::write(path, extract(&package, "vmlinuz-")?)?);
    let kernel = cache::entry("linux", &format!("{}.vmlinuz", package.sha256), make)?;
    Ok((package, kernel))
}

/// Debian's device tree for the Pi 4, and its package.
pub fn real_pi4_device_tree() -> Result<(Package, Vec<u8>)> {
    let package = package(Board::Pi4, false)?;
    extract(&package, "bcm2711-rpi-4-b.dtb").map(|tree| (package, tree))
}

/// The same, made to fit QEMU's.
pub fn pi4_device_tree(kernel: Kernel) -> Result<PathBuf> {
    // Bluetooth would take the PL011, which is the console. The others are parts of the HDMI
    // block, which QEMU lacks: an access to it aborts.
    const REMOVED: [&str; 5] = [
        "bluetooth",
        "clock@7ef00000",
        "interrupt-controller@7ef00100",
        "i2c@7ef04500",
        "i2c@7ef09500",
    ];
    // QEMU's card is on the controller that a real board uses for Wi-Fi. Linux would wait for ever
    // for the radio's power, and the other controller might take the name `mmcblk0`.
    const POWER: &str = "mmc-pwrseq\0";
    // The USB port is described as a device's, since a real board takes its power there.
    const USB_ROLE: &str = "dr_mode\0";
    let renamed = [POWER].into_iter().chain((kernel == Kernel::Linux).then_some(USB_ROLE));
    let for_linux = (kernel == Kernel::Linux).then_some("mmc@7e340000");
    let removed = REMOVED.into_iter().chain(for_linux);
    let package = package(Board::Pi4, false)?;
    let key = cache::key(removed.clone().chain(renamed.clone()).chain([&*package.sha256]));
    cache::entry("linux", &format!("{key}.dtb"), |path| {
        let mut tree = real_pi4_device_tree()?.1;
        for name in removed {
            remove_leaf(&mut tree, name)
                .with_context(|| format!("the Pi's device tree has no {name}"))?;
        }
        // The names of properties come last. Under other names, these mean nothing.
        for name in renamed {
            let at = memchr::memmem::rfind(&tree, name.as_bytes());
            tree[at.with_context(|| format!("the Pi's device tree has no {name:?}"))?] = b'_';
        }
        Ok(fs::write(path, tree)?)
    })
}

/// Overwrites a node that has no children with `FDT_NOP` (Devicetree Specification, 5.4.1).
pub(super) fn remove_leaf(tree: &mut [u8], name: &str) -> Option<()> {
    const BEGIN_NODE: usize = 1;
    const END_NODE: usize = 2;
    const PROPERTY: usize = 3;
    const NOP: usize = 4;
    let word = |at: usize| Some(u32::from_be_bytes(*tree.get(at..)?.first_chunk()?) as usize);
    let (mut at, mut start) = (word(8)?, None);
    let start = loop {
        let token = word(at)?;
        at += 4;
        match (token, start) {
            (BEGIN_NODE, _) => {
                let found = tree[at..].split(|&byte| byte == 0).next()?;
                start = (found == name.as_bytes()).then_some(at - 4);
                at += (found.len() + 1).next_multiple_of(4);
            }
            (END_NODE, Some(start)) => break start,
            (PROPERTY, _) => at += 8 + word(at)?.next_multiple_of(4),
            (END_NODE | NOP, _) => {}
            _ => return None,
        }
    };
    tree[start..at].as_chunks_mut().0.fill((NOP as u32).to_be_bytes());
    Some(())
}

pub fn command_line(board: Board, machine: &Machine, init: &str) -> String {
    let for_board = match board {
        Board::Virt => "console=ttyAMA0".to_owned(),
        Board::Pc => "console=ttyS0,115200".to_owned(),
        Board::Pi4 => format!(
            "earlycon=pl011,mmio32,0xfe201000 console=ttyAMA0 maxcpus={} mem={}M",
            machine.smp,
            machine.mem >> 20
        ),
    };
    format!("{for_board} quiet panic=-1 rdinit={init} {FAIR}")
}
