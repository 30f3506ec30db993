//! `--forward` and `--network`. Every peer is the test itself, on the host's loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::background::Background;
use super::sh;
use crate::test::job::{Case, cases};
use crate::test::matrix::{TIME_LIMIT, Target};

/// The bare command runs only the first.
pub const CASES: &[Case] = cases![
    each_forward_leads_from_the_loopback_alone,
    the_link_has_its_address_when_the_command_starts,
    network_none_leaves_only_the_loopback,
    only_an_open_network_reaches_the_host,
];

/// A listener on the host's loopback, and its port.
pub fn listener() -> Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

pub fn each_forward_leads_from_the_loopback_alone(target: &Target) -> Result<()> {
    let ports = [listener()?, listener()?].map(|(_, port)| port);
    let options = [0, 1].map(|index| format!("--forward={}:8{index}", ports[index]));
    // httpd listens before it goes into the background.
    let script = "for port in 80 81; do mkdir /tmp/$port; echo port $port >/tmp/$port/index.html
        httpd -p $port -h /tmp/$port || exit; done; echo ready; sleep 1000";
    let _run = Background::start(target, &[&options[0], &options[1]], script)?;
    for (index, port) in ports.into_iter().enumerate() {
        let (mut stream, mut page) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
        stream.set_read_timeout(Some(TIME_LIMIT))?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut page)?;
        ensure!(page.ends_with(&format!("\r\n\r\nport 8{index}\n")), "it served {page:?}");
        TcpListener::bind((Ipv4Addr::new(127, 0, 0, 2), port))
            .context("QEMU listens on other addresses too")?;
    }
    Ok(())
}

fn the_link_has_its_address_when_the_command_starts(target: &Target) -> Result<()> {
    let script = "ip -4 -o address show eth0 | awk '{ print $4 }'; ip route | grep -c default";
    sh(target, &[], script)?.gives(1, "10.0.2.15/24\n0\n")?;
    sh(target, &["--network=open"], script)?.gives(0, "10.0.2.15/24\n1\n").map(drop)
}

fn network_none_leaves_only_the_loopback(target: &Target) -> Result<()> {
    sh(target, &["--network=none"], "ip -o link | cut -d ' ' -f 2")?.gives(0, "lo:\n").map(drop)
}

fn only_an_open_network_reaches_the_host(target: &Target) -> Result<()> {
    let (server, port) = listener()?;
    let script = format!("timeout 20 nc -w 3 10.0.2.2 {port}");
    sh(target, &[], &script)?.gives(1, "")?;
    server.set_nonblocking(true)?;
    let nobody = server.accept().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    ensure!(nobody, "the restricted guest has reached the host");

    server.set_nonblocking(false)?;
    // Not joined: if the guest never comes, the output says so.
    thread::spawn(move || server.accept()?.0.write_all(b"hello\n"));
    sh(target, &["--network=open"], &script)?.gives(0, "hello\n").map(drop)
}
