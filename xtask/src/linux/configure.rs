//! Linux's configuration: nothing but our base, the CPU and what the system file asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail, ensure};

use super::kconfig::{self, Kconfig};
use crate::board::Arch;
use crate::system::At;

/// With the first of each pair, only the second makes devices appear. Nothing depends on it, so it
/// comes along unless it is turned off.
const EXPORTS: [(&str, &str); 4] = [
    ("SCSI", "BLK_DEV_SD"),
    ("MMC", "MMC_BLOCK"),
    ("HID", "HID_GENERIC"),
    ("INPUT", "INPUT_EVDEV"),
];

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
        let value = match value {
            "m" | "M" | "Y" => "y",
            "N" => "n",
            other => other,
        };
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

fn cpu(arch: Arch) -> &'static str {
    match arch {
        Arch::Aarch64 => "TESSERA_ARM64",
        Arch::X86_64 => "TESSERA_X86_64",
    }
}

/// What is added to the base configuration.
pub fn text(arch: Arch, settings: &[At<Setting>]) -> String {
    let lines = latest(settings).into_values().map(|it| format!("CONFIG_{}\n", it.value));
    format!("CONFIG_{}=y\n{}", cpu(arch), lines.collect::<String>())
}

/// Runs `conf` until it gives every one of `settings`, turning on what they depend on. `conf` turns
/// a part of a configuration into the whole. Returns the symbols that were added.
pub fn solve(
    kconfig: &Kconfig,
    arch: Arch,
    base: &str,
    settings: &[At<Setting>],
    mut conf: impl FnMut(&str) -> Result<String>,
) -> Result<BTreeSet<String>> {
    let wanted: Vec<_> =
        latest(settings).into_values().map(|it| known(kconfig, it)).collect::<Result<_>>()?;
    let given = format!("{base}\n{}", text(arch, &wanted));
    let (asked, mut added) = (kconfig::values(&given), BTreeSet::new());
    loop {
        let more: String = added.iter().map(|symbol| format!("CONFIG_{symbol}=y\n")).collect();
        let values = kconfig::values(&conf(&format!("{given}{more}"))?);
        let value = |symbol: &str| values.get(symbol).map_or("n", String::as_str);
        let (before, mut failure) = (added.len(), None);
        for At { value: setting, origin } in &wanted {
            let (symbol, found) = (&setting.symbol, value(&setting.symbol));
            if found.eq_ignore_ascii_case(&setting.value) {
                continue;
            }
            let why = if setting.value == "n" && found == "y" {
                match &kconfig.selectors(symbol, Some(&values))[..] {
                    [] => format!("{symbol} cannot be turned off"),
                    all => format!(
                        "{symbol} cannot be turned off: it is selected by {}",
                        all.join(", ")
                    ),
                }
            } else {
                match kconfig.needs(symbol, &values, &asked) {
                    Ok(needed) => {
                        added.extend(needed);
                        format!("Kconfig does not take {setting}, and makes it {found}")
                    }
                    Err(why) => why,
                }
            };
            failure.get_or_insert(format!("{origin}: {why}"));
        }
        for (bus, export) in EXPORTS {
            if value(bus) == "y" && value(export) == "n" && !asked.contains_key(export) {
                let needed = kconfig.needs(export, &values, &asked).into_iter();
                added.extend(needed.flat_map(|it| it.into_iter().chain([export.to_owned()])));
            }
        }
        if added.len() == before {
            return failure.map_or(Ok(added), |why| Err(anyhow!(why)));
        }
    }
}

/// The setting as Kconfig would write it, if it is the user's to make.
fn known(kconfig: &Kconfig, setting: &At<Setting>) -> Result<At<Setting>> {
    let At { value: Setting { symbol, value }, origin } = setting;
    if !kconfig.has(symbol) {
        let nearest: Vec<_> =
            kconfig.nearest(symbol).iter().take(5).map(|it| format!("`{it}`")).collect();
        let hint = match nearest.is_empty() {
            true => "the Makefile beside a driver's source names its symbol".to_owned(),
            false => format!("did you mean {}?", nearest.join(" or ")),
        };
        bail!("{origin}: Linux has no symbol `{symbol}`; {hint}");
    }
    ensure!(
        !Arch::ALL.map(cpu).contains(&&**symbol),
        "{origin}: {symbol} follows from the board; leave it out"
    );
    ensure!(
        symbol != "MODULES" || value == "n",
        "{origin}: a container has no loadable modules; every driver is built in"
    );
    let mut setting = setting.clone();
    if kconfig.is_text(symbol) && !value.starts_with('"') {
        setting.value.value = format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""));
    }
    Ok(setting)
}
