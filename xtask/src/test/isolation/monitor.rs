//! Looks into the running machine through QEMU's monitor: a witness that needs no way into the
//! kernel, and that the kernel cannot fool.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tessera_abi::layout::{INFO_OFFSET, slot_base};

use super::guest::PATIENCE;
pub use crate::run::Monitor;

impl Monitor {
    /// The hexadecimal number that ends a command's output, if one does.
    fn number(&mut self, line: String) -> Result<Option<u64>> {
        let output = self.execute("human-monitor-command", json!({"command-line": line}))?;
        let last = output.as_str().and_then(|text| text.split_whitespace().last());
        Ok(last.and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()))
    }

    /// Where the MMU takes an address of the kernel half, if anywhere.
    pub fn translate(&mut self, address: u64) -> Result<Option<u64>> {
        let started = Instant::now();
        loop {
            // QEMU translates with core 0's privilege, so catch that core in kernel mode.
            self.execute("stop", json!({}))?;
            let always_mapped =
                self.number(format!("gva2gpa {:#x}", slot_base(0) + INFO_OFFSET))?;
            let physical = self.number(format!("gva2gpa {address:#x}"))?;
            self.execute("cont", json!({}))?;
            if always_mapped.is_some() {
                return Ok(physical);
            }
            ensure!(started.elapsed() < PATIENCE, "core 0 never sees the kernel half");
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn physical_address(&mut self, address: u64) -> Result<u64> {
        self.translate(address)?.with_context(|| format!("{address:#x} is not mapped"))
    }

    pub fn physical_word(&mut self, physical: u64) -> Result<u64> {
        let word = self.number(format!("xp /1gx {physical:#x}"))?;
        word.with_context(|| format!("there is no memory at {physical:#x}"))
    }

    /// The word at an address of the kernel half.
    pub fn word(&mut self, address: u64) -> Result<u64> {
        let physical = self.physical_address(address)?;
        self.physical_word(physical)
    }

    pub fn physical_bytes(&mut self, physical: u64, len: usize) -> Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new()?;
        self.execute("pmemsave", json!({"val": physical, "size": len, "filename": file.path()}))?;
        Ok(std::fs::read(file.path())?)
    }
}
