//! The unit of work: some cases that run together, usually in one boot.

use std::fmt;

use anyhow::Result;

use super::matrix::Target;

/// A failure says why.
pub type Verdict = Result<(), String>;
/// Runs the named cases, and gives a verdict for each, in order. An error fails them all.
type Runner = dyn Fn(&[String]) -> Result<Vec<Verdict>> + Sync;
/// A case that needs nothing from the others.
pub type Case = (&'static str, fn(&Target) -> Result<()>);

pub struct Job {
    /// A test's name is `GROUP/CASE`.
    pub group: String,
    /// None for the host.
    pub target: Option<Target>,
    pub cases: Vec<String>,
    runner: Box<Runner>,
}

impl Job {
    pub fn new(
        group: impl Into<String>,
        target: Option<&Target>,
        cases: Vec<String>,
        runner: impl Fn(&[String]) -> Result<Vec<Verdict>> + Sync + 'static,
    ) -> Self {
        Self { group: group.into(), target: target.cloned(), cases, runner: Box::new(runner) }
    }

    /// Runs each of `table`'s functions in turn.
    pub fn from_table(group: &str, target: &Target, table: &'static [Case]) -> Self {
        let (names, own) = (table.iter().map(|case| case.0.to_owned()).collect(), target.clone());
        Self::new(group, Some(target), names, move |chosen| {
            let cases = table.iter().filter(|(name, _)| chosen.iter().any(|c| c == name));
            Ok(cases.map(|(_, case)| verdict(case(&own))).collect())
        })
    }

    /// Drops the cases whose names lack `filter`, and says whether any are left.
    pub fn keep_matching(&mut self, filter: &str) -> bool {
        self.cases.retain(|case| format!("{}/{case}", self.group).contains(filter));
        !self.cases.is_empty()
    }

    /// One verdict for each case, whatever happens.
    pub fn run(&self) -> Vec<Verdict> {
        let (mut verdicts, missing) = match (self.runner)(&self.cases) {
            Ok(verdicts) => (verdicts, "not run, after the failures above".to_owned()),
            Err(error) => (Vec::new(), format!("{error:#}")),
        };
        verdicts.resize(self.cases.len(), Err(missing));
        verdicts
    }

    /// The arguments of `cargo xtask test` that run `case` alone, or for "" the whole group.
    pub fn selector(&self, case: &str) -> String {
        let target = self.target.as_ref().map(|target| format!(" {target}"));
        format!("{}/{case}{}", self.group, target.unwrap_or_default())
    }

    pub fn listing(&self) -> impl Iterator<Item = String> {
        self.cases.iter().map(|case| self.selector(case) + "\n")
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.selector(""))
    }
}

pub fn verdict(result: Result<()>) -> Verdict {
    result.map_err(|error| format!("{error:#}"))
}

/// A table of [`Case`]s, each named after its function.
macro_rules! cases {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}
pub(super) use cases;

#[cfg(test)]
mod tests {
    use super::*;

    fn job(runner: fn(&[String]) -> Result<Vec<Verdict>>) -> Job {
        Job::new("group", None, vec!["first".into(), "second".into()], runner)
    }

    #[test]
    fn a_case_without_a_verdict_fails() {
        assert!(matches!(job(|_| Ok(vec![Ok(())])).run()[..], [Ok(()), Err(_)]));
        assert_eq!(job(|_| anyhow::bail!("no boot")).run(), vec![Err("no boot".into()); 2]);
    }

    #[test]
    fn a_filter_sees_the_whole_name() {
        let mut job = job(|_| Ok(Vec::new()));
        assert!(job.keep_matching("oup/sec"));
        assert_eq!(job.cases, ["second"]);
        assert!(!job.keep_matching("first"));
    }
}
