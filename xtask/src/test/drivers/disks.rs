//! Raw disks through each of Linux's drivers, all in one container and one boot.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::drive::{Drive, UsbPort};
use super::rig::{self, Case, Rig};
use crate::options::Controller::{self, Ahci, Nvme, Sdhci, Uas, Ufs, Usb, Virtio};
use crate::test::job::{Job, cases};
use crate::test::matrix::Target;

/// Each has a size of its own, with offsets that need more than 32 bits.
const fn drive(id: &'static str, controller: Controller, nth: u64) -> Drive {
    Drive { is_faulty: true, ..Drive::new(id, controller, (8 << 30) + (nth << 20)) }
}

const fn read_only(drive: Drive) -> Drive {
    Drive { read_only: true, is_faulty: false, ..drive }
}

const USB_DRIVERS: &str = "sd usb-storage usb usb xhci_hcd";
const STICK: Drive = Drive {
    usb_port: Some(UsbPort { of: "usb-storage", number: 1 }),
    ..drive("usb-storage", Usb, 4)
};

/// With the drivers that Linux must have bound, from the disk's to the controller's.
const DRIVES: [(Drive, &str); 10] = [
    (drive("nvme", Nvme, 1), "nvme"),
    (drive("ahci", Ahci, 2), "sd ahci"),
    (Drive { sector: 4096, ..drive("ufshcd", Ufs, 3) }, "sd ufshcd"),
    // QEMU's card is slow, and hides errors.
    (Drive { area: 384 << 10, is_faulty: false, ..drive("sdhci", Sdhci, 0) }, "mmcblk sdhci-pci"),
    (STICK, USB_DRIVERS),
    (drive("uas", Uas, 5), "sd uas usb usb xhci_hcd"),
    (Drive { slot: Some(0x10), ..drive("virtio_blk", Virtio, 6) }, "virtio_blk virtio-pci"),
    (Drive { sector: 4096, ..drive("nvme-4k", Nvme, 7) }, "nvme"),
    (
        Drive { slot: Some(0x11), ..read_only(drive("virtio-read-only", Virtio, 8)) },
        "virtio_blk virtio-pci",
    ),
    (read_only(drive("usb-read-only", Usb, 9)), USB_DRIVERS),
];

type Check = fn(&mut Rig, Drive, &str) -> Result<()>;

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let mut all: Vec<Case> = Vec::new();
    let is_linux = target.is_linux();
    for (drive, drivers) in
        DRIVES.into_iter().filter(|it| !is_linux || it.0.controller.has_oracle())
    {
        let checks: [(&str, Check, bool); 4] = [
            ("is_bound", is_bound, !is_linux),
            ("moves_data", |rig, drive, _| exercise(rig, drive), true),
            // A card has no cache. QEMU does not count NVMe's flushes, which the power cuts check.
            ("flushes", flushes, !drive.read_only && ![Sdhci, Nvme].contains(&drive.controller)),
            ("reports_errors", reports_errors, drive.is_faulty),
        ];
        for (name, check, _) in checks.into_iter().filter(|check| check.2) {
            all.push((
                format!("{}/{name}", drive.id),
                Box::new(move |rig| check(rig, drive, drivers)),
            ));
        }
    }
    if !is_linux {
        all.extend(rig::from_table(cases![a_usb_disk_is_pulled_out_and_plugged_in_again]));
    }
    Ok(vec![rig::job("drivers/disks", target, all.into_iter(), boot)])
}

fn boot(target: &Target) -> Result<Rig> {
    let drives = DRIVES.map(|(drive, _)| drive);
    let devices = drives.map(|drive| drive.pattern());
    let tables =
        format!("[services.disks]\ndevices = {devices:?}\ndma = \"64M\"\n[services.disks.linux]");
    Rig::boot(target, target.with_services(&tables)?.options()?, &drives)
}

/// The cases of `tests/devices/disks.c`, and then a look at the image.
pub fn exercise(rig: &mut Rig, drive: Drive) -> Result<()> {
    let (node, Drive { size, area, sector, .. }) = (rig.step(format!("name_disk {drive}"))?, drive);
    let read_only = u8::from(drive.read_only);
    let variables =
        format!("DISK={node} SIZE={size} AREA={area} SECTOR={sector} READ_ONLY={read_only}");
    rig.step_with(&variables, "every_case_of_a_disk")?;
    rig.drive(drive.id)?.check((!drive.read_only).into())
}

fn is_bound(rig: &mut Rig, drive: Drive, drivers: &str) -> Result<()> {
    let found = rig.step(format!("name_drivers {drive}"))?;
    ensure!(found == drivers, "its drivers are `{found}`, not `{drivers}`");
    Ok(())
}

fn flushes(rig: &mut Rig, drive: Drive, _: &str) -> Result<()> {
    let count = |rig: &mut Rig| {
        let all = rig.monitor.execute("query-blockstats", json!({}))?;
        let own = all.as_array().into_iter().flatten().find(|it| it["device"] == drive.id);
        own.and_then(|it| it["stats"]["flush_operations"].as_u64()).context("QEMU has no count")
    };
    let before = count(rig)?;
    rig.step(format!("write_and_flush {drive}"))?;
    ensure!(count(rig)? > before, "no flush reached the disk");
    Ok(())
}

fn reports_errors(rig: &mut Rig, drive: Drive, _: &str) -> Result<()> {
    rig.step(format!("meet_a_bad_sector {drive}")).map(drop)
}

fn a_usb_disk_is_pulled_out_and_plugged_in_again(rig: &mut Rig) -> Result<()> {
    let node = rig.step(format!("name_disk {STICK}"))?;
    rig.shell(&format!("exec 9<{node}"))?;
    let images = |rig: &mut Rig| -> Result<usize> {
        let nodes = rig.monitor.execute("query-named-block-nodes", json!({}))?;
        Ok(nodes.as_array().map_or(0, Vec::len))
    };
    let before = images(rig)?;
    rig.monitor.execute("device_del", json!({"id": format!("{}-device", STICK.id)}))?;
    rig.step(format!("await_removal {node}"))?;
    // QEMU closes and unlocks the image later, from another thread. Its time limit ends this wait.
    while images(rig)? >= before {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    rig.drive(STICK.id)?.plug()?(&mut rig.monitor)?;
    // It may have been changed elsewhere, so it is of no use until its old users have let go.
    rig.step(format!("await_return {node} <&9"))?;
    rig.shell("exec 9<&-")?;
    let again = rig.step(format!("name_disk {STICK}"))?;
    ensure!(again == node, "{node} has come back as {again}");
    exercise(rig, STICK)
}
