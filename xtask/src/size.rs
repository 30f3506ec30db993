//! `cargo xtask size`: the lines of code in the trusted base and the services, and their images' bytes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::board::Arch;
use crate::host;
use crate::image::Programs;
use crate::options::SystemOptions;
use crate::system::Layout;

/// For `kernel/` with one architecture.
const BUDGET: usize = 15_000;

/// Returns the exit status: 1 if the kernel is over its budget.
pub fn command(options: &SystemOptions) -> Result<u8> {
    let (top, layout) = (host::workspace(), Layout::resolve(options)?);
    let mut parts = BTreeSet::new();
    for group in ["abi-shim", "driver-container", "ipc", "services"] {
        for entry in
            fs::read_dir(top.join(group)).with_context(|| format!("cannot read {group}"))?
        {
            parts.insert(Path::new(group).join(entry?.file_name()));
        }
    }

    let counts =
        |part: &Path| Arch::ALL.into_iter().map(|arch| lines(&top.join(part), arch)).collect();
    let row = |name: &Path, counts: &[usize]| {
        println!("{:<24}{:>9}{:>9}", name.display(), counts[0], counts[1])
    };
    println!("{:<24}{:>9}{:>9}", "Lines of code", Arch::ALL[0], Arch::ALL[1]);
    let kernel: Result<Vec<usize>> = counts("kernel".as_ref());
    let kernel = kernel?;
    row("kernel".as_ref(), &kernel);
    row("  its budget".as_ref(), &[BUDGET; 2]);
    for part in parts.iter().filter(|part| top.join(part).is_dir()) {
        row(part, &counts(part)?);
    }

    let programs = Programs::build(options.board.arch(), &layout)?;
    let title = format!("Bytes, {} on {}", layout.name, options.board);
    println!("\n{title:<24}{:>9}{:>11}{:>10}", "code", "constants", "data");
    for domain in &layout.domains {
        let [code, constants, data] = programs.sizes(&domain.image)?;
        println!("{:<24}{code:>9}{constants:>11}{data:>10}", domain.name);
        if let Some(linux) = programs.kernels.get(&domain.name) {
            let [code, constants, data] = Programs::sizes_of(&linux.elf)?;
            println!("{:<24}{code:>9}{constants:>11}{data:>10}", "  its Linux");
        }
    }
    let over = kernel.iter().any(|&count| count > BUDGET);
    if over {
        host::note("the kernel is over its budget");
    }
    Ok(over.into())
}

/// Counts under `path`, leaving out tests and whatever is named after another architecture.
fn lines(path: &Path, arch: Arch) -> Result<usize> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    if stem == "tests" || Arch::ALL.iter().any(|&other| other != arch && stem == other.to_string())
    {
        return Ok(0);
    }
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| lines(&entry?.path(), arch)).sum();
    }
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("rs" | "c" | "h" | "s" | "S" | "ld") => Ok(code_lines(&fs::read_to_string(path)?)),
        _ => Ok(0),
    }
}

/// The lines that are not blank, a comment or in a test module. It relies on rustfmt's layout.
fn code_lines(text: &str) -> usize {
    let (mut lines, mut count) = (text.lines().peekable(), 0);
    while let Some(line) = lines.next() {
        let code = line.trim();
        let opens_module = |next: &&str| next.starts_with("mod ") && next.ends_with('{');
        if line == "#[cfg(test)]" && lines.peek().is_some_and(opens_module) {
            lines.find(|&line| line == "}");
        } else if code.starts_with("/*") && !code.contains("*/") {
            lines.find(|line| line.contains("*/"));
        } else if !(code.is_empty()
            || code.starts_with("//")
            || code.starts_with("/*") && code.ends_with("*/"))
        {
            count += 1;
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_for_the_architecture_counts() {
        let top = tempfile::tempdir().unwrap();
        let shared = "//! Doc.\n\nfn a() {} // b\n/* c\n d */\n#[cfg(test)]\nmod t {\n    fn e() {\n    }\n}\nfn f() {}\n";
        fs::create_dir(top.path().join("x86_64")).unwrap();
        for (name, text) in [
            ("lib.rs", shared),
            ("x86_64/boot.S", "nop\nnop\n"),
            ("aarch64.ld", "a\n"),
            ("tests.rs", "b\n"),
        ] {
            fs::write(top.path().join(name), text).unwrap();
        }
        assert_eq!(lines(top.path(), Arch::Aarch64).unwrap(), 3);
        assert_eq!(lines(top.path(), Arch::X86_64).unwrap(), 4);
    }
}
