//! A running machine with the probes in it, which a test gives commands to one at a time.

use std::fmt::Display;
use std::io::{PipeWriter, Write};
use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use tessera_abi::Errno;
use tessera_abi::layout::{
    IC2_BASE, MAX_STACKS, STACK_HEADER, STACK_SPAN, STACKS_OFFSET, slot_base,
};

use super::memory::UNHINDERED;
use super::monitor::Monitor;
use crate::board::Arch;
use crate::host;
use crate::image::{Image, Programs, Streams};
use crate::options::{Addition, Options};
use crate::system::{Class, Layout};
use crate::test::lines;
use crate::test::matrix::Target;
use crate::test::report::tail;
use crate::tools::cc::{self, Linking};

/// For any one answer. Only a failure waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How a line fails that gets no answer.
pub const SILENCE: &str = "the guest does not answer";
pub const DRIVER: &str = "/driver";

pub fn driver(arch: Arch) -> Result<Addition> {
    let source = host::workspace().join("tests/isolation/driver.c");
    let host = cc::compile(arch, &[source], Linking::Static, &["-Wall", "-Wextra", "-Werror"])?;
    Ok(Addition { host, guest: DRIVER.into() })
}

/// The kernel's report of a fault.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub service: String,
    pub cause: String,
    pub address: u64,
    pub place: String,
}

impl Fault {
    fn parse(line: &str) -> Option<Self> {
        let (service, rest) = line.strip_prefix("tessera: service ")?.split_once(" faulted: ")?;
        let (cause, rest) = rest.split_once(" at 0x")?;
        let (address, place) = rest.split_once(", in ")?;
        let address = u64::from_str_radix(address, 16).ok()?;
        Some(Self { service: service.into(), cause: cause.into(), address, place: place.into() })
    }
}

pub struct Guest {
    pub arch: Arch,
    /// The class under test, and the name of the probe that runs at it.
    pub class: Class,
    pub probe: String,
    pub layout: Layout,
    pub programs: Programs,
    pub monitor: Monitor,
    link: Link,
    /// Ends with the run's status.
    session: Option<JoinHandle<Result<u8>>>,
}

/// The driver's streams.
struct Link {
    input: Option<PipeWriter>,
    output: Receiver<String>,
    /// Those that no test has claimed yet.
    faults: Vec<Fault>,
    /// Likewise, what the IOMMU has blocked.
    reports: Vec<String>,
    /// The start of the last of those, up to the page of its address.
    reported_page: Option<String>,
    transcript: String,
    patience: Duration,
}

impl Link {
    fn ask(&mut self, line: &str) -> Result<Result<u64, Errno>> {
        self.transcript += &format!("> {line}\n");
        // If the machine has gone, its last words say more than this error would.
        let _ =
            self.input.as_ref().map(|mut input| input.write_all(format!("{line}\n").as_bytes()));
        loop {
            let heard = self.output.recv_timeout(self.patience);
            let heard = heard.with_context(|| format!("{SILENCE} `{line}`"))?;
            self.transcript += &format!("{heard}\n");
            match heard.split_once(' ') {
                Some(("ok", value)) => return Ok(Ok(value.parse()?)),
                Some(("error", errno)) => return Ok(Err(Errno(errno.parse()?))),
                Some(("iommu:", report)) if report.starts_with("blocked a ") => {
                    // On a busy host, the pieces of one transfer can be too far apart to make one line.
                    let page = report.find(" by ").map(|end| report[..end - 3].to_owned());
                    if std::mem::replace(&mut self.reported_page, page) != self.reported_page {
                        self.reports.push(report.to_owned());
                    }
                }
                _ => self.faults.extend(Fault::parse(&heard)),
            }
        }
    }

    fn explain(&self, error: Error) -> Error {
        anyhow!("{error:#}\n{}", tail(self.transcript.as_bytes()))
    }
}

impl Guest {
    /// `equip` has the last word on the machine.
    pub fn boot(target: &Target, class: Class, equip: fn(&mut Options)) -> Result<Self> {
        let (arch, folder) = (target.board.arch(), tempfile::tempdir()?);
        let socket = folder.path().join("monitor");
        let mut options = target.with_overlay(super::SYSTEM)?.options()?;
        options.contents.add.push(driver(arch)?);
        options.command = vec![DRIVER.into()];
        options.machine.monitor = Some(socket.clone());
        if super::has_pci(target) {
            options.machine.devices.qemu_arg.extend(super::devices::QEMU_ARGUMENTS.map(Into::into));
        }
        equip(&mut options);
        let layout = Layout::resolve(&options.system)?;
        let programs = Programs::build(arch, &layout)?;
        let image = Image::build(&options, Streams::Pipes)?;

        let (input, output, session) = lines::start(image)?;
        let (faults, reports, reported_page, transcript) = Default::default();
        let (input, patience) = (Some(input), PATIENCE);
        let mut link = Link { input, output, faults, reports, reported_page, transcript, patience };
        if let Err(error) = link.ask("damage") {
            let ending = session.join().expect("the session does not panic")?;
            return Err(link.explain(error.context(format!("the boot ended with status {ending}"))));
        }
        let (probe, monitor) = (format!("probe-{class}"), Monitor::connect(&socket)?);
        Ok(Self { arch, class, probe, layout, programs, monitor, link, session: Some(session) })
    }

    /// Has the driver run a line that must succeed.
    pub fn application(&mut self, line: impl Display) -> Result<u64> {
        self.link.ask(&line.to_string())?.map_err(|errno| anyhow!("`{line}` gave {errno:?}"))
    }

    /// Has the probe run a command that must succeed.
    pub fn run(&mut self, command: impl Display) -> Result<u64> {
        self.application(format!("{} {command}", self.probe))
    }

    /// For a case that is meant to hang.
    pub fn lose_patience(&mut self) {
        self.link.patience = PATIENCE / 8;
    }

    fn outcome(&mut self, command: &impl Display) -> Result<Result<u64, Errno>> {
        self.link.ask(&format!("{} {command}", self.probe))
    }

    pub fn expect(&mut self, command: impl Display, expected: Result<u64, Errno>) -> Result<()> {
        self.expect_of_driver(format!("{} {command}", self.probe), expected)
    }

    pub fn expect_of_driver(
        &mut self,
        line: impl Display,
        expected: Result<u64, Errno>,
    ) -> Result<()> {
        let outcome = self.link.ask(&line.to_string())?;
        ensure!(outcome == expected, "`{line}` gave {outcome:?}, not {expected:?}");
        Ok(())
    }

    /// Waits for the IOMMU's next report, which must be `expected`.
    pub fn await_report(&mut self, expected: &str) -> Result<()> {
        let started = Instant::now();
        while self.link.reports.is_empty() {
            ensure!(started.elapsed() < PATIENCE / 4, "the IOMMU does not say `{expected}`");
            thread::sleep(Duration::from_millis(50));
            self.application("damage")?;
        }
        let said = self.link.reports.remove(0);
        ensure!(said == expected, "the IOMMU says `{said}`, not `{expected}`");
        Ok(())
    }

    pub fn kill(&mut self, service: &str) -> Result<()> {
        self.application(format!("write /sys/services/{service}/kill"))?;
        self.link.faults.retain(|fault| fault.service != service);
        Ok(())
    }

    /// The service at the class under test that has no grants.
    pub fn peer(&self) -> String {
        format!("peer-{}", self.class)
    }

    /// What goes before a command for `service` to be the one that runs it.
    pub fn way_to(&self, service: &str) -> String {
        if service == self.probe { String::new() } else { format!("via {service} ") }
    }

    /// Runs a command that must make `service` fault and nothing else, and sees that service restart.
    pub fn crash(&mut self, service: &str, command: impl Display) -> Result<Fault> {
        let way = self.way_to(service);
        self.run(format!("{way}mark 1"))?;
        match self.outcome(&command)? {
            Err(Errno::EIO) => {}
            Ok(value) => bail!("`{command}` gave {value:#x} {UNHINDERED}"),
            Err(errno) => bail!("`{command}` gave {errno:?}, not EIO"),
        }
        let fault = self.link.faults.pop().with_context(|| format!("`{command}` made no fault"))?;
        ensure!(fault.service == service, "the fault is not blamed on {service}");
        let (started, said) = (Instant::now(), self.link.transcript.len());
        loop {
            self.link.transcript.truncate(said);
            match self.outcome(&format!("{way}marked"))? {
                Ok(0) => return Ok(fault),
                Err(Errno::EIO) if started.elapsed() < PATIENCE / 4 => {}
                other => bail!("{service} has not restarted afresh: its mark is {other:?}"),
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// The start of a domain's area.
    pub fn area(&self, name: &str) -> Result<u64> {
        let domain = self.layout.domains.iter().find(|domain| domain.name == name);
        let domain = domain.with_context(|| format!("there is no domain {name}"))?;
        Ok(if domain.class == Class::Ic2 { IC2_BASE } else { slot_base(domain.slot) })
    }

    /// The start of the span that holds the driver's stack in the probe, or in a domain in kernel mode.
    pub fn stack_span(&mut self, name: &str) -> Result<u64> {
        if name == self.probe {
            return Ok(self.run("stack")? & !(STACK_SPAN - 1));
        }
        let (first, thread) = (self.area(name)? + STACKS_OFFSET, self.run("thread")?);
        for span in (0..MAX_STACKS as u64).map(|place| first + place * STACK_SPAN) {
            let header = span + STACK_HEADER;
            if self.monitor.translate(header)?.is_some() && self.monitor.word(header)? == thread {
                return Ok(span);
            }
        }
        anyhow::bail!("thread {thread} has no stack in {name}")
    }

    /// Checks that the case caused no fault besides those that it meant to, and after the `last`
    /// that the run ends as usual.
    pub fn finish_case(&mut self, last: bool) -> Result<()> {
        self.run("marked")?;
        ensure!(self.link.faults.is_empty(), "nothing called for {:?}", self.link.faults);
        ensure!(self.link.reports.is_empty(), "nothing called for {:?}", self.link.reports);
        if let Some(session) = self.session.take_if(|_| last) {
            self.link.input = None;
            let status = session.join().expect("the session does not panic")?;
            ensure!(status == 0, "the run ended with status {status}");
        }
        self.link.transcript.clear();
        Ok(())
    }

    /// Whether the console has shown `text` during this case, or for the first case since the boot.
    pub fn has_said(&self, text: &str) -> bool {
        self.link.transcript.lines().any(|line| !line.starts_with("> ") && line.contains(text))
    }

    /// Adds what has been said during this case.
    pub fn explain(&self, error: Error) -> Error {
        self.link.explain(error)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if let Some(session) = self.session.take() {
            // Failing that, the run's time limit ends it.
            let _ = self.monitor.execute("quit", serde_json::json!({}));
            let _ = session.join();
        }
    }
}
