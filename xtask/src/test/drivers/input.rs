//! `usbhid` and `evdev` on xHCI: `tests/drivers/network/input.c`.

use anyhow::Result;

use super::remote;
use crate::test::job::Job;
use crate::test::matrix::Target;

const CONTAINER: &str = r#"
[services.linux]
devices = ["pci:1b36:000d"]
dma = "32M"

[services.linux.linux]
"#;
const DEVICES: [&str; 3] = ["qemu-xhci", "usb-kbd,port=1", "usb-mouse,port=2"];

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let (mut cases, own) = (remote::cases("input")?, target.clone());
    cases.retain(|case| !(target.is_linux() && case.contains("container")));
    Ok(vec![Job::new("drivers/usbhid", Some(target), cases, move |cases| {
        let mut options = own.with_services(CONTAINER)?.options()?;
        let arguments = DEVICES.into_iter().flat_map(|device| ["-device", device]);
        options.machine.devices.qemu_arg.extend(arguments.map(Into::into));
        Ok(remote::run(options, "input", cases)?.0)
    })])
}
