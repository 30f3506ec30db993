//! The kinds of controller that a disk can hang on.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Controller {
    #[default]
    Virtio,
    Nvme,
    Ahci,
    Ufs,
    /// An SD card, whose size must be a power of two
    Sdhci,
    /// Bulk-only storage, on xHCI
    Usb,
    /// USB Attached SCSI, on xHCI
    Uas,
}

impl Controller {
    /// The vendor and product of QEMU's.
    pub fn pci_id(self) -> (u16, u16) {
        match self {
            Self::Virtio => (0x1af4, 0x1042),
            Self::Nvme => (0x1b36, 0x0010),
            Self::Ahci => (0x8086, 0x2922),
            Self::Ufs => (0x1b36, 0x0013),
            Self::Sdhci => (0x1b36, 0x0007),
            Self::Usb | Self::Uas => (0x1b36, 0x000d),
        }
    }

    /// Its class on PCI, with the subclass and the programming interface.
    pub fn class(self) -> u32 {
        match self {
            Self::Virtio => 0x01_0000,
            Self::Nvme => 0x01_0802,
            Self::Ahci => 0x01_0601,
            Self::Ufs => 0x01_0901,
            Self::Sdhci => 0x08_0501,
            Self::Usb | Self::Uas => 0x0c_0330,
        }
    }

    /// Whether the Linux of `--kernel linux` has its driver.
    pub fn has_oracle(self) -> bool {
        matches!(self, Self::Virtio | Self::Nvme | Self::Ahci)
    }

    /// How a system file names it.
    pub fn pattern(self) -> String {
        let (vendor, product) = self.pci_id();
        format!("pci:{vendor:04x}:{product:04x}")
    }

    /// The name in `/dev` of the first disk of its kind.
    pub fn node(self) -> &'static str {
        match self {
            Self::Virtio => "vda",
            Self::Nvme => "nvme0n1",
            Self::Sdhci => "mmcblk0",
            Self::Ahci | Self::Ufs | Self::Usb | Self::Uas => "sda",
        }
    }

    /// The values of `-device` that attach QEMU's drive `id`. The first is the PCI function, and the
    /// last is the disk, which is called `ID-device`.
    pub fn devices(self, id: &str) -> Vec<String> {
        let (host, disk) = (format!("id={id}-host"), format!("id={id}-device,drive={id}"));
        let xhci = format!("qemu-xhci,{host}");
        match self {
            // Virtio 1.0 only, with no option ROM.
            Self::Virtio => {
                vec![format!("virtio-blk-pci,{disk},serial={id},disable-legacy=on,romfile=")]
            }
            Self::Nvme => vec![format!("nvme,{disk},serial={id}")],
            Self::Ahci => {
                vec![format!("ich9-ahci,{host}"), format!("ide-hd,{disk},bus={id}-host.0")]
            }
            Self::Ufs => vec![format!("ufs,{host}"), format!("ufs-lu,{disk},bus={id}-host")],
            Self::Sdhci => vec![format!("sdhci-pci,{host}"), format!("sd-card,{disk}")],
            Self::Usb => vec![xhci, format!("usb-storage,{disk},bus={id}-host.0")],
            Self::Uas => vec![
                xhci,
                format!("usb-uas,id={id}-bridge,bus={id}-host.0"),
                format!("scsi-hd,{disk},bus={id}-bridge.0,scsi-id=0,lun=0"),
            ],
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
