//! The router system: its size, its start, its status page, and translation between two links.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};

use anyhow::{Context, Result, ensure};
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket, UdpPacket};

use super::guest;
use super::station::{self, Station, address, contents, packet};
use crate::board::Board;
use crate::host;
use crate::image::Programs;
use crate::options::{Network, Options};
use crate::system::Layout;
use crate::test::job::{Case, Job, cases};
use crate::test::matrix::{Matrix, Target};

const FLOWS: u16 = 10_000;
/// What the guest's queues surely hold.
const BURST: usize = 50;
const INSIDE: u8 = 1;
const OUTSIDE: u8 = 2;
const SERVER_PORT: u16 = 443;
const BOOT_BUDGET: u64 = 30_000_000;

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    let boards: &[_] = if matrix.asks_for("router") { &Board::ALL } else { &[Board::Virt] };
    for target in matrix.of_system("router", boards) {
        let table: &[Case] = cases![has_no_shim, starts_soon_in_32_mib_and_serves_its_page];
        jobs.push(Job::from_table("router/system", &target, table));
        if target.board != Board::Pi4 {
            let table: &[Case] = cases![holds_ten_thousand_flows_and_outlasts_net];
            jobs.push(Job::from_table("router/links", &target, table));
        }
    }
    Ok(jobs)
}

fn has_no_shim(target: &Target) -> Result<()> {
    let layout = Layout::resolve(&target.options()?.system)?;
    let programs = Programs::build(target.board.arch(), &layout)?;
    let kernel = programs.sources(&layout.domains[0].image)?;
    let has = |folder| kernel.iter().any(|file| file.starts_with(host::workspace().join(folder)));
    ensure!(
        has("abi-shim/posix/carrier") && !has("abi-shim/linux"),
        "the kernel is built from {kernel:?}"
    );
    ensure!(layout.to_string().contains("IC1 none"), "the layout is {layout}");
    Ok(())
}

/// With the probe of `tests/router` as its command, and with the router's `arguments`.
fn options(target: &Target, arguments: &str, task: &str) -> Result<Options> {
    let probe = host::workspace().join("tests/router/probe.c");
    let entry = serde_json::json!(format!("{}:/bin/probe", probe.display()));
    let tables = format!("programs = [[\"/bin/router\"{arguments}]]\n[root]\ncompile = [{entry}]");
    let mut options = target.with_services(&tables)?.options()?;
    (options.machine.mem, options.command) = (32 << 20, vec!["probe".into(), task.into()]);
    Ok(options)
}

/// Under `--icount` the clock counts instructions from reset. The probe starts after the launcher and the router.
fn starts_soon_in_32_mib_and_serves_its_page(target: &Target) -> Result<()> {
    let mut options = options(&target.on_one_core(), "", "page")?;
    options.machine.icount = true;
    let outcome = crate::run::capture(&options, b"")?;
    let stdout = String::from_utf8_lossy(&outcome.stdout);
    let (started, page) =
        outcome.gives(0, &*stdout).map(|_| stdout.split_once('\n'))?.context("no output")?;
    ensure!(
        page.starts_with("HTTP/1.0 200") && page.contains("lo: 127.0.0.1/8"),
        "the page is {page}"
    );
    println!("router on {}: a program starts after {started} instructions", target.board);
    ensure!(started.parse::<u64>()? <= BOOT_BUDGET, "it took {started} instructions");
    Ok(())
}

fn fetch(port: u16, request: &str) -> Result<String> {
    let (mut stream, mut page) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok(stream.read_to_string(&mut page).map(|_| page)?)
}

/// TCP for an odd `nth`, and otherwise UDP. It carries that number.
fn segment(from: (IpAddr, u16), to: (IpAddr, u16), nth: u16, hops: u8) -> Vec<u8> {
    let (source, target) = (from.0.into(), to.0.into());
    let header = [from.1.to_be_bytes(), to.1.to_be_bytes()].concat();
    if nth % 2 == 1 {
        let mut tcp =
            TcpPacket::new_unchecked([&header[..], &[0; 16], &nth.to_be_bytes()].concat());
        tcp.set_header_len(20);
        tcp.set_ack(true);
        tcp.fill_checksum(&source, &target);
        return packet(from.0, to.0, IpProtocol::Tcp, hops, tcp.as_ref());
    }
    let mut udp =
        UdpPacket::new_unchecked([&header[..], &[0, 10, 0, 0], &nth.to_be_bytes()].concat());
    udp.fill_checksum(&source, &target);
    packet(from.0, to.0, IpProtocol::Udp, hops, udp.as_ref())
}

/// Every flow goes to one port of one server, and is answered only once all of them are open.
fn exchange([inside, outside]: &mut [Station; 2], flows: u16) -> Result<()> {
    let client = |nth: u16| (address(false, INSIDE, 2), 20_000 + nth);
    let (server, public) = ((address(false, OUTSIDE, 2), SERVER_PORT), address(false, OUTSIDE, 1));
    let (all, mut ports) = (Vec::from_iter(0..flows), Vec::new());
    for burst in all.chunks(BURST) {
        burst.iter().try_for_each(|&nth| inside.send(&segment(client(nth), server, nth, 9)))?;
        for &nth in burst {
            let got = outside.receive().with_context(|| format!("flow {nth}, outwards"))?;
            let port = u16::from_be_bytes(contents(&got).1[..2].try_into()?);
            ensure!(
                got == segment((public, port), server, nth, 8),
                "flow {nth} left as {got:02x?}"
            );
            ports.push((nth % 2, port));
        }
    }
    ensure!(BTreeSet::from_iter(&ports).len() == ports.len(), "two flows share a port");
    // Neither of these may come in, so the first to arrive is an answer.
    outside.send(&segment(server, client(0), 0, 9))?;
    outside.send(&segment((server.0, 1), (public, ports[0].1), 0, 9))?;
    ensure!(
        Ipv4Packet::new_checked(outside.receive()?)?.next_header() == IpProtocol::Icmp,
        "no refusal"
    );
    for burst in all.chunks(BURST) {
        let answer = |nth: u16| segment(server, (public, ports[usize::from(nth)].1), nth, 9);
        burst.iter().try_for_each(|&nth| outside.send(&answer(nth)))?;
        for &nth in burst {
            let got = inside.receive().with_context(|| format!("flow {nth}, inwards"))?;
            ensure!(
                got == segment(server, client(nth), nth, 8),
                "flow {nth} came back as {got:02x?}"
            );
        }
    }
    Ok(())
}

fn holds_ten_thousand_flows_and_outlasts_net(target: &Target) -> Result<()> {
    let sides = r#", "--inside", "eth1=192.168.1.1/24", "--outside", "eth2=192.168.2.1/24""#;
    for (task, flows) in [("serve", FLOWS), ("restart", 100)] {
        let (mut options, folder) = (options(target, sides, task)?, tempfile::tempdir()?);
        options.machine.devices.network = Some(Network::Restricted);
        let [inside, outside] =
            [INSIDE, OUTSIDE].map(|it| station::add_link(&mut options, folder.path(), it));
        guest::serve(options, 80, |port| {
            exchange(
                &mut [Station::new(&inside?, INSIDE)?, Station::new(&outside?, OUTSIDE)?],
                flows,
            )?;
            let page = fetch(port, "GET /")?;
            ensure!(
                page.contains(&format!("forwarding: on\ntranslated flows: {flows}\n")),
                "{page}"
            );
            for (request, status) in [("GET /other", "404"), ("POST /", "501"), ("HEAD /", "200")] {
                let answer = fetch(port, request)?;
                ensure!(
                    answer.starts_with(&format!("HTTP/1.0 {status}")),
                    "{request} gives {answer}"
                );
            }
            Ok(())
        })?;
    }
    Ok(())
}
