//! One boot that runs real programs on the disk and the network: `tests/bench/workloads.sh`.
//!
//! Devices answer in the host's time, so the guest's clock says nothing here. QEMU counts the
//! instructions, and the clock follows the host's while the guest is idle.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Lines, PipeReader, PipeWriter, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::measure::{self, Cost};
use super::rows::{Flow, Workload};
use crate::image::{Image, Streams};
use crate::options::{
    Addition, Controller, Forward, Kernel, Medium, Network, Options, SystemOptions,
};
use crate::run::{self, Io, Monitor, Session};
use crate::tools::probe::{self, Probe};
use crate::{cache, host, tools};

const TIME_LIMIT: Duration = Duration::from_secs(1800);
const DISK_SIZE: u64 = 1 << 30;
const SCRIPT: &str = "/workloads.sh";
const IPERF_PORT: u16 = 5201;
const IPERF_BLOCK: u32 = 128 << 10;
/// The short pass has this fraction of the long one's operations.
const SHORT: u32 = 8;

/// The cost of an operation of each of `workloads`, in order.
pub fn boot(kernel: Kernel, system: SystemOptions, workloads: &[Workload]) -> Result<Vec<Cost>> {
    let (sockets, disks) = (tempfile::tempdir()?, tempfile::tempdir_in(cache::folder("")?)?);
    let [socket, counter] = ["monitor", "probe"].map(|name| sockets.path().join(name));
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();

    let mut options = Options { system, command: vec![SCRIPT.into()], ..Options::default() };
    let script = host::workspace().join("tests/bench/workloads.sh");
    options.contents.add.push(Addition { host: script, guest: SCRIPT.into() });
    options.contents.packages.extend(workloads.iter().flat_map(packages).map(|&it| it.to_owned()));
    let machine = &mut options.machine;
    (machine.kernel, machine.timeout) = (kernel, Some(TIME_LIMIT));
    machine.icount = true;
    // Paging programs in is no part of any row: a first run, which is not counted, does that.
    machine.devices.root_in =
        Some(if workloads[0].is_large() { Medium::Disk } else { Medium::Ram });
    probe::attach(machine, &[format!("socket={}", run::escape(&counter))])?;
    machine.monitor = Some(socket.clone());
    machine.devices.disk = Some(disks.path().join("disk"));
    machine.devices.disk_controller =
        Some(workloads[0].controller).filter(|&it| it != Controller::Virtio);
    machine.devices.disk_size = Some(DISK_SIZE);
    if workloads.iter().any(|workload| workload.flow.is_some()) {
        machine.devices.network = Some(Network::Restricted);
        machine.devices.forward.push(Forward { host: port, guest: IPERF_PORT });
    }
    let image = Image::build(&options, Streams::Pipes)?;

    let ((stdin, input), (output, mut stdout)) = (io::pipe()?, io::pipe()?);
    thread::scope(|scope| {
        let session = scope.spawn(move || {
            let io = Io { stdin: Box::new(stdin), stdout: &mut stdout, stderr: &mut io::stderr() };
            Session::start(&image)?.finish(io)
        });
        let measure = || {
            let mut script = Script { input, output: BufReader::new(output).lines() };
            script.ask(&format!("sleep {}", measure::settling(kernel)))?;
            let (monitor, probe) = (Monitor::connect(&socket)?, Probe::connect(&counter)?);
            let mut guest = Guest { script, monitor, probe, port, warm: HashSet::new() };
            workloads.iter().map(|workload| guest.measure(workload)).collect::<Result<Vec<_>>>()
        };
        let costs = measure();
        let status = session.join().expect("the session does not panic")?;
        let ending = format!("{kernel:?} ended with status {status}");
        ensure!(status == 0 || costs.is_err(), ending);
        costs.context(ending)
    })
}

fn packages(workload: &Workload) -> &'static [&'static str] {
    match workload.program {
        "fio" => &["fio"],
        "iperf3" => &["iperf3"],
        "redis" => &["redis-server"],
        "nginx" => &["nginx-light", "apache2-utils"],
        "sqlite" => &["sqlite3"],
        // The same for all four, so that one disk serves whichever are chosen.
        _ => &["python3", "nodejs", "openjdk-17-jre-headless", "gcc", "libc6-dev", "make"],
    }
}

struct Script {
    input: PipeWriter,
    output: Lines<BufReader<PipeReader>>,
}

impl Script {
    /// Runs one step. Returns the kernel's counters after it, of which Linux has none.
    fn ask(&mut self, step: &str) -> Result<Vec<f64>> {
        // If the machine has gone, there is no answer either.
        let _ = self.input.write_all(format!("{step}\n").as_bytes());
        let answer = self.output.next().with_context(|| format!("`{step}` failed"))??;
        let counters = answer.strip_prefix("ok ").with_context(|| format!("it said `{answer}`"))?;
        Ok(counters.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }
}

struct Guest {
    script: Script,
    monitor: Monitor,
    probe: Probe,
    /// The host's, which leads to iperf3's.
    port: u16,
    /// The programs that have run before. A first run fills caches.
    warm: HashSet<&'static str>,
}

/// What a pass took in all, and how many operations it did.
struct Pass(Cost, f64);

impl Guest {
    /// Starting and stopping a program cost the same in both passes, and so drop out.
    fn measure(&mut self, workload: &Workload) -> Result<Cost> {
        let few = workload.count.div_ceil(SHORT);
        if self.warm.insert(workload.program) {
            self.pass(workload, few)?;
        }
        let short = self.pass(workload, few)?;
        let long = self.pass(workload, workload.count)?;
        let operations = long.1 - short.1;
        let more = operations > 0.0 && long.0.instructions > short.0.instructions;
        ensure!(more, "the long pass of {workload:?} did no more than the short one");
        // The host's noise would swamp a difference of two wall times.
        let wall_nanoseconds = long.0.wall_nanoseconds / long.1;
        Ok(Cost { wall_nanoseconds, ..long.0.beyond(short.0, operations) })
    }

    fn pass(&mut self, workload: &Workload, count: u32) -> Result<Pass> {
        let step = |step| format!("{}_{step} {count} {}", workload.program, workload.words);
        let before = self.script.ask(&step("prepare"))?;
        let (first, outside, started) =
            (self.instructions()?, self.probe.outside()?, Instant::now());
        let operations = workload.flow.map_or(Ok(count.into()), |flow| self.iperf(flow, count))?;
        let after = self.script.ask(&step("run"))?;
        let counted = |index| Some(after.get(index)? - before.get(index)?);
        let total = Cost {
            instructions: self.instructions()? - first,
            outside: Some(self.probe.outside()? - outside),
            traps: counted(0),
            space_switches: counted(1),
            wall_nanoseconds: started.elapsed().as_nanos() as f64,
        };
        self.script.ask(&step("finish"))?;
        Ok(Pass(total, operations))
    }

    /// All that the guest has executed since its reset.
    fn instructions(&mut self) -> Result<f64> {
        let answer = self.monitor.execute("query-replay", json!({}))?;
        answer["icount"].as_f64().context("QEMU gave no count of instructions")
    }

    /// Runs the client on the host. Returns the blocks that arrived: it leaves some on their way.
    fn iperf(&self, flow: Flow, blocks: u32) -> Result<f64> {
        let mut client = tools::program("iperf3", "iperf3")?;
        client.args(["--client=127.0.0.1", "--interval=0", "--json"]);
        client.args([format!("--port={}", self.port), format!("--length={IPERF_BLOCK}")]);
        client.arg(format!("--bytes={}", blocks * IPERF_BLOCK));
        client.args((flow == Flow::Send).then_some("--reverse"));
        let report: Value = serde_json::from_str(&host::output(&mut client)?)?;
        let bytes = report["end"]["sum_received"]["bytes"].as_f64();
        Ok(bytes.with_context(|| format!("iperf3 said {}", report["error"]))?
            / f64::from(IPERF_BLOCK))
    }
}
