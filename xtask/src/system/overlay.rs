//! Puts the services of a file in `tests/systems` on top of whichever system the user has chosen.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::options::SystemOptions;
use crate::{cache, host};

/// `options`, with a copy of the file `name` that extends their system in place of its usual one.
pub fn overlay(name: &str, options: &SystemOptions) -> Result<SystemOptions> {
    let base = super::locate(options.system.as_deref().unwrap_or(super::DEFAULT), Path::new(""))?;
    let path = host::workspace().join("tests/systems").join(name).with_extension("toml");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
    let usual = text.lines().find(|line| line.starts_with("extends"));
    let usual = usual.with_context(|| format!("{path:?} extends nothing"))?;
    let base = serde_json::to_string(&std::path::absolute(base)?)?;
    let text = text.replacen(usual, &format!("extends = {base}"), 1);
    let file = format!("{name}-{}.toml", cache::key([&text]));
    let copy = cache::entry("systems", &file, |copy| Ok(fs::write(copy, &text)?))?;
    Ok(SystemOptions { system: Some(copy.display().to_string()), ..options.clone() })
}
