//! Trusted Firmware-A for QEMU's `virt`, built from Debian's source.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{cc, kbuild};
use crate::board::Arch;
use crate::debian::{Package, source};
use crate::{cache, host};

/// Where it starts the normal world, with the device tree in `x0`.
pub const NORMAL_ENTRY: u64 = 0x4020_0000;
pub const STAGES: [&str; 3] = ["bl1.bin", "bl2.bin", "bl31.bin"];

/// Its source, and a folder with the [`STAGES`].
pub fn build(gic: u8) -> Result<(Package, PathBuf)> {
    let (package, arch) = (source::fetch("arm-trusted-firmware")?, Arch::Aarch64);
    let settings = [
        "PLAT=qemu".to_owned(),
        "SPD=opteed".to_owned(),
        // Only errors.
        "LOG_LEVEL=10".to_owned(),
        "LDFLAGS=--no-warn-rwx-segments".to_owned(),
        "ARM_LINUX_KERNEL_AS_BL33=1".to_owned(),
        format!("PRELOADED_BL33_BASE={NORMAL_ENTRY:#x}"),
        format!("QEMU_USE_GIC_DRIVER=QEMU_GICV{gic}"),
        format!("CPP={}-gcc -E", arch.triple()),
        format!("CROSS_COMPILE={}-", arch.triple()),
    ];
    let compiler = host::output(cc::command(arch)?.arg("--version"))?;
    let key = cache::key(settings.iter().chain([&package.sha256, &compiler]));
    let folder = cache::entry("firmware", &key, |folder| {
        host::note("building Trusted Firmware-A");
        let top = folder.with_file_name("source");
        source::unpack(&package, &top)?;
        host::output(kbuild::make(arch, &top)?.args(&settings).args(["bl1", "bl2", "bl31"]))?;
        fs::create_dir(folder)?;
        let keep = |name| fs::copy(top.join("build/qemu/release").join(name), folder.join(name));
        Ok(STAGES.into_iter().try_for_each(|name| keep(name).map(drop))?)
    })?;
    Ok((package, folder))
}
