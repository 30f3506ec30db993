//! Linux's network drivers: `tests/drivers/network/link.c` on each adapter, and the network suite on one.

use anyhow::{Result, ensure};

use super::remote;
use crate::board::Board;
use crate::options::{Adapter, Network};
use crate::test::job::{Job, Verdict, cases};
use crate::test::matrix::Target;
use crate::test::report::tail;
use crate::test::{contract, network};

/// Each with the name of Linux's driver for it.
const ADAPTERS: [(Adapter, &str); 4] = [
    (Adapter::E1000e, "e1000e"),
    (Adapter::Igb, "igb"),
    (Adapter::Virtio, "virtio_net"),
    (Adapter::Usb, "cdc_ether"),
];
/// The native drivers have every virtio link but the one in this slot.
const VIRTIO_SLOT: u8 = 0x10;

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for (adapter, driver) in ADAPTERS {
        let is_usb = adapter == Adapter::Usb;
        let mut cases = remote::cases("link")?;
        // QEMU's USB adapter does not notice its cable, and the others cannot be unplugged.
        cases.retain(|case| !case.contains(if is_usb { "cable" } else { "unplugged" }));
        // Linux has no container, and forgets an adapter's addresses with it. QEMU's dwc2 aborts when
        // an adapter is unplugged, and has no reset after which a driver could find one again.
        if target.is_linux() || target.board == Board::Pi4 {
            cases.retain(|case| !case.contains("unplugged") && !case.contains("container"));
        }
        if is_usb || target.board != Board::Pi4 {
            let (group, own) = (format!("drivers/{driver}"), target.clone());
            let run = move |cases: &[String]| run(&own, adapter, driver, cases);
            jobs.push(Job::new(group, Some(target), cases, run));
        }
    }
    jobs.push(match target.board {
        Board::Pi4 => Job::from_table("drivers/dwc2", target, cases![pages_are_served_to_the_host]),
        _ => network::job_on("drivers/network", target, |it| {
            with_container(it, Adapter::E1000e, "")
        })?,
    });
    Ok(jobs)
}

/// `target` with `adapter`, which a container named `linux` drives.
fn with_container(target: &Target, adapter: Adapter, parameters: &str) -> Result<Target> {
    let mut device = adapter.pattern(target.board).to_owned();
    if adapter == Adapter::Virtio {
        device += &format!("@00:{VIRTIO_SLOT:x}.0");
    }
    let tables = format!(
        "[services.linux]\ndevices = [{device:?}]\ndma = \"32M\"\n\
         [services.linux.linux]\nparameters = {parameters:?}"
    );
    Ok(target.with_services(&tables)?.with_adapter(adapter))
}

fn run(target: &Target, adapter: Adapter, driver: &str, cases: &[String]) -> Result<Vec<Verdict>> {
    let mut options = with_container(target, adapter, "loglevel=7")?.options()?;
    let machine = &mut options.machine;
    machine.devices.network = Some(Network::Restricted);
    machine.env.push(format!("ADAPTER={adapter}"));
    let mut set = |setting: &str| machine.devices.qemu_arg.extend(["-set".into(), setting.into()]);
    set("netdev.net0.guestfwd=tcp:10.0.2.100:7-cmd:cat");
    if adapter == Adapter::Virtio {
        set(&format!("device.net0-device.addr={VIRTIO_SLOT:x}.0"));
    }
    let (verdicts, said) = remote::run(options, "link", cases)?;
    let is_claim =
        |line: &str| line.contains(&format!(" {driver} ")) && line.contains("eth0: exported");
    ensure!(
        target.is_linux() || said.lines().any(is_claim),
        "Linux did not say that the link is {driver}'s\n{}",
        tail(said.as_bytes())
    );
    Ok(verdicts)
}

/// With `--forward`, as a user would.
fn pages_are_served_to_the_host(target: &Target) -> Result<()> {
    let target = with_container(target, Adapter::Usb, "")?;
    contract::links::each_forward_leads_from_the_loopback_alone(&target)
}
