//! A guest that serves while the host's side of a case runs.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};

use crate::image::{Image, Streams};
use crate::options::{Forward, Options};
use crate::run::{Io, Outcome, Session};
use crate::test::apps;
use crate::test::report::tail;

/// What a script's `serve` prints. It then waits for the end of its input.
const SERVING: &[u8] = b"=== serving\n";

/// Boots the guest with a free port of the host's loopback leading to its `port`, and gives that to
/// `client` once the script serves. The script must then pass too.
pub fn serve(
    mut options: Options,
    port: u16,
    client: impl FnOnce(u16) -> Result<()>,
) -> Result<()> {
    // It stays taken until QEMU is about to start.
    let reserved = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let host = reserved.local_addr()?.port();
    options.machine.devices.forward.push(Forward { host, guest: port });
    let image = Image::build(&options, Streams::Pipes)?;
    drop(reserved);

    let ((stdin, keep_serving), (output, mut stdout)) = (io::pipe()?, io::pipe()?);
    let (announce, announced) = mpsc::channel();
    thread::scope(|scope| {
        let reader = scope.spawn(move || collect(output, &announce));
        let guest = scope.spawn(move || {
            let mut stderr = Vec::new();
            let io = Io { stdin: Box::new(stdin), stdout: &mut stdout, stderr: &mut stderr };
            anyhow::Ok((Session::start(&image)?.finish(io)?, stderr))
        });
        let served = announced.recv().context("the guest never served").and_then(|()| client(host));
        drop(keep_serving);
        let (status, stderr) = guest.join().expect("a session does not panic")?;
        let stdout = reader.join().expect("the reader does not panic")?;
        served.with_context(|| format!("status {status}\n{}\n{}", tail(&stdout), tail(&stderr)))?;
        apps::check(&Outcome { status, stdout, stderr })
    })
}

fn collect(output: impl Read, announce: &mpsc::Sender<()>) -> io::Result<Vec<u8>> {
    let (mut output, mut all) = (BufReader::new(output), Vec::new());
    while output.read_until(b'\n', &mut all)? != 0 {
        if all.ends_with(SERVING) {
            let _ = announce.send(());
        }
    }
    Ok(all)
}
