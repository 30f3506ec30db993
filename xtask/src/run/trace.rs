//! Reads the lines that the shim logs under `--trace`.

use std::collections::BTreeMap;
use std::fmt;

/// `SOURCE: PID NAME(ARGUMENTS) = RESULT [SERVICES]`
#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub name: &'a str,
    pub arguments: &'a str,
    pub result: &'a str,
    pub services: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (_, call) = line.trim_end().split_once("core: ")?.1.split_once(' ')?;
        let (name, rest) = call.split_once('(')?;
        let (arguments, rest) = rest.rsplit_once(") = ")?;
        let (result, services) = rest.strip_suffix(']')?.split_once(" [")?;
        Some(Self { name, arguments, result, services })
    }
}

/// How often each call gave `ENOSYS`. The host counts, so the list survives a hang or a panic.
#[derive(Default)]
pub struct Unsupported(BTreeMap<String, usize>);

impl Unsupported {
    pub fn note(&mut self, line: &str) {
        if let Some(call) = Line::parse(line).filter(|call| call.result == "ENOSYS") {
            *self.0.entry(call.name.to_owned()).or_default() += 1;
        }
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let calls: Vec<_> =
            self.0.iter().map(|(name, count)| format!("{name} ({count})")).collect();
        write!(
            f,
            "unsupported calls: {}",
            if calls.is_empty() { "none".into() } else { calls.join(", ") }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_result_of_enosys_is_counted() {
        let mut unsupported = Unsupported::default();
        unsupported.note("core: 2 chdir(\") = ENOSYS []\") = ENOENT [fs]\n");
        assert_eq!(unsupported.to_string(), "unsupported calls: none");
        for line in ["core: 2/3 bpf(0) = ENOSYS []", "core: 2 bpf(1) = ENOSYS []", "fs: ENOSYS"] {
            unsupported.note(line);
        }
        assert_eq!(unsupported.to_string(), "unsupported calls: bpf (2)");
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn a_line_is_passed_over_or_split_into_parts_that_make_it_up() {
        tessera_mutator::fuzz(500, |mutator| {
            let text = mutator.text(&["core: 2/3 openat(-100, \"a) = b\") = ENOENT [fs mem]\n"]);
            let Some(Line { name, arguments, result, services }) = Line::parse(&text) else {
                return false;
            };
            assert!(
                text.trim_end().ends_with(&format!("{name}({arguments}) = {result} [{services}]"))
            );
            true
        });
    }
}
