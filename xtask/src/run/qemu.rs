//! QEMU's command line for an image.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::{self, Signal};

use super::normal_world;
use crate::board::Board;
use crate::image::{Image, Input};
use crate::options::{Kernel, Network};
use crate::system::MONITOR;
use crate::tools;

pub const GDB_ADDRESS: &str = "127.0.0.1:1234";

/// A path as the value in a list of QEMU's options.
pub fn escape(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

/// The guest's serial port is QEMU's standard input and output. The file must last for as long as it runs.
pub fn command(image: &Image) -> Result<(Command, Option<Input>)> {
    let (board, machine) = (image.options.system.board, &image.options.machine);
    let ram = machine.ram(board);
    let size = image.size()?;
    ensure!(
        size < ram,
        "the image takes {}M, but RAM is {}M: see --mem",
        size.div_ceil(1 << 20),
        ram >> 20
    );

    let mut qemu = bare_machine(image)?;
    qemu.args(["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"]);
    let mut kept = None;
    if let Some(firmware) = &image.firmware {
        kept = Some(normal_world::add(&mut qemu, bare_machine(image)?, image, firmware)?);
    } else if machine.image.is_some() && board == Board::Pc {
        super::board::add_uefi(&mut qemu)?;
    } else {
        qemu.arg("-kernel").arg(image.kernel.path());
        if let Some(initrd) = &image.initrd {
            qemu.arg("-initrd").arg(initrd.path());
        }
        if let Some(line) = &image.command_line {
            qemu.args(["-append", line]);
        }
    }
    if let Some(tree) = image.device_tree()? {
        qemu.arg("-dtb").arg(tree);
    }
    if machine.icount {
        // A clock that leapt over idle time would run out every time-out while a device worked.
        let waits_for_host = image.root.is_some()
            || machine.devices.disk.is_some()
            || !machine.devices.link.is_empty()
            || machine.devices.extra("-drive") > 0
            || machine.network(board) != Network::None;
        qemu.args([
            "-icount",
            if waits_for_host { "shift=0,sleep=on" } else { "shift=0,sleep=off" },
            "-seed",
            "1",
            "-rtc",
            "base=2025-01-01,clock=vm",
        ]);
    }
    if machine.gdb {
        qemu.args(["-S", "-gdb", &format!("tcp:{GDB_ADDRESS}")]);
    }
    if let Some(socket) = &machine.monitor {
        qemu.args(["-qmp", &format!("unix:{},server=on,wait=off", escape(socket))]);
    }

    let parent = process::getpid();
    let die_with_parent = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before that took effect.
        (process::getppid() == Some(parent)).then_some(()).ok_or(rustix::io::Errno::SRCH.into())
    };
    // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
    unsafe { qemu.pre_exec(die_with_parent) };
    Ok((qemu, kept))
}

/// The board, its cores and its RAM.
fn bare_machine(image: &Image) -> Result<Command> {
    let (board, machine) = (image.options.system.board, &image.options.machine);
    let mut qemu = tools::qemu::command(board.arch())?;
    let cpu = |usual| machine.cpu.as_deref().unwrap_or(usual);
    match board {
        Board::Virt => {
            let gic = machine.gic.unwrap_or(3);
            qemu.args(["-M", &format!("virt,gic-version={gic}"), "-cpu", cpu("cortex-a72")])
        }
        Board::Pc => qemu.args(["-M", "q35", "-cpu", cpu("max")]),
        // Cores that wait on the spin table would each keep a host core busy, so unused ones stay off.
        Board::Pi4 => qemu.args([
            "-M",
            "raspi4b",
            "-global",
            &format!("bcm2838.enabled-cpus={}", machine.smp),
        ]),
    };
    match board {
        Board::Virt if image.has_iommu() => qemu.args(["-M", "iommu=smmuv3"]),
        // It must come before every other device.
        Board::Pc if image.has_iommu() => qemu.args(["-device", "intel-iommu,intremap=off"]),
        _ => &mut qemu,
    };
    let has_monitor = machine.kernel == Kernel::Tessera && image.layout.features.contains(MONITOR);
    if board == Board::Virt && has_monitor {
        qemu.args(["-M", "virtualization=on"]);
    }
    if image.firmware.is_some() {
        qemu.args(["-M", "secure=on"]);
    }
    if board != Board::Pi4 {
        qemu.args(["-smp", &machine.smp.to_string(), "-m", &format!("{}M", machine.mem >> 20)]);
    }
    // The Pi powers off by resetting itself.
    qemu.args([
        "-accel",
        "tcg",
        "-nodefaults",
        "-no-user-config",
        "-display",
        "none",
        "-no-reboot",
    ]);
    Ok(qemu)
}
