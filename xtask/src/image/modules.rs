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
use crate::options::{Controller, Machine, Network};
use crate::root::{Content, Kind, Node, Tree};

// Each comes after those that it needs. One that a kernel has built in is not in its package.
const EXT4: [&str; 5] = ["crc32c_generic", "crc16", "mbcache", "jbd2", "ext4"];
const CARD: [&str; 3] = ["sdhci", "sdhci-pltfm", "sdhci-iproc"];
const DISK: [&str; 1] = ["virtio_blk"];
const AHCI: [&str; 6] = ["scsi_common", "scsi_mod", "sd_mod", "libata", "libahci", "ahci"];
const LINK: [&str; 3] = ["failover", "net_failover", "virtio_net"];
const ENTROPY: [&str; 1] = ["virtio-rng"];

fn wanted(board: Board, machine: &Machine, root_on_disk: bool) -> Vec<&'static str> {
    let (devices, pci) = (&machine.devices, board != Board::Pi4);
    let disk = root_on_disk || devices.disk.is_some() || devices.extra_disks() > 0;
    let link = machine.network(board) != Network::None || devices.extra("virtio-net") > 0;
    let groups: [(bool, &[&str]); 6] = [
        (devices.controller() == Controller::Ahci, &AHCI),
        (disk && !pci, &CARD),
        (disk && pci, &DISK),
        (disk, &EXT4),
        (link, &LINK),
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
) -> Result<()> {
    let names = wanted(board, machine, root_on_disk);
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
    let names = [&EXT4[..], &CARD, &DISK, &AHCI, &LINK, &ENTROPY].concat();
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
