//! How a system's programs reach its services, which decides what runs at IC0.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Abi {
    #[default]
    Linux,
    Posix,
    /// There are only native domains.
    None,
}

impl Abi {
    /// The binary of the kernel's package.
    pub fn kernel(self) -> &'static str {
        match self {
            Self::Linux => "tessera",
            Self::Posix => "tessera-posix",
            Self::None => "tessera-bare",
        }
    }

    /// The name of what runs at IC0 beside the core.
    pub fn server(self) -> &'static str {
        match self {
            Self::Linux => "shim",
            Self::Posix => "carrier",
            Self::None => "none",
        }
    }
}
