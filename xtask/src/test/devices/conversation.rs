//! A guest that asks the host to do things to QEMU: it prints a line, and waits for `done`.

use std::io::{self, BufRead, BufReader, Write};
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::image::{Image, Streams};
use crate::options::Options;
use crate::run::{Io, Monitor, Outcome, Session};
use crate::test::report::tail;

type Server = fn(&mut Monitor, &str) -> Result<()>;

/// Runs the guest, which must make `count` requests and succeed.
pub fn hold(options: Options, count: usize, serve: Server) -> Result<()> {
    let (served, Outcome { status, stderr, .. }) = run(options, "", serve)?;
    let said = tail(&stderr);
    ensure!((status, served) == (0, count), "status {status} after {served} requests\n{said}");
    Ok(())
}

/// Runs a guest whose requests start with `prefix`, and counts them. Its other lines are its output.
pub fn run(mut options: Options, prefix: &'static str, serve: Server) -> Result<(usize, Outcome)> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("monitor");
    options.machine.monitor = Some(socket.clone());
    let image = Image::build(&options, Streams::Pipes)?;
    let ((stdin, mut answers), (requests, mut stdout)) = (io::pipe()?, io::pipe()?);
    let server = thread::spawn(move || {
        let (mut served, mut output) = (0, Vec::new());
        for line in BufReader::new(requests).lines() {
            let line = line?;
            let Some(request) = line.strip_prefix(prefix) else {
                writeln!(output, "{line}")?;
                continue;
            };
            serve(&mut Monitor::connect(&socket)?, request)?;
            answers.write_all(b"done\n")?;
            served += 1;
        }
        anyhow::Ok((served, output))
    });
    let mut stderr = Vec::new();
    let streams = Io { stdin: Box::new(stdin), stdout: &mut stdout, stderr: &mut stderr };
    let status = Session::start(&image)?.finish(streams)?;
    drop(stdout);
    let answered = server.join().expect("the server does not panic");
    let (served, stdout) =
        answered.with_context(|| format!("status {status}\n{}", tail(&stderr)))?;
    Ok((served, Outcome { status, stdout, stderr }))
}
