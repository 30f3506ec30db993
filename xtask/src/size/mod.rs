//! `cargo xtask size`: each part's lines of code, each image's bytes, and how much of both is trusted.

mod count;
mod trusted;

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
/// The standard systems whose trusted code differs from the default one's.
const OTHER_SYSTEMS: [&str; 1] = ["strict"];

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

    let lines = |part: &Path, arch| count::under(&top.join(part), arch).map(|count| count.lines);
    let counts = |part: &Path| Arch::ALL.into_iter().map(|arch| lines(part, arch)).collect();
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
    trusted::print(options, &layout, &programs)?;
    for &name in OTHER_SYSTEMS.iter().filter(|_| options.system.is_none()) {
        let options =
            SystemOptions { board: options.board, system: Some(name.into()), ..Default::default() };
        let layout = Layout::resolve(&options)?;
        trusted::print(&options, &layout, &Programs::build(options.board.arch(), &layout)?)?;
    }

    let over = kernel.iter().any(|&count| count > BUDGET);
    if over {
        host::note("the kernel is over its budget");
    }
    Ok(over.into())
}
