//! Reads what `python3 -m test -v` prints.

use std::collections::BTreeMap;

/// Of two results for one name, the later in this order stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed,
    Skipped,
    Failed,
    /// It began, and the output ends without its result.
    Unfinished,
}

#[derive(Debug, PartialEq)]
pub struct Case {
    pub status: Status,
    /// What it printed, and its traceback.
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Transcript {
    /// By full name, such as `test.test_os.FileTests.test_read`.
    pub cases: BTreeMap<String, Case>,
    /// The tracebacks of `setUpClass` and its like, which keep cases from starting.
    pub fixtures: String,
}

const RULE: &str = "======================================================================\n";

impl Transcript {
    /// `output` may be that of several runs, one after another.
    pub fn parse(output: &str) -> Self {
        let mut transcript = Self::default();
        let mut parts: Vec<(&str, String)> = Vec::new();
        let mut after_rule = false;
        for line in output.split_inclusive('\n') {
            if after_rule || heading(line).is_some() {
                parts.push((line, String::new()));
            }
            after_rule = line == RULE;
            if let Some((_, text)) = parts.last_mut().filter(|_| !after_rule) {
                text.push_str(line);
            }
        }
        parts.into_iter().for_each(|(first, text)| transcript.add(first, text));
        transcript
    }

    fn add(&mut self, first: &str, text: String) {
        let traceback = first.strip_prefix("ERROR: ").or(first.strip_prefix("FAIL: "));
        let Some((method, name)) = heading(traceback.unwrap_or(first)) else { return };
        let text = text.split("\nRan ").next().unwrap_or_default().trim_end_matches(['-', '\n']);
        if !name.ends_with(&format!(".{method}")) {
            self.fixtures += &format!("{text}\n");
            return;
        }
        let status = if traceback.is_some() { Status::Failed } else { status(text) };
        let case = self.cases.entry(name.into()).or_insert(Case { status, text: String::new() });
        case.status = case.status.max(status);
        case.text += &format!("{text}\n");
    }

    pub fn passed(&self) -> impl Iterator<Item = &String> {
        self.cases.iter().filter(|(_, case)| case.status == Status::Passed).map(|(name, _)| name)
    }
}

/// The two names of a line that starts `METHOD (FULL.NAME)`.
fn heading(line: &str) -> Option<(&str, &str)> {
    let (method, rest) = line.split_once(" (")?;
    let (name, _) = rest.split_once(')')?;
    let plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    (!method.is_empty() && plain(method) && plain(name) && name.contains('.'))
        .then_some((method, name))
}

/// The case's own output may come before its result, and each failed subtest has a line.
fn status(text: &str) -> Status {
    let of_line = |line: &str| match line.rsplit(" ... ").next().unwrap_or(line) {
        "FAIL" | "ERROR" | "unexpected success" => Some(Status::Failed),
        end if end.starts_with("skipped ") => Some(Status::Skipped),
        end if end.ends_with("ok") || end == "expected failure" => Some(Status::Passed),
        _ => None,
    };
    text.lines().filter_map(of_line).max().unwrap_or(Status::Unfinished)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_case_gets_its_own_result() {
        let output = format!(
            "a (t.C.a) ... ok\n\
             b (t.C.b)\nA docstring ... noise\nok\n\
             c (t.C.c) ... skipped 'not ok'\n\
             d (t.C.d) ... \n  d (t.C.d) (n=1) ... FAIL\n\
             setUpClass (t.D) ... ERROR\n\
             e (t.E.e) ... ok\n\n\
             {RULE}FAIL: d (t.C.d) (n=1)\nAssertionError: 1 != 2\n\n----\nRan 5 tests\n\
             f (t.F.f) ... "
        );
        let transcript = Transcript::parse(&output);
        let statuses: Vec<_> = transcript.cases.values().map(|case| case.status).collect();
        use Status::*;
        assert_eq!(statuses, [Passed, Passed, Skipped, Failed, Passed, Unfinished]);
        assert!(transcript.cases["t.C.d"].text.ends_with("1 != 2\n"));
        assert!(transcript.fixtures.contains("setUpClass"));
    }
}
