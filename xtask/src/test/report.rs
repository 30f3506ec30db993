//! Prints results as they come, and the totals at the end.

use std::time::Duration;

use super::job::{Job, Verdict};

#[derive(Default)]
pub struct Report {
    passed: usize,
    failed: usize,
    /// The commands that repeat the failures.
    repeats: Vec<String>,
}

impl Report {
    pub fn add(&mut self, job: &Job, verdicts: &[Verdict], time: Duration) {
        let (total, failed) = (verdicts.len(), verdicts.iter().filter(|v| v.is_err()).count());
        self.passed += total - failed;
        self.failed += failed;
        let word = if failed == 0 { "ok  " } else { "FAIL" };
        println!("{word} {:>3}/{total:<3} {:>5.1}s  {job}", total - failed, time.as_secs_f64());

        // A failed build or boot gives many cases one reason, which is worth printing once.
        let results: Vec<_> = job.cases.iter().zip(verdicts).collect();
        for alike in results.chunk_by(|a, b| a.1 == b.1) {
            let (case, Err(why)) = alike[0] else { continue };
            let (more, selector) = match alike.len() - 1 {
                0 => (String::new(), job.selector(case)),
                more => (format!(", and {more} more"), job.selector("")),
            };
            let repeat = format!("cargo xtask test {selector}");
            println!("  FAIL {}/{case}{more}", job.group);
            why.trim_end().lines().for_each(|line| println!("    {line}"));
            println!("    repeat: {repeat}");
            self.repeats.push(repeat);
        }
    }

    /// Returns the exit status.
    pub fn finish(mut self) -> u8 {
        self.repeats.dedup();
        if !self.repeats.is_empty() {
            println!("\nTo repeat the failures:\n  {}", self.repeats.join("\n  "));
        }
        println!("{} passed, {} failed", self.passed, self.failed);
        u8::from(self.failed > 0)
    }
}

/// The end of some output, short enough for a failure's message.
pub fn tail(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4000)..]);
    text.trim_end().replace(|c: char| c.is_control() && c != '\n', "")
}
