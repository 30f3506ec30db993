//! The ways in which a disk is attached, and the host's side of `tests/devices/disks.c`.

use anyhow::{Result, ensure};

use super::Pattern;
use crate::board::Board;
use crate::options::Options;
use crate::run;
use crate::system::Layout;
use crate::test::abi;
use crate::test::job::{Case, Verdict, cases};
use crate::test::matrix::Target;

const WRITING_CASE: &str = "disks/threads_write_and_read_at_once";

#[derive(Clone, Copy, PartialEq)]
enum Bus {
    Virtio,
    /// The Pi's slot.
    Slot,
    /// A card behind a controller on PCI. QEMU's Pi has no controller that can do DMA.
    PciCard,
}

pub struct Setup {
    pub name: &'static str,
    /// The files of `tests/devices` whose cases it runs.
    pub subjects: &'static [&'static str],
    bus: Bus,
    size: u64,
    /// The bytes that are used at each end: more than the driver's buffers hold.
    area: u64,
    sector: u32,
    read_only: bool,
    qemu: &'static str,
}

const VIRTIO: Setup = Setup {
    name: "virtio",
    subjects: &["disks/"],
    bus: Bus::Virtio,
    size: 1 << 33,
    area: 4 << 20,
    sector: 512,
    read_only: false,
    qemu: "",
};
/// Cards of over 2 GiB have high capacity.
const CARD: Setup = Setup { name: "sdhc", bus: Bus::Slot, area: 384 << 10, ..VIRTIO };

/// The first that suits a board is its usual one.
pub static SETUPS: [Setup; 9] = [
    Setup { subjects: &["disks/", "entropy/", "clock/"], qemu: "-rtc base=2031-01-01", ..VIRTIO },
    Setup {
        name: "wired",
        subjects: &["disks/", "entropy/"],
        qemu: "-global virtio-blk-pci.vectors=0 -global virtio-rng-pci.vectors=0",
        ..VIRTIO
    },
    Setup {
        name: "large-sectors",
        sector: 4096,
        qemu: "-global virtio-blk-pci.logical_block_size=4096 \
               -global virtio-blk-pci.physical_block_size=4096",
        ..VIRTIO
    },
    Setup {
        name: "short-queue",
        qemu: "-global virtio-blk-pci.queue-size=8 -global virtio-blk-pci.event_idx=off",
        ..VIRTIO
    },
    Setup { name: "read-only", read_only: true, qemu: "-set drive.data.readonly=on", ..VIRTIO },
    CARD,
    Setup { name: "sdsc", size: 1 << 31, ..CARD },
    Setup { name: "adma2", bus: Bus::PciCard, ..CARD },
    Setup { name: "sdma", bus: Bus::PciCard, qemu: "-global sdhci-pci.capareg=0x56034b4", ..CARD },
];

impl Setup {
    pub fn suits(&self, target: &Target) -> bool {
        match self.bus {
            Bus::Virtio => target.board != Board::Pi4,
            Bus::Slot => target.board == Board::Pi4,
            Bus::PciCard => target.board != Board::Pi4 && !target.is_linux(),
        }
    }

    fn attach(&self, target: &Target) -> Result<(Options, Pattern)> {
        let image = Pattern::new(self.size, self.area, 0)?;
        let mut options = match self.bus {
            Bus::PciCard => target.with_overlay("pci-card")?.options()?,
            _ => target.options()?,
        };
        let (devices, env) = (&mut options.machine.devices, &mut options.machine.env);
        devices.qemu_arg.extend(self.qemu.split_whitespace().map(Into::into));
        if self.bus == Bus::PciCard {
            let drive = format!("if=none,id=card,format=raw,file={}", image.path().display());
            let words = ["-drive", &drive, "-device", "sdhci-pci", "-device", "sd-card,drive=card"];
            devices.qemu_arg.extend(words.map(Into::into));
        } else {
            (devices.disk, devices.no_mount) = (Some(image.path().into()), true);
        }
        env.extend(
            [
                format!("DISK=/dev/{}", if self.bus == Bus::Virtio { "vda" } else { "mmcblk0" }),
                format!("SIZE={}", self.size),
                format!("AREA={}", self.area),
                format!("SECTOR={}", self.sector),
                format!("READ_ONLY={}", u8::from(self.read_only)),
            ]
            .map(Into::into),
        );
        Ok((options, image))
    }

    pub fn run(&self, target: &Target, cases: &[String]) -> Result<Vec<Verdict>> {
        let (options, image) = self.attach(target)?;
        let verdicts = abi::run_cases(options, super::program(target)?, cases)?;
        if verdicts.iter().all(Result::is_ok) {
            image
                .check((!self.read_only && cases.iter().any(|case| case == WRITING_CASE)).into())?;
        }
        Ok(verdicts)
    }
}

pub const RESTART: &[Case] = cases![no_request_is_lost_when_the_container_faults];

/// The brittle container has an image only for a domain of its own.
pub fn can_break(target: &Target) -> Result<bool> {
    let layout = Layout::resolve(&target.options()?.system)?;
    Ok(!target.is_linux() && layout.domains.iter().any(|domain| domain.name == "drivers"))
}

fn no_request_is_lost_when_the_container_faults(target: &Target) -> Result<()> {
    let setup = if target.board == Board::Pi4 { CARD } else { VIRTIO };
    let (mut options, image) = setup.attach(&target.with_overlay("brittle")?)?;
    super::run_program(target, &mut options, "rewrite_through_faults")?;
    let outcome = run::capture(&options, b"")?;
    outcome.gives(0, "")?;
    let faults = String::from_utf8_lossy(&outcome.stderr).matches("drivers faulted").count();
    ensure!(faults == 3, "the container faulted {faults} times");
    image.check(1)
}
