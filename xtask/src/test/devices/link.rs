//! The virtio link, with each way of interrupting. The only peer is QEMU's own, restricted, gateway.

use anyhow::Result;
use serde_json::json;

use super::conversation;
use crate::options::Network;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] =
    cases![with_a_vector_for_each_source, with_one_vector, with_a_wired_line];

/// The large echoes are fragmented, and together go round both queues.
const SCRIPT: &str = r#"
plug() {
    echo "$1" && read -r _
    until [ "$(cat /sys/class/net/eth0/carrier)" = "$1" ]; do sleep 0.05; done
}
[ "$(cat /sys/class/net/eth0/address)" = 52:54:00:12:34:56 ]
ping -A -c 60 -s 8000 10.0.2.2 | grep ' 60 packets received' >&2
plug 0
plug 1
until ping -c 1 -W 1 10.0.2.2 >&2; do sleep 0.1; done
"#;

fn frames_flow_and_the_cable_is_noticed(target: &Target, vectors: u32) -> Result<()> {
    let mut options = target.options()?;
    let devices = &mut options.machine.devices;
    devices.network = Some(Network::Restricted);
    devices
        .qemu_arg
        .extend(["-global", &format!("virtio-net-pci.vectors={vectors}")].map(Into::into));
    options.command = ["sh", "-ec", SCRIPT].map(Into::into).into();
    conversation::hold(options, 2, |monitor, carrier| {
        monitor.execute("set_link", json!({"name": "net0-device", "up": carrier == "1"})).map(drop)
    })
}

fn with_a_vector_for_each_source(target: &Target) -> Result<()> {
    frames_flow_and_the_cable_is_noticed(target, 3)
}

fn with_one_vector(target: &Target) -> Result<()> {
    frames_flow_and_the_cable_is_noticed(target, 1)
}

fn with_a_wired_line(target: &Target) -> Result<()> {
    frames_flow_and_the_cable_is_noticed(target, 0)
}
