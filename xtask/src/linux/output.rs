//! Follows make: its progress, its errors, and its warnings about files that are not Debian's.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::host;

const PROGRESS: Duration = Duration::from_secs(20);
/// The most lines that an error holds.
const SHOWN: usize = 80;

/// Runs `make`, with all its output in `log`. `places` pairs the folders that it reads our files
/// from with those in which they are edited.
pub fn follow(mut make: Command, log: &Path, places: &[(String, String)]) -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    let mut child =
        make.stdout(writer.try_clone()?).stderr(writer).spawn().context("cannot run make")?;
    drop(make);

    let mut file = File::create(log)?;
    // What each step said.
    let mut messages = vec![String::new()];
    let (mut compiled, mut reported) = (0, Instant::now());
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        file.write_all(line.as_bytes())?;
        let Some((tool, target)) = step(&line) else {
            let line = places.iter().fold(line, |line, (copy, real)| line.replace(copy, real));
            messages.last_mut().expect("there is a first").push_str(&line);
            continue;
        };
        messages.push(String::new());
        compiled += usize::from(tool == "CC");
        if tool == "CC" && reported.elapsed() >= PROGRESS {
            host::note(format_args!("Linux: {compiled} files compiled, the last {target}"));
            reported = Instant::now();
        }
    }

    let status = child.wait()?;
    let fatal = |text: &&String| ["error", "***", "ld: "].iter().any(|sign| text.contains(sign));
    let errors: Vec<_> = messages.iter().filter(fatal).flat_map(|text| text.lines()).collect();
    let errors: Vec<_> =
        errors.into_iter().filter(|line| !is_unwinding(line)).take(SHOWN).collect();
    ensure!(
        status.success(),
        "make failed ({status}); {} has all it said\n{}",
        log.display(),
        errors.join("\n")
    );
    for text in messages.iter().filter(|text| places.iter().any(|(_, real)| text.contains(real))) {
        eprint!("{text}");
    }
    Ok(())
}

/// Reads a line such as `  CC      mm/slub.o`.
fn step(line: &str) -> Option<(&str, &str)> {
    let (tool, target) = line.strip_prefix("  ")?.split_once(' ')?;
    let named = !tool.is_empty() && tool.bytes().all(|byte| byte.is_ascii_uppercase());
    named.then(|| (tool, target.trim()))
}

/// Whether make is only passing a failure up.
fn is_unwinding(line: &str) -> bool {
    line.starts_with("make") && (line.ends_with("] Error 2") || line.contains("unfinished jobs"))
}
