//! The domains that restart, and the ways to break each.

use anyhow::Result;

use crate::system::{Layout, Restart};
use crate::test::matrix::Target;

/// A way to break a domain, and what the kernel's report then says.
#[derive(Clone, Copy)]
pub struct Way {
    pub name: &'static str,
    pub is_hang: bool,
    pub report: &'static str,
}

const fn crash(name: &'static str, report: &'static str) -> Way {
    Way { name, is_hang: false, report }
}

const fn hang(name: &'static str, report: &'static str) -> Way {
    Way { name, is_hang: true, report }
}

const KILL: Way = crash("kill", "was killed");
const LOOP: &str = "faulted: endless loop";
/// See `tests/services/src/sabotage.rs`.
const BY_FUSE: &[Way] = &[
    crash("abort", "faulted: abort"),
    hang("spin", LOOP),
    crash("overflow", "faulted: page fault"),
    hang("sleep", "faulted: deadlock"),
    KILL,
    hang("spin-alone", LOOP),
    hang("cycle", "faulted: deadlock"),
];
/// See `tests/drivers/linux/testbed.c`.
const BY_TESTBED: &[Way] =
    &[crash("null", "faulted: page fault"), hang("hang", LOOP), crash("bug", "faulted"), KILL];

pub struct Victim {
    pub domain: String,
    /// The service that has its fuse, or the number of its testbed.
    pub handle: String,
    pub is_linux: bool,
}

impl Victim {
    pub fn ways(&self) -> &'static [Way] {
        if self.is_linux { BY_TESTBED } else { BY_FUSE }
    }
}

/// Puts a fuse in each domain that restarts, and adds the saboteur. The faults come too fast for a back-off.
/// A short watchdog suits only a clock that counts instructions.
pub fn arm(target: &Target, has_short_watchdog: bool) -> Result<(Target, Vec<Victim>)> {
    const PACKAGE: &str = "package = \"tessera-test-services\"";
    let mut tables = format!(
        "[services.saboteur]\nclass = \"ic2\"\n{PACKAGE}\nserves = [\"device\"]\nuses = [\"sabotage\"]\n"
    );
    let mut victims: Vec<Victim> = Vec::new();
    for domain in Layout::resolve(&target.options()?.system)?.domains {
        // No workload needs power. The scheduling suite restarts it.
        if domain.restart != Restart::Restart || ["saboteur", "power"].contains(&&*domain.image) {
            continue;
        }
        let (is_linux, mut handle) = (domain.linux.is_some(), String::new());
        for service in domain.name.split('+') {
            tables += &format!("[services.{service}]\nbackoff = \"off\"\n");
            tables += if has_short_watchdog { "watchdog = \"20ms\"\n" } else { "" };
            handle = victims.iter().filter(|it| it.is_linux).count().to_string();
            if !is_linux {
                let image = format!("image = \"faulty-{}\"", domain.image);
                tables += &format!("{PACKAGE}\n{image}\nserves = [\"sabotage\"]\n");
                service.clone_into(&mut handle);
            }
        }
        victims.push(Victim { domain: domain.name, handle, is_linux });
    }
    Ok((target.with_services(&tables)?, victims))
}
