//! Linux's configuration: nothing but our base, the CPU and what the system file asks for.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};

use super::workshop::Workshop;
use crate::board::Arch;
use crate::system::At;

/// An entry of `config`.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// Without `CONFIG_`.
    pub symbol: String,
    pub value: String,
}

impl FromStr for Setting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (symbol, value) = text.split_once('=').unwrap_or((text, "y"));
        let (symbol, value) = (symbol.trim(), value.trim());
        let symbol = symbol.strip_prefix("CONFIG_").unwrap_or(symbol);
        let plain = symbol.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if symbol.is_empty() || !plain || value.is_empty() || value.contains(char::is_control) {
            return Err(format!(
                "`{}` is not a Kconfig setting; write \"NAME\" or \"NAME=VALUE\"",
                text.escape_debug()
            ));
        }
        // There are no loadable modules.
        let value = if value == "m" { "y" } else { value };
        Ok(Self { symbol: symbol.to_owned(), value: value.to_owned() })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.symbol, self.value)
    }
}

/// The last setting of each symbol.
fn latest(settings: &[At<Setting>]) -> BTreeMap<&str, &At<Setting>> {
    settings.iter().map(|setting| (&*setting.value.symbol, setting)).collect()
}

/// What is added to the base configuration.
pub fn text(arch: Arch, settings: &[At<Setting>]) -> String {
    let cpu = match arch {
        Arch::Aarch64 => "ARM64",
        Arch::X86_64 => "X86_64",
    };
    let lines = latest(settings).into_values().map(|it| format!("CONFIG_{}\n", it.value));
    format!("CONFIG_TESSERA_{cpu}=y\n{}", lines.collect::<String>())
}

/// Writes the workshop's `.config`, and checks that it has every one of `settings`.
pub fn apply(workshop: &Workshop, settings: &[At<Setting>]) -> Result<()> {
    let base = workshop.source().join("arch/tessera/configs/base.config");
    let base = fs::read_to_string(base).context("cannot read the base configuration")?;
    let config = workshop.configure(&format!("{base}\n{}", text(workshop.arch, settings)))?;
    for At { value, origin } in latest(settings).into_values() {
        let start = format!("CONFIG_{}=", value.symbol);
        let found = config.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or("n");
        ensure!(found == value.value, "{origin}: Kconfig gave {start}{found}, not {}", value.value);
    }
    Ok(())
}
