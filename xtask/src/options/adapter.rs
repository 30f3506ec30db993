//! The kinds of network adapter that a machine can have.

use std::fmt;

use crate::board::Board;
use crate::system::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Adapter {
    /// Virtio 1.0
    Virtio,
    /// Intel's 82574L
    E1000e,
    /// Intel's 82576
    Igb,
    /// CDC Ethernet, on an xHCI controller or on the Pi's own
    Usb,
}

impl Adapter {
    pub fn usual(board: Board) -> Self {
        if board == Board::Pi4 { Self::Usb } else { Self::Virtio }
    }

    /// What a service has to name among its `devices` in order to drive it.
    pub fn pattern(self, board: Board) -> &'static str {
        match (self, board) {
            (Self::Virtio, _) => "pci:1af4:1041",
            (Self::E1000e, _) => "pci:8086:10d3",
            (Self::Igb, _) => "pci:8086:10c9",
            (Self::Usb, Board::Pi4) => "dt:brcm,bcm2835-usb",
            (Self::Usb, _) => "pci:1b36:000d",
        }
    }

    pub fn is_driven(self, layout: &Layout, board: Board) -> bool {
        let class = if self == Self::Usb { 0x0c_0330 } else { 0x02_0000 };
        layout.served.contains("links") && layout.gives_out(self.pattern(board), class)
    }

    /// QEMU's name for it, with no option ROM.
    pub fn model(self) -> &'static str {
        match self {
            Self::Virtio => "virtio-net-pci,disable-legacy=on,romfile=",
            Self::E1000e => "e1000e,romfile=",
            Self::Igb => "igb,romfile=",
            Self::Usb => "usb-net",
        }
    }

    /// A standard system that drives it.
    pub fn system(self) -> &'static str {
        match self {
            Self::Virtio => "phone",
            Self::E1000e | Self::Igb => "phone-ethernet",
            Self::Usb => "phone-usb",
        }
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
