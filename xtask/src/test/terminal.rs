//! The interactive shell, driven through a pseudo-terminal on the host.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::invoke;
use super::job::{Job, Verdict, cases, verdict};
use super::matrix::{Matrix, Target};
use super::report::tail;
use super::shell::{ASH, BASH, Shell};
use crate::host;

const PROMPT: &str = "ready> ";
/// For an answer to a key. The first prompt also waits for a build, and `run` limits the rest.
const PATIENCE: Duration = Duration::from_secs(30);

type Step = (&'static str, fn(&mut Terminal) -> Result<()>);

/// They share a shell, each leaving it at its prompt, until the last ends it.
const STEPS: &[Step] = cases![
    the_window_has_the_size_of_the_hosts,
    ctrl_c_ends_the_foreground_job,
    ctrl_z_stops_a_job_and_fg_resumes_it,
    exit_gives_its_status_and_restores_the_terminal,
];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let job = |shell: &'static Shell, target: &Target| {
        let (names, own) = (STEPS.iter().map(|step| step.0.to_owned()).collect(), target.clone());
        let group = format!("terminal/{}", shell.name);
        Job::new(group, Some(target), names, move |names| run(shell, &own, names))
    };
    Ok(matrix.systems().iter().flat_map(|target| [job(&ASH, target), job(&BASH, target)]).collect())
}

fn run(shell: &Shell, target: &Target, names: &[String]) -> Result<Vec<Verdict>> {
    let (mut verdicts, mut kept) = (Vec::new(), None);
    for (_, step) in STEPS.iter().filter(|step| names.iter().any(|name| name == step.0)) {
        let mut terminal = kept.take().map_or_else(|| Terminal::start(shell, target), Ok)?;
        let result = step(&mut terminal);
        kept = result.is_ok().then_some(terminal);
        verdicts.push(verdict(result));
    }
    Ok(verdicts)
}

fn the_window_has_the_size_of_the_hosts(terminal: &mut Terminal) -> Result<()> {
    terminal.enter("stty size", &["31 97\r\n", PROMPT])
}

fn ctrl_c_ends_the_foreground_job(terminal: &mut Terminal) -> Result<()> {
    terminal.start_cat()?;
    terminal.press("\x03", &[PROMPT])?;
    terminal.enter("echo status $?", &["status 130\r\n", PROMPT])
}

fn ctrl_z_stops_a_job_and_fg_resumes_it(terminal: &mut Terminal) -> Result<()> {
    terminal.start_cat()?;
    terminal.press("\x1a", &["Stopped", PROMPT])?;
    terminal.enter("jobs", &["Stopped", PROMPT])?;
    terminal.enter("fg", &["cat", "\n"])?;
    terminal.enter("resumed", &["resumed\r\n", "resumed\r\n"])?;
    terminal.press("\x04", &[PROMPT])?;
    terminal.enter("echo status $?", &["status 0\r\n", PROMPT])
}

fn exit_gives_its_status_and_restores_the_terminal(terminal: &mut Terminal) -> Result<()> {
    terminal.enter("exit 7", &[])?;
    let status = host::shell_status(terminal.xtask.wait()?);
    ensure!(status == 7, "status {status}, not 7");
    let modes = termios::tcgetattr(&terminal.keyboard)?.local_modes;
    ensure!(modes.contains(LocalModes::ICANON | LocalModes::ECHO), "the terminal is still raw");
    Ok(())
}

struct Terminal {
    xtask: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    screen: Vec<u8>,
    /// How much of `screen` has been matched.
    seen: usize,
    patience: Duration,
}

impl Terminal {
    fn start(shell: &Shell, target: &Target) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags)?);
        pty::unlockpt(&keyboard)?;
        let size = Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&keyboard, size)?;
        let slave = pty::ioctl_tiocgptpeer(&keyboard, flags)?;

        let mut command = invoke::run_command(target, &[]);
        // Without packages, it is the shell that `run` gives when there is no command.
        if !shell.packages.is_empty() {
            command.args(["--packages", &shell.packages.join(","), "--tty", "--", shell.name]);
        }
        let xtask =
            command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave).spawn()?;
        drop(command);

        let ((sender, output), mut master) = (mpsc::channel(), keyboard.try_clone()?);
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = master.read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        let mut terminal =
            Self { xtask, keyboard, output, screen: Vec::new(), seen: 0, patience: Duration::MAX };
        terminal.expect("# ").context("no shell started")?;
        terminal.patience = PATIENCE;
        // The quotes keep the echo of this line from looking like the prompt.
        terminal.enter("PS1=ready'> '", &[PROMPT])?;
        Ok(terminal)
    }

    /// Returns once `cat` is in the foreground and has copied a line.
    fn start_cat(&mut self) -> Result<()> {
        self.enter("(echo started $((6 * 7)); cat)", &["started 42\r\n"])?;
        self.enter("copied", &["copied\r\n", "copied\r\n"])
    }

    fn enter(&mut self, line: &str, answers: &[&str]) -> Result<()> {
        self.press(&format!("{line}\r"), answers)
    }

    fn press(&mut self, keys: &str, answers: &[&str]) -> Result<()> {
        self.keyboard.write_all(keys.as_bytes())?;
        answers.iter().try_for_each(|answer| self.expect(answer))
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        let started = Instant::now();
        loop {
            if let Some(at) = memchr::memmem::find(&self.screen[self.seen..], text.as_bytes()) {
                self.seen += at + text.len();
                return Ok(());
            }
            match self.output.recv_timeout(self.patience.saturating_sub(started.elapsed())) {
                Ok(bytes) => self.screen.extend(bytes),
                Err(_) => bail!("{text:?} never came; the screen shows\n{}", tail(&self.screen)),
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // These fail only if it is already gone. QEMU dies with it.
        let _ = self.xtask.kill();
        let _ = self.xtask.wait();
    }
}
