//! The modules that Debian's Linux needs for a machine's devices.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tessera_launch_protocol::MODULE_PREFIX;

use crate::board::Board;
use crate::cache;
use crate::debian::Package;
use crate::options::{Adapter, Controller, Machine};
use crate::root::{Content, Kind, Node, Tree};

// Each comes after those that it needs. One that a kernel has built in is not in its package.
const EXT4: [&str; 5] = ["crc32c_generic", "crc16", "mbcache", "jbd2", "ext4"];
const CARD: [&str; 3] = ["sdhci", "sdhci-pltfm", "sdhci-iproc"];
const DISK: [&str; 1] = ["virtio_blk"];
const AHCI: [&str; 6] = ["scsi_common", "scsi_mod", "sd_mod", "libata", "libahci", "ahci"];
const LINK: [&str; 3] = ["failover", "net_failover", "virtio_net"];
const ENTROPY: [&str; 1] = ["virtio-rng"];
const E1000E: [&str; 1] = ["e1000e"];
const IGB: [&str; 3] = ["i2c-algo-bit", "dca", "igb"];
pub const GUEST: [&str; 4] =
    ["virtio_mmio", "vsock", "vmw_vsock_virtio_transport_common", "vmw_vsock_virtio_transport"];
pub const TEE: [&str; 3] = ["rpmb-core", "tee", "optee"];
const USB: [&str; 2] = ["usb-common", "usbcore"];
const XHCI: [&str; 2] = ["xhci-hcd", "xhci-pci"];
const DWC2: [&str; 3] = ["udc-core", "phy-generic", "dwc2"];
const USB_LINK: [&str; 3] = ["mii", "usbnet", "cdc_ether"];
const USB_INPUT: [&str; 4] = ["evdev", "hid", "hid-generic", "usbhid"];

fn has_usb_input(machine: &Machine) -> bool {
    ["usb-kbd", "usb-mouse", "usb-tablet"].iter().any(|word| machine.devices.extra(word) > 0)
}

/// Whether Debian's kernel for clouds has all that the machine needs.
pub fn suits_a_cloud(board: Board, machine: &Machine) -> bool {
    let is_virtio = machine.adapter(board).is_none_or(|adapter| adapter == Adapter::Virtio);
    board != Board::Pi4 && is_virtio && !has_usb_input(machine)
}

fn wanted(board: Board, machine: &Machine, root_on_disk: bool) -> Vec<&'static str> {
    let (devices, pci) = (&machine.devices, board != Board::Pi4);
    let disk = root_on_disk || devices.disk.is_some() || devices.extra_disks() > 0;
    let has = |adapter| machine.adapter(board) == Some(adapter);
    let usb = has(Adapter::Usb) || has_usb_input(machine);
    let groups: [(bool, &[&str]); _] = [
        (devices.controller() == Controller::Ahci || devices.extra("ahci") > 0, &AHCI),
        (disk && !pci, &CARD),
        (disk && pci, &DISK),
        (disk, &EXT4),
        (has(Adapter::E1000e), &E1000E),
        (has(Adapter::Igb), &IGB),
        (usb, &USB),
        (has(Adapter::Usb), &USB_LINK),
        (has_usb_input(machine), &USB_INPUT),
        (usb && pci, &XHCI),
        (usb && !pci, &DWC2),
        (has(Adapter::Virtio) || devices.extra("virtio-net") > 0, &LINK),
        (machine.has_entropy(board), &ENTROPY),
    ];
    groups.into_iter().filter(|group| group.0).flat_map(|group| group.1).copied().collect()
}

/// Puts them where the launcher loads them from.
pub fn install(
    tree: &mut Tree,
    kernel: &Package,
    board: Board,
    machine: &Machine,
    root_on_disk: bool,
    more: &[&'static str],
) -> Result<()> {
    let mut names = wanted(board, machine, root_on_disk);
    names.extend(more);
    let folder = unpacked(kernel)?;
    let paths = names.iter().map(|name| folder.join(name)).filter(|path| path.exists());
    for (index, path) in paths.enumerate() {
        let content = Content::Host { len: path.metadata()?.len(), path };
        tree.insert(format!("{MODULE_PREFIX}{index}"), Node::new(Kind::File(content), 0o600))?;
    }
    Ok(())
}

/// A folder with every module that a machine may want. An emulated CPU is slow to decompress them.
fn unpacked(kernel: &Package) -> Result<PathBuf> {
    let usb = [&USB[..], &XHCI, &DWC2, &USB_LINK, &USB_INPUT].concat();
    let names =
        [&EXT4[..], &CARD, &DISK, &AHCI, &LINK, &ENTROPY, &E1000E, &IGB, &TEE, &GUEST, &usb]
            .concat();
    let key = cache::key(names.iter().chain([&&*kernel.sha256]));
    cache::entry("linux", &format!("{key}.modules"), |folder: &Path| {
        fs::create_dir(folder)?;
        let files: HashMap<_, _> =
            names.iter().map(|name| (format!("{name}.ko.xz"), name)).collect();
        for entry in tar::Archive::new(File::open(kernel.files()?)?).entries_with_seek()? {
            let entry = entry?;
            let file = entry.path()?.file_name().unwrap_or_default().display().to_string();
            if let Some(name) = files.get(&file) {
                let mut module = File::create(folder.join(name))?;
                lzma_rs::xz_decompress(&mut BufReader::new(entry), &mut module)
                    .with_context(|| format!("cannot unpack {file}"))?;
            }
        }
        Ok(())
    })
}
