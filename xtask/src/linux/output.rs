//! Follows make: its progress, its errors, and its warnings about files that are not Debian's.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::files::{GIVEN_SUFFIX, Place};
use crate::host;

const PROGRESS: Duration = Duration::from_secs(20);
/// The most lines that an error holds.
const SHOWN: usize = 80;

/// Runs `make`, with all its output in `log`. Files under `source` that are copies are reported by
/// the paths at which they are edited.
pub fn follow(mut make: Command, log: &Path, source: &Path, places: &[Place]) -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    let mut child =
        make.stdout(writer.try_clone()?).stderr(writer).spawn().context("cannot run make")?;
    drop(make);

    let folder = |path: &Path| format!("{}/", path.display());
    let mut file = File::create(log)?;
    // What each step said.
    let mut messages = vec![String::new()];
    let (mut compiled, mut reported) = (0, Instant::now());
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        file.write_all(line.as_bytes())?;
        let Some((tool, target)) = step(&line) else {
            let line = places.iter().fold(line.replace(GIVEN_SUFFIX, ""), |line, place| {
                line.replace(&folder(&source.join(&place.copy)), &folder(&place.real))
            });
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

    let mentions = |text: &str, place: &Place| {
        [&place.real, &place.copy].iter().any(|path| text.contains(&folder(path)))
    };
    if child.wait()?.success() {
        let ours = |text: &&String| places.iter().any(|place| mentions(text, place));
        messages.iter().filter(ours).for_each(|text| eprint!("{text}"));
        return Ok(());
    }

    let fatal = |text: &&String| ["error", "***", "ld: "].iter().any(|sign| text.contains(sign));
    let errors = messages.iter().filter(fatal).flat_map(|text| text.lines());
    let errors: Vec<_> = errors.filter(|line| !is_unwinding(line)).take(SHOWN).collect();
    let mut errors = errors.join("\n");
    if errors.contains("undefined reference") {
        errors +=
            "\nIf what is undefined is Linux's own, add the symbol that builds it to `config`.";
    }
    let culprit = places.iter().find(|place| place.origin.is_some() && mentions(&errors, place));
    let subject = match culprit {
        Some(Place { origin: Some(origin), real, .. }) => format!("{origin}: {}", real.display()),
        _ => "Linux".to_owned(),
    };
    bail!("{subject} does not build:\n{errors}\nAll that make said is in {}", log.display())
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
