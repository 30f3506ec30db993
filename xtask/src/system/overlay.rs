//! Puts the services of a test on top of whichever system the user has chosen.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::options::SystemOptions;
use crate::{cache, host};

/// The file whose one `linux` table has the drivers of every container in the tests.
const DRIVERS: &str = "linux-drivers";

fn folder() -> PathBuf {
    host::workspace().join("tests/systems")
}

fn read(name: &str) -> Result<String> {
    let path = folder().join(name).with_extension("toml");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))
}

/// `options`, with the tables of the file `name` in `tests/systems` added to their system.
pub fn overlay(name: &str, options: &SystemOptions) -> Result<SystemOptions> {
    let text = read(name)?;
    let is_heading = |line: &&str| line.starts_with("format") || line.starts_with("extends");
    let rest: Vec<_> = text.lines().filter(|line| !is_heading(line)).collect();
    extend(name, &rest.join("\n"), options)
}

/// `options`, with `tables` added to their system, which is then called `name`.
///
/// A `linux` table that has no `config` gets the tests' shared drivers. `sources` are relative to
/// `tests/systems`, and on one line.
pub fn extend(name: &str, tables: &str, options: &SystemOptions) -> Result<SystemOptions> {
    let base = super::locate(options.system.as_deref().unwrap_or(super::DEFAULT), Path::new(""))?;
    let base = serde_json::to_string(&std::path::absolute(base)?)?;
    let mut text = format!("format = 1\nextends = {base}\n");
    for line in with_drivers(tables, &read(DRIVERS)?).lines() {
        text += &match line.strip_prefix("sources = ") {
            Some(list) => {
                let names: Vec<String> = serde_json::from_str(list)?;
                let paths: Vec<_> = names.iter().map(|name| folder().join(name)).collect();
                format!("sources = {}\n", serde_json::to_string(&paths)?)
            }
            None => format!("{line}\n"),
        };
    }
    let file = format!("{name}-{}.toml", cache::key([&text]));
    let copy = cache::entry("systems", &file, |copy| Ok(fs::write(copy, &text)?))?;
    Ok(SystemOptions { system: Some(copy.display().to_string()), ..options.clone() })
}

fn with_drivers(tables: &str, shared: &str) -> String {
    const END: &str = ".linux]";
    let drivers = shared.rsplit_once(END).map_or("", |(_, keys)| keys);
    let fill = |table: &str| match table.split_once(END) {
        Some((service, keys)) if service.matches('.').count() == 1 && !keys.contains("config") => {
            format!("{service}{END}{drivers}{keys}")
        }
        _ => table.to_owned(),
    };
    format!("\n{tables}").split("\n[").map(fill).collect::<Vec<_>>().join("\n[")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_container_without_drivers_gets_the_shared_ones() {
        let filled = |tables| with_drivers(tables, "[services.linux.linux]\nconfig = [1]\n");
        assert_eq!(
            filled("[services.a.linux]\nb = 2"),
            "\n[services.a.linux]\nconfig = [1]\n\nb = 2"
        );
        for kept in ["[services.linux]\nb = 2", "[services.a.linux]\nconfig = []"] {
            assert_eq!(filled(kept).trim(), kept);
        }
    }
}
