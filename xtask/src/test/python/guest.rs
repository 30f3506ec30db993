//! Runs one module of CPython's tests, in as many boots as it takes.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::transcript::Transcript;
use crate::debian::Selection;
use crate::options::Addition;
use crate::run::{self, Outcome};
use crate::test::matrix::Target;
use crate::test::report::tail;
use crate::{cache, host};

pub const PACKAGES: [&str; 3] = ["libpython3.11-testsuite", "netbase", "python3"];
/// With no `--use`, this leaves out whatever needs a network, or much time or memory.
pub const COMMAND: [&str; 5] = ["python3", "-u", "-m", "test", "-v"];
const MOST_BOOTS: usize = 12;
/// A case that prints nothing for this long has hung. CPython's own short timeouts are 30 seconds.
const SILENCE: Duration = Duration::from_secs(150);
const MODULE_LIMIT: Duration = Duration::from_secs(3 * 3600);

#[derive(Default)]
pub struct Run {
    pub output: String,
    /// How each boot ended that did not get to the end of the module.
    pub accidents: Vec<String>,
    /// Whether the last boot did.
    pub complete: bool,
}

/// After a hang or a crash, the next boot leaves out every case that has begun.
pub fn run(target: &Target, module: &str, excluded: &[String]) -> Result<Run> {
    let ignored = tempfile::NamedTempFile::new()?;
    let mut options = target.options()?;
    options.machine.timeout = Some(MODULE_LIMIT);
    // A false alarm on Linux would stay in the cache.
    options.machine.silence = Some(if target.is_linux() { SILENCE * 4 } else { SILENCE });
    options.contents.packages = PACKAGES.map(Into::into).into();
    options.contents.add.push(Addition { host: ignored.path().into(), guest: "/ignored".into() });
    options.command = COMMAND.map(Into::into).into();
    options.command.extend(["--ignorefile=/ignored".into(), format!("test_{module}").into()]);

    let (mut run, mut begun) = (Run::default(), Vec::new());
    for _ in 0..MOST_BOOTS {
        fs::write(&ignored, [excluded, &begun].concat().join("\n"))?;
        let Outcome { status, stdout, stderr } = run::capture(&options, b"")?;
        let output = String::from_utf8_lossy(&stdout);
        run.output += &format!("{output}\n");
        run.complete = output.contains("\nRan ") && output.contains("\nTests result: ");
        if run.complete {
            break;
        }
        let last = tail(output.lines().last().unwrap_or_default().as_bytes());
        run.accidents.push(format!("status {status} after: {last}\n{}", tail(&stderr)));
        let before = begun.len();
        begun = Transcript::parse(&run.output).cases.into_keys().collect();
        if begun.len() == before {
            run.accidents.push(tail(&stdout));
            break;
        }
    }
    Ok(run)
}

/// The module's results on Linux, which boots only when a package or the command has changed.
pub fn on_linux(target: &Target, module: &str) -> Result<Transcript> {
    let (oracle, arch) = (target.oracle(), target.board.arch());
    let packages = serde_json::to_string(&Selection::new(arch, PACKAGES).fetch()?)?;
    let name = format!("python-{module}-{arch}-{}", cache::key([packages, COMMAND.join(" ")]));
    let path = cache::entry("expected", &name, |path| {
        host::note(format_args!("running test_{module} on Linux for {arch}, once"));
        let Run { output, accidents, complete } = run(&oracle, module, &[])?;
        let passes = Transcript::parse(&output).passed().count();
        ensure!(complete && passes > 0, "test_{module} fails on Linux\n{}", accidents.join("\n"));
        Ok(fs::write(path, output)?)
    })?;
    Ok(Transcript::parse(&fs::read_to_string(path)?))
}
