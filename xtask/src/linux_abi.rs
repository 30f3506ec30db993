//! Reads the shim's dispatch tables, and writes `docs/linux-abi.md` from them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};

use crate::board::Arch;
use crate::host;

const PAGE: &str = "docs/linux-abi.md";
const INTRODUCTION: &str = "\
# Linux calls

`cargo xtask linux-abi` generates this page from the shim's dispatch tables. A partial call lacks what its row says, and an absent
one gives `ENOSYS`. [caveats.md](caveats.md) has the differences that belong to no one call.
";

#[derive(Clone, Debug, PartialEq)]
pub enum Support {
    Full,
    /// What it lacks.
    Partial(String),
    Absent,
}

/// Every call that Linux has a number for on `arch`.
pub fn calls(arch: Arch) -> Result<BTreeMap<String, Support>> {
    let own = match arch {
        Arch::Aarch64 => "arch/aarch64/mod.rs",
        Arch::X86_64 => "arch/x86_64/table.rs",
    };
    let mut calls = BTreeMap::new();
    for file in ["names.rs", "table.rs", own] {
        let path = host::workspace().join("abi-shim/linux/src").join(file);
        let source = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
        read_rows(&source, &mut calls);
    }
    Ok(calls)
}

/// Reads the entries of `calls!` and `names!`, which are all that start with `__NR_`.
fn read_rows(source: &str, calls: &mut BTreeMap<String, Support>) {
    for row in source.split("__NR_").skip(1) {
        let end = row.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(row.len());
        let (name, rest) = row.split_at(end);
        let support = calls.entry(name.to_owned()).or_insert(Support::Absent);
        if rest.trim_start().starts_with("=>") {
            *support = match rest.split('"').collect::<Vec<_>>()[..] {
                [before, lacks, ..] if before.trim_end().ends_with("lacks") => {
                    let words = lacks.split_whitespace().filter(|&word| word != "\\");
                    Support::Partial(words.collect::<Vec<_>>().join(" "))
                }
                _ => Support::Full,
            };
        }
    }
}

fn page() -> Result<String> {
    let (arm, x86) = (calls(Arch::Aarch64)?, calls(Arch::X86_64)?);
    let mut page = INTRODUCTION.to_owned();
    page += "\n| Architecture | Implemented | Full | Partial | Absent |\n|---|--:|--:|--:|--:|\n";
    for (arch, calls) in [(Arch::Aarch64, &arm), (Arch::X86_64, &x86)] {
        let count = |wanted| calls.values().filter(|&support| *support == wanted).count();
        let (full, absent) = (count(Support::Full), count(Support::Absent));
        let served = calls.len() - absent;
        writeln!(page, "| {arch} | {served} | {full} | {} | {absent} |", served - full)?;
    }
    let own = x86.iter().filter(|(name, _)| !arm.contains_key(*name)).collect();
    for (title, calls) in [("Both architectures", Vec::from_iter(&arm)), ("x86_64 alone", own)] {
        write!(page, "\n## {title}\n\n| Call | Support | What is missing |\n|---|---|---|\n")?;
        for (name, support) in calls {
            match support {
                Support::Full => writeln!(page, "| `{name}` | full | |"),
                Support::Partial(lacks) => writeln!(page, "| `{name}` | partial | {lacks} |"),
                Support::Absent => writeln!(page, "| `{name}` | absent | |"),
            }?;
        }
    }
    Ok(page)
}

pub fn write_page() -> Result<()> {
    Ok(fs::write(host::workspace().join(PAGE), page()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_outranks_a_name_and_keeps_what_it_lacks() {
        let mut calls = BTreeMap::new();
        let rows = "__NR_a => x::a;\n__NR_b => x::b,\n lacks \"one; \\\n two\";\n__NR_a, __NR_c,";
        read_rows(rows, &mut calls);
        let expected = [Support::Full, Support::Partial("one; two".into()), Support::Absent];
        assert_eq!(calls.into_values().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_page_is_up_to_date() {
        let written = fs::read_to_string(host::workspace().join(PAGE)).unwrap_or_default();
        assert!(written == page().unwrap(), "{PAGE} is stale: run `cargo xtask linux-abi`");
    }

    #[test]
    fn both_architectures_agree_on_the_calls_that_they_share() {
        let x86 = calls(Arch::X86_64).unwrap();
        for (name, support) in calls(Arch::Aarch64).unwrap() {
            assert_eq!(x86.get(&name), Some(&support), "{name}");
        }
    }
}
