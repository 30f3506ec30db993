//! The disks, the link and the source of entropy on QEMU's command line.
//!
//! Tests reach them from `--qemu-arg` by their ids, which `docs/commands.md` lists.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::card::Card;
use super::disk::Disk;
use super::qemu::escape;
use crate::board::Board;
use crate::image::{Image, Input};
use crate::options::{Adapter, Controller, Devices, Forward, Network};

/// Virtio 1.0 only, with no option ROM.
const MODERN: &str = "disable-legacy=on,romfile=";

/// What has to last for as long as QEMU runs.
pub struct Attached {
    disk: Option<Disk>,
    _card: Option<Card>,
    _snapshot: Option<Input>,
}

impl Attached {
    /// Gives `qemu` the devices of `image`'s machine.
    pub fn to(qemu: &mut Command, image: &Image) -> Result<Self> {
        let (board, machine) = (image.options.system.board, &image.options.machine);
        let (disk, mut card, mut snapshot) = (claim(&machine.devices)?, None, None);
        if board == Board::Pi4 {
            card = Card::new(disk.as_ref(), image.root.as_ref())?;
            if let Some(Card { source, .. }) = &card {
                qemu.args(["-drive", &format!("if=sd,id=data,{source}")]);
            }
            add_link(qemu, image)?;
        } else {
            if let Some(disk) = &disk {
                let source = format!("format=raw,file={}", escape(&disk.path));
                add_disk(qemu, image, "data", &source, machine.devices.controller());
            }
            add_link(qemu, image)?;
            for (nth, netdev) in (1..).zip(&machine.devices.link) {
                qemu.args(["-netdev", &format!("{netdev},id=net{nth}")]);
                add_device(qemu, image, &format!("virtio-net-pci,netdev=net{nth},{MODERN}"));
            }
            if machine.has_entropy(board) {
                add_device(qemu, image, &format!("virtio-rng-pci,id=rng0,{MODERN}"));
            }
        }
        if disk.is_some() {
            // Or Ctrl-C would reach it, and it would stop before the guest had unmounted.
            qemu.process_group(0);
        }
        qemu.args(&machine.devices.qemu_arg);
        // Last, so that the other disks have the same names wherever the root is.
        if let Some(root) = image.root.as_ref().filter(|_| board != Board::Pi4) {
            let file = escape(&snapshot.insert(root.snapshot()?).path());
            add_disk(
                qemu,
                image,
                "root",
                &format!("format=qcow2,cache=unsafe,file={file}"),
                Controller::Virtio,
            );
        }
        Ok(Self { disk, _card: card, _snapshot: snapshot })
    }

    /// Makes what the guest wrote survive the host's own power cut. An SD card has no flush by
    /// which the guest could.
    pub fn settle(&self) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.file.sync_data().with_context(|| format!("cannot sync {}", disk.path.display()))
    }
}

/// Refuses a port or a disk that cannot be had.
pub fn claim(devices: &Devices) -> Result<Option<Disk>> {
    devices.forward.iter().try_for_each(check_free)?;
    Disk::claim(devices)
}

/// QEMU lets a virtio device past the IOMMU unless it is told not to.
fn add_device(qemu: &mut Command, image: &Image, device: &str) {
    let confine = image.has_iommu() && device.starts_with("virtio-");
    qemu.arg("-device").arg([device, if confine { ",iommu_platform=on" } else { "" }].concat());
}

fn add_disk(qemu: &mut Command, image: &Image, id: &str, source: &str, controller: Controller) {
    qemu.args(["-drive", &format!("if=none,id={id},werror=report,{source}")]);
    for device in controller.devices(id) {
        add_device(qemu, image, &device);
    }
}

fn add_link(qemu: &mut Command, image: &Image) -> Result<()> {
    let (board, machine) = (image.options.system.board, &image.options.machine);
    let Some(adapter) = machine.adapter(board) else { return Ok(()) };
    let restrict = if machine.network(board) == Network::Open { "off" } else { "on" };
    let mut user = format!("user,id=net0,restrict={restrict}");
    for Forward { host, guest } in &machine.devices.forward {
        write!(user, ",hostfwd=tcp:127.0.0.1:{host}-:{guest}")?;
    }
    qemu.args(["-netdev", &user]);
    let mut device = adapter.model().to_owned();
    if adapter == Adapter::Usb && board != Board::Pi4 {
        qemu.args(["-device", "qemu-xhci,id=net0-usb"]);
        device += ",bus=net0-usb.0";
    }
    add_device(qemu, image, &format!("{device},id=net0-device,netdev=net0"));
    Ok(())
}

/// Binds as QEMU will. It does not listen, so that it is never in QEMU's way.
fn check_free(&Forward { host, guest }: &Forward) -> Result<()> {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, host))
        .with_context(|| format!("--forward {host}:{guest}: cannot listen on 127.0.0.1:{host}"))
}
