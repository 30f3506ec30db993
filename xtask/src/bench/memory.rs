//! One boot that says how much RAM a system keeps with an idle shell.

use std::time::Duration;

use anyhow::{Context, Result};

use super::measure::{self, Cost, LINUX_SETTLE_SECONDS};
use crate::options::{Kernel, Machine, Options, SystemOptions};

/// Linux also has free pages on each core's lists, which `MemFree` leaves out.
const FREE: &str = "cat /proc/meminfo /proc/zoneinfo 2>/dev/null |
    awk '/^MemFree:/ { free += $2 } /^ *count:/ { free += 4 * $2 } END { print free }'";

/// All of the machine's RAM that is not free, in KiB.
pub fn boot(kernel: Kernel, system: SystemOptions) -> Result<Cost> {
    let machine = Machine {
        kernel,
        icount: true,
        timeout: Some(Duration::from_secs(240)),
        ..Machine::default()
    };
    let ram = machine.ram(system.board) >> 10;
    let command =
        ["sh", "-c", &format!("sleep {LINUX_SETTLE_SECONDS}; {FREE}")].map(Into::into).into();
    let (status, lines) =
        measure::transcribe(&Options { system, machine, command, ..Options::default() })?;
    let figure = lines.first().and_then(|(time, line)| Some((*time, line.parse::<u64>().ok()?)));
    let (time, free) = figure
        .with_context(|| format!("{kernel:?} ended with status {status}, after {lines:?}"))?;
    Ok(Cost::plain((ram - free) as f64, time))
}
