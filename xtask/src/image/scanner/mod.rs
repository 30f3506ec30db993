//! The scanner. An IC1 service runs in kernel mode, so its image may hold only instructions that are
//! known to keep it in its domain. `docs/security.md` lists them.

mod aarch64;
mod code;
#[cfg(test)]
mod tests;
mod x86_64;

use std::fs;
use std::io::BufReader;

use anyhow::{Result, bail, ensure};
use object::{Architecture, Object, ObjectSection, elf};
use serde::{Deserialize, Serialize};

use self::code::Code;
use super::elf::{Elf, Function, Segment};
use crate::cache;

/// The package whose functions are passed over if their path has the word [`code::EXEMPT`], so that
/// tests can show what stops an instruction at run time.
const TEST_SERVICES: &str = "tessera-test-services";
/// The most findings that a refusal lists.
const LISTED: usize = 8;
const CACHE_SIZE: u64 = 8 << 20;

/// An instruction that has no place at IC1.
#[derive(Debug)]
struct Finding {
    address: u64,
    what: String,
}

/// How an image's code differs at IC1 from what was linked. Addresses are those of its file.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Amendment {
    /// Bytes to write over the code, in this order.
    patches: Vec<(u64, Vec<u8>)>,
    /// The instructions that have been moved, which go past the image's end.
    annex: Vec<u8>,
    annex_address: u64,
    detours: Vec<Detour>,
}

/// A part of the annex, and where its instructions came from.
#[derive(Debug, Deserialize, Serialize)]
struct Detour {
    address: u64,
    size: u64,
    origin: u64,
}

/// Refuses an image of `package` that may not run at IC1, or says what it needs first.
pub fn admit(image: &Elf, package: &str) -> Result<Amendment> {
    let exempting = package == TEST_SERVICES;
    // A verdict holds for one image and one build of the scanner.
    let scanner = cache::version(&fs::metadata("/proc/self/exe")?) + package;
    let mut parts = vec![scanner.as_bytes()];
    for header in image.headers(elf::PT_LOAD) {
        parts.extend([object::bytes_of(header), image.data(header)?]);
    }
    let names = [".symtab", ".strtab"].into_iter().filter_map(|it| image.0.section_by_name(it));
    parts.extend(names.filter_map(|section| section.data().ok()));
    let verdict = cache::bounded_entry("scans", &cache::key(parts), CACHE_SIZE, |path| {
        Ok(fs::write(path, serde_json::to_vec(&scan(image, exempting)?)?)?)
    })?;
    Ok(serde_json::from_reader(BufReader::new(verdict))?)
}

fn scan(image: &Elf, exempting: bool) -> Result<Amendment> {
    let code = Code::of(image, exempting)?;
    match image.0.architecture() {
        Architecture::Aarch64 => {
            refuse(&code, aarch64::check(&code)).map(|()| Amendment::default())
        }
        Architecture::X86_64 => x86_64::clear(code),
        other => bail!("it is for {other:?}"),
    }
}

/// Fails if there are `findings` in code that is not exempt, and names their symbols.
fn refuse(code: &Code, mut findings: Vec<Finding>) -> Result<()> {
    findings.retain(|finding| !code.is_exempt(finding.address));
    let line = |it: &Finding| format!("\n  {}: {}", code.place(it.address), it.what);
    let mut list: String = findings.iter().take(LISTED).map(line).collect();
    if findings.len() > LISTED {
        list += &format!("\n  and {} more", findings.len() - LISTED);
    }
    ensure!(findings.is_empty(), "it may not run at IC1; remove these, or place it at ic2:{list}");
    Ok(())
}

impl Amendment {
    /// Changes an image's `segments` and `functions`, whose address 0 is at `base`.
    pub fn apply(&self, base: u64, segments: &mut Vec<Segment>, functions: &mut Vec<Function>) {
        for (address, bytes) in &self.patches {
            let code = segments.iter_mut().find(|it| it.executable).expect("it was scanned");
            code.data[(base + address - code.address) as usize..][..bytes.len()]
                .copy_from_slice(bytes);
        }
        if !self.annex.is_empty() {
            segments.push(Segment {
                address: base + self.annex_address,
                size: self.annex.len() as u64,
                data: self.annex.clone(),
                writable: false,
                executable: true,
            });
        }
        // A fault or a backtrace in a detour names the function that it belongs to.
        for &Detour { address, size, origin } in &self.detours {
            let owner = functions.iter().rfind(|function| function.address <= base + origin);
            let name = owner.map_or("?", |function| &function.name).to_owned();
            functions.push(Function { address: base + address, size, name });
        }
    }
}
