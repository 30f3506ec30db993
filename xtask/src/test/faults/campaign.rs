//! One boot with many faults under load: `tests/faults/campaign.c`.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::victims::{self, Victim, Way};
use crate::options::Controller::{Nvme, Virtio};
use crate::options::{Addition, Network};
use crate::run::{self, Outcome};
use crate::test::disk::image::MIB;
use crate::test::drivers::drive::Drive;
use crate::test::matrix::Target;
use crate::test::report::tail;

const MILLISECOND: u64 = 1_000_000;
const NATIVE_LIMIT: u64 = 100 * MILLISECOND;
const LINUX_LIMIT: u64 = 500 * MILLISECOND;
/// What may stay taken, in KiB, however many faults there were.
const MEMORY_SLACK: u64 = 256;
const RUN_TIME_LIMIT: Duration = Duration::from_secs(3600);

const fn raw(id: &'static str, controller: crate::options::Controller, nth: u8) -> Drive {
    let (seed, slot) = (nth as u64 * 1_000_000, Some(0x10 + nth));
    Drive { seed, slot, area: 64 << 10, ..Drive::new(id, controller, 16 * MIB) }
}

const FILES: Drive = Drive { area: 0, ..Drive::new("files", Virtio, 32 * MIB) };
const PLAIN: Drive = raw("plain", Nvme, 2);
const TWINNED: Drive = raw("twinned", Nvme, 3);

/// A kind of work in `faults.h`, the services that it needs, and its disk.
type Worker = (&'static str, &'static str, Option<Drive>);

/// The console's comes first.
const NATIVE_WORKERS: &[Worker] = &[
    ("console", "tty", None),
    ("pty", "tty", None),
    ("sockets", "net", None),
    ("link", "net,drivers", None),
    ("files", "drivers", Some(FILES)),
    ("sectors", "drivers", Some(raw("native", Virtio, 1))),
];
const LINUX_WORKERS: &[Worker] =
    &[("sectors", "plain", Some(PLAIN)), ("sectors", "twinned,twin", Some(TWINNED))];
/// The bytes that a step of `sectors` writes.
const PIECE: u64 = 8 << 10;

/// Two containers with one build of Linux, and a twin for the second.
fn containers() -> String {
    let table = |drive: Drive| {
        format!(
            "[services.{id}]\ndevices = [{:?}]\ndma = \"32M\"\n[services.{id}.linux]\n",
            drive.pattern(),
            id = drive.id
        )
    };
    table(PLAIN) + &table(TWINNED) + "[services.twin]\ntwin-of = \"twinned\"\n"
}

#[derive(Clone, Copy)]
pub struct Campaign {
    pub name: &'static str,
    pub faults: usize,
    /// On one core that counts instructions, with hangs and time limits. Otherwise there are only crashes.
    pub is_timed: bool,
    pub has_linux: bool,
}

type Fault<'a> = (&'a Victim, Way);

impl Campaign {
    /// Every way with every victim, round and round. A container's turn comes less often, since it takes longer.
    fn faults<'a>(&self, victims: &'a [Victim]) -> impl Iterator<Item = Fault<'a>> {
        let turn = move |round: usize| {
            let due = victims.iter().filter(move |it| !it.is_linux || round.is_multiple_of(3));
            due.map(move |it| (it, it.ways()[round % it.ways().len()]))
        };
        (0..).flat_map(turn).filter(|(_, way)| self.is_timed || !way.is_hang)
    }

    pub fn run(&self, target: &Target) -> Result<()> {
        let base =
            if self.has_linux { target.with_services(&containers())? } else { target.clone() };
        let (armed, victims) = victims::arm(&base, self.is_timed)?;
        // Heaps and pools grow to their working size meanwhile.
        let warm_up = 3 * victims.len();
        let faults: Vec<_> = self.faults(&victims).take(warm_up + self.faults).collect();
        let line = |(it, way): &Fault| {
            format!("{} {} {} {}\n", it.domain, it.handle, way.name, u8::from(way.is_hang))
        };
        let plan = NamedTempFile::new()?;
        let parts = [&faults[..warm_up], &faults[warm_up..]];
        fs::write(&plan, parts.map(|part| part.iter().map(line).collect::<String>()).join("\n"))?;

        let mut options = armed.options()?;
        options.machine.timeout = Some(RUN_TIME_LIMIT);
        options.machine.devices.network = Some(Network::Restricted);
        if self.is_timed {
            (options.machine.icount, options.machine.smp) = (true, 1);
        }
        let files = [(super::program(target)?, "/faults"), (plan.path().into(), "/plan")];
        options.contents.add.extend(files.map(|(host, to)| Addition { host, guest: to.into() }));
        let seed = std::env::var("FAULTS_SEED").unwrap_or("1".into());
        options.command =
            ["/faults", "--step", "inject_faults", "/plan", &seed].map(Into::into).into();
        let mut disks = Vec::new();
        for (work, needs, drive) in
            NATIVE_WORKERS.iter().chain(LINUX_WORKERS.iter().filter(|_| self.has_linux))
        {
            let disk = drive.map(|it| it.to_string()).unwrap_or_default();
            options.command.extend([work.to_string(), format!(",{needs},"), disk].map(Into::into));
            disks.push(drive.map(|it| it.attach(&mut options)).transpose()?);
        }

        let Outcome { status, stdout, stderr } = run::capture(&options, b"")?;
        let (results, console) =
            (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        let said: Vec<_> = console.lines().filter(|line| !line.starts_with("line ")).collect();
        ensure!(
            status == 0,
            "the run ended with status {status}\n{}",
            tail(said.join("\n").as_bytes())
        );
        check_reports(&faults, &said)?;
        let steps = numbers(&results, "steps ", disks.len())?;
        let lines: HashSet<_> = console.lines().collect();
        let lost = (0..steps[0]).find(|n| !lines.contains(&*format!("line {n:07}")));
        ensure!(lost.is_none(), "the console lost line {lost:?}");
        for (disk, steps) in disks.iter().zip(steps).filter_map(|(it, n)| Some((it.as_ref()?, n))) {
            disk.check(
                disk.drive.seed + (steps * PIECE).checked_div(disk.drive.area).unwrap_or(0),
            )?;
        }

        let heading = format!("faults/{} {target}", self.name);
        let recoveries = numbers(&results, "recovery ", faults.len())?;
        let timed = self.is_timed.then(|| check_times(&heading, &victims, &faults, &recoveries));
        let (free, held) = (numbers(&results, "free ", 2)?, numbers(&results, "held ", 2)?);
        println!(
            "{heading}: KiB free {free:?} and in the core's pool {held:?}, around {} faults",
            self.faults
        );
        ensure!(free[1] + MEMORY_SLACK >= free[0], "free memory fell: {free:?} KiB");
        ensure!(held[1] <= held[0] + MEMORY_SLACK, "the core's pool grew: {held:?} KiB");
        timed.unwrap_or(Ok(()))
    }
}

/// The number on each line that starts with `label`, of which there must be `count`.
fn numbers(results: &str, label: &str, count: usize) -> Result<Vec<u64>> {
    let found = results.lines().filter_map(|line| line.strip_prefix(label)).map(str::parse);
    let found = found.collect::<Result<Vec<_>, _>>().context("a result is no number")?;
    ensure!(found.len() == count, "{} results start with `{label}`, not {count}", found.len());
    Ok(found)
}

/// Each fault has its report, in order, and nothing else has ended.
fn check_reports(faults: &[Fault], console: &[&str]) -> Result<()> {
    let mut reports =
        console.iter().filter_map(|line| Some(line.split_once("tessera: service ")?.1));
    for (victim, way) in faults {
        let (wanted, found) = (format!("{} {}", victim.domain, way.report), reports.next());
        ensure!(found.is_some_and(|it| it.starts_with(&wanted)), "{found:?} is not `{wanted}`");
    }
    let extra = reports.next();
    ensure!(extra.is_none(), "nothing called for {extra:?}");
    Ok(())
}

fn check_times(heading: &str, victims: &[Victim], faults: &[Fault], nanos: &[u64]) -> Result<()> {
    let mut late = Vec::new();
    for Victim { domain, is_linux, .. } in victims {
        let own = || faults.iter().zip(nanos).filter(|((it, _), _)| it.domain == *domain);
        let mut times: Vec<_> =
            own().map(|(_, &nanos)| nanos as f64 / MILLISECOND as f64).collect();
        times.sort_by(f64::total_cmp);
        let (count, hangs) = (times.len(), own().filter(|((_, way), _)| way.is_hang).count());
        println!(
            "{heading}: {domain} recovered from {} crashes and {hangs} hangs, in {:.1} ms at the median and {:.1} at worst",
            count - hangs,
            times[count / 2],
            times[count - 1]
        );
        let limit = if *is_linux { LINUX_LIMIT } else { NATIVE_LIMIT };
        let slow = own().filter(|(_, nanos)| **nanos > limit);
        late.extend(slow.map(|((_, way), nanos)| format!("{domain} {}: {nanos} ns", way.name)));
    }
    ensure!(
        late.is_empty(),
        "{} recoveries were late: {}",
        late.len(),
        late[..late.len().min(10)].join(", ")
    );
    Ok(())
}
