//! The boards, and the names that other tools have for their architectures.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Board {
    /// Raspberry Pi 4b
    Pi4,
    /// QEMU's Arm virt machine
    #[default]
    Virt,
    /// x86_64 with PKS
    Pc,
}

impl Board {
    pub const ALL: [Self; 3] = [Self::Virt, Self::Pc, Self::Pi4];

    pub fn arch(self) -> Arch {
        match self {
            Self::Pi4 | Self::Virt => Arch::Aarch64,
            Self::Pc => Arch::X86_64,
        }
    }
}

impl fmt::Display for Board {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Pi4 => "pi4",
            Self::Virt => "virt",
            Self::Pc => "pc",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    Aarch64,
    X86_64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::Aarch64, Self::X86_64];

    pub fn host() -> anyhow::Result<Self> {
        let name = std::env::consts::ARCH;
        let known = Self::ALL.into_iter().find(|arch| arch.to_string() == name);
        known.ok_or_else(|| anyhow::anyhow!("xtask cannot provide tools for a {name} host"))
    }

    pub fn rust_target(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64-unknown-none-softfloat",
            Self::X86_64 => "x86_64-unknown-none",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::Aarch64 => "arm64",
            Self::X86_64 => "amd64",
        }
    }

    /// The GNU triple, which also names Debian's library folders.
    pub fn triple(self) -> String {
        format!("{self}-linux-gnu")
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Aarch64 => "aarch64",
            Self::X86_64 => "x86_64",
        })
    }
}
