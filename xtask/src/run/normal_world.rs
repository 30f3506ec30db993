//! Loading the normal world for Trusted Firmware, which finds it in RAM with a device tree that tells of the TEE.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use dtoolkit::fdt::Fdt;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};

use super::qemu::escape;
use crate::host;
use crate::image::{Firmware, Image, Input};
use crate::tools::firmware::NORMAL_ENTRY;

const RAM_START: u64 = 0x4000_0000;
const DEVICE_TREE: Range<u64> = RAM_START..RAM_START + (1 << 20);

fn node(name: &str, properties: &[(&str, &[u8])]) -> Result<DeviceTreeNode> {
    let mut node = DeviceTreeNode::new(name).map_err(|error| anyhow!("{error}"))?;
    for &(name, value) in properties {
        node.add_property(
            DeviceTreeProperty::new(name, value).map_err(|error| anyhow!("{error}"))?,
        );
    }
    Ok(node)
}

fn load(qemu: &mut Command, file: &Path, address: u64) {
    qemu.args(["-device", &format!("loader,force-raw=on,addr={address:#x},file={}", escape(file))]);
}

/// `machine` is a QEMU with the same board, cores and RAM. The result must last for as long as `qemu` runs.
pub fn add(
    qemu: &mut Command,
    mut machine: Command,
    image: &Image,
    firmware: &Firmware,
) -> Result<Input> {
    // Its header says how much room it takes (Linux's Documentation/arch/arm64/booting.rst).
    let mut header = [0; 24];
    std::io::Read::read_exact(&mut fs::File::open(image.kernel.path())?, &mut header)?;
    let start =
        (NORMAL_ENTRY + u64::from_le_bytes(header[16..].try_into()?)).next_multiple_of(2 << 20);
    let initrd = image.initrd.as_ref().map(Input::path);
    let end =
        start + initrd.as_ref().map_or(Ok(0), |path| fs::metadata(path).map(|it| it.len()))?;
    let (ram, shared) = (RAM_START..RAM_START + image.options.machine.mem, firmware.tee.shared);
    ensure!(end <= ram.end, "the normal world takes {}M: see --mem", (end - RAM_START) >> 20);
    ensure!(
        shared.lies_in(&ram) && !shared.meets(&DEVICE_TREE) && !shared.meets(&(NORMAL_ENTRY..end)),
        "the TEE's `shared-memory` is {shared}, and here the normal world has only {:#x} to {NORMAL_ENTRY:#x} \
         and {end:#x} to {:#x} free",
        DEVICE_TREE.end,
        ram.end
    );

    let (folder, flash) = (tempfile::tempdir()?, firmware.flash.path());
    let dump = folder.path().join("machine.dtb");
    host::output(
        machine.arg("-bios").arg(&flash).args(["-M", &format!("dumpdtb={}", escape(&dump))]),
    )?;
    let bytes = fs::read(dump)?;
    let mut tree = Fdt::new(&bytes)
        .ok()
        .map(|it| DeviceTree::from_fdt(&it))
        .context("QEMU's device tree is damaged")?;
    let line = format!("{}\0", image.command_line.as_deref().unwrap_or_default());
    let (start_cells, end_cells, two) =
        (start.to_be_bytes(), end.to_be_bytes(), 2u32.to_be_bytes());
    let chosen = [
        ("bootargs", line.as_bytes()),
        ("linux,initrd-start", &start_cells),
        ("linux,initrd-end", &end_cells),
    ];
    let mut reserved = node(
        "reserved-memory",
        &[("#address-cells", &two), ("#size-cells", &two), ("ranges", &[])],
    )?;
    let range = [shared.start.0, shared.size.0].map(u64::to_be_bytes).concat();
    reserved.add_child(node(
        &format!("optee@{:x}", shared.start.0),
        &[("reg", &range), ("no-map", &[])],
    )?);
    let mut services = node("firmware", &[])?;
    services
        .add_child(node("optee", &[("compatible", b"linaro,optee-tz\0"), ("method", b"smc\0")])?);
    tree.root.remove_child("chosen");
    [node("chosen", &chosen)?, reserved, services]
        .into_iter()
        .for_each(|it| tree.root.add_child(it));
    let tree = Input::write(|out| Ok(out.write_all(&tree.to_dtb())?))?;

    qemu.arg("-bios").arg(flash).arg("-dtb").arg(tree.path());
    // The secure UART sends only ASCII, so it can share the console's pipe.
    qemu.args([
        "-chardev",
        "file,id=secure,append=on,path=/proc/self/fd/1",
        "-serial",
        "chardev:secure",
    ]);
    load(qemu, &image.kernel.path(), NORMAL_ENTRY);
    initrd.inspect(|file| load(qemu, file, start));
    Ok(tree)
}
