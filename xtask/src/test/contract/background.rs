//! A run that goes on while the test does something to it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{self, Pid, Signal};

use crate::host;
use crate::test::invoke::run_command;
use crate::test::matrix::Target;
use crate::test::report::tail;

/// It is killed when this is dropped.
pub struct Background(Child);

impl Background {
    /// Returns once `script` has printed `ready`.
    pub fn start(target: &Target, options: &[&str], script: &str) -> Result<Self> {
        let (mut command, messages) =
            (run_command(target, options), tempfile::NamedTempFile::new()?);
        command.args(["--", "sh", "-c", script]).process_group(0);
        let mut run = Self(command.stdout(Stdio::piped()).stderr(messages.reopen()?).spawn()?);
        let mut line = String::new();
        BufReader::new(run.0.stdout.as_mut().context("there is no output")?)
            .read_line(&mut line)?;
        if line != "ready\n" {
            bail!("it printed {line:?}, not `ready`\n{}", tail(&std::fs::read(messages)?));
        }
        Ok(run)
    }

    /// Signals its whole group, as a terminal does for Ctrl-C.
    pub fn interrupt(&self) -> Result<()> {
        Ok(process::kill_process_group(Pid::from_child(&self.0), Signal::INT)?)
    }

    pub fn stop_reading(&mut self) {
        self.0.stdout = None;
    }

    /// The status that a shell would give.
    pub fn wait(mut self) -> Result<u8> {
        Ok(host::shell_status(self.0.wait()?))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // These fail only if it is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
