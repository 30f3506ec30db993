//! A guest that asks the host to do things to QEMU: it prints a line, and waits for `done`.

use std::io::{self, BufRead, BufReader, Write};
use std::thread;

use anyhow::{Result, ensure};

use crate::image::{Image, Streams};
use crate::options::Options;
use crate::run::{Io, Monitor, Session};
use crate::test::report::tail;

/// Runs the guest, which must make `count` requests and succeed.
pub fn hold(
    mut options: Options,
    count: usize,
    serve: fn(&mut Monitor, &str) -> Result<()>,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("monitor");
    options.machine.monitor = Some(socket.clone());
    let image = Image::build(&options, Streams::Pipes)?;
    let ((stdin, mut answers), (requests, mut stdout)) = (io::pipe()?, io::pipe()?);
    let server = thread::spawn(move || {
        BufReader::new(requests).lines().try_fold(0, |served, request| {
            serve(&mut Monitor::connect(&socket)?, &request?)?;
            answers.write_all(b"done\n")?;
            anyhow::Ok(served + 1)
        })
    });
    let mut stderr = Vec::new();
    let streams = Io { stdin: Box::new(stdin), stdout: &mut stdout, stderr: &mut stderr };
    let status = Session::start(&image)?.finish(streams)?;
    drop(stdout);
    let (served, said) = (server.join().expect("the server does not panic")?, tail(&stderr));
    ensure!((status, served) == (0, count), "status {status} after {served} requests\n{said}");
    Ok(())
}
