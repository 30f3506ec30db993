//! Counting lines of code, and the `unsafe` in them.

use std::fs;
use std::iter::Sum;
use std::path::Path;

use anyhow::Result;

use crate::board::Arch;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub lines: usize,
    /// Uses of the keyword.
    pub unsafes: usize,
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let add =
            |a: Self, b: Self| Self { lines: a.lines + b.lines, unsafes: a.unsafes + b.unsafes };
        all.fold(Self::default(), add)
    }
}

/// Counts under `path`, leaving out tests and whatever is named after another architecture.
pub fn under(path: &Path, arch: Arch) -> Result<Count> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    if ["tests", "fuzz"].contains(&&*stem)
        || Arch::ALL.iter().any(|&other| other != arch && stem == other.to_string())
    {
        return Ok(Count::default());
    }
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| under(&entry?.path(), arch)).sum();
    }
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("rs" | "c" | "h" | "s" | "S" | "ld") => Ok(code_lines(&fs::read_to_string(path)?)),
        _ => Ok(Count::default()),
    }
}

/// The lines that are not blank, a comment or in a test module. It relies on rustfmt's layout.
fn code_lines(text: &str) -> Count {
    let (mut lines, mut count) = (text.lines().peekable(), Count::default());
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
            let before_comment = code.split("//").next().unwrap_or(code);
            let words = before_comment.split(|it: char| !it.is_alphanumeric() && it != '_');
            count.unsafes += words.filter(|&word| word == "unsafe").count();
            count.lines += 1;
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
        let shared = "//! Doc.\n\n#![forbid(unsafe_code)] unsafe fn a() {} // unsafe\n/* c\n d */\n#[cfg(test)]\nmod t {\n    fn e() {\n    }\n}\nfn f() {}\n";
        fs::create_dir(top.path().join("x86_64")).unwrap();
        for (name, text) in [
            ("lib.rs", shared),
            ("x86_64/boot.S", "nop\nnop\n"),
            ("aarch64.ld", "a\n"),
            ("tests.rs", "b\n"),
        ] {
            fs::write(top.path().join(name), text).unwrap();
        }
        assert_eq!(under(top.path(), Arch::Aarch64).unwrap(), Count { lines: 3, unsafes: 1 });
        assert_eq!(under(top.path(), Arch::X86_64).unwrap(), Count { lines: 4, unsafes: 1 });
    }
}
