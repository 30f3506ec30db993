//! What is measured: each row's operation, the build that it runs on, and its target.

use super::{guests, lmbench};
use crate::board::Board;
use crate::options::Controller;
use crate::system::{MONITOR, MONITOR_TRAPS};

/// Features to turn on, and features to turn off.
pub type Features = (&'static [&'static str], &'static [&'static str]);

const UNCHANGED: Features = (&[], &[]);
const PAGING: [(&str, Features); 2] =
    [("kernel-paging", (&["kernel-paging"], &[])), ("no-kernel-paging", (&[], &["kernel-paging"]))];
const CACHES: [(&str, Features); 3] = [
    ("separated", (&[], &["coalesce-fs-mm", "shared-page-cache"])),
    ("coalesced", (&["coalesce-fs-mm"], &["shared-page-cache"])),
    ("shared", (&["coalesce-fs-mm", "shared-page-cache"], &[])),
];
/// The system as it is, and without each of its techniques.
pub const ABLATIONS: [(&str, Features); 6] = [
    ("whole", UNCHANGED),
    ("no-ic1", UNCHANGED),
    ("no-coalescing", CACHES[0].1),
    ("no-shared-cache", (&[], &["shared-page-cache"])),
    ("no-kernel-paging", PAGING[1].1),
    ("no-monitor", (&[], &[MONITOR, MONITOR_TRAPS])),
];
pub const ABLATED: [(&str, u32); 6] = [
    ("stat", 5_000),
    ("pipe", 2_000),
    ("socket-tcp", 2_000),
    ("anonymous-page", PAGES),
    ("new-file-page", PAGES),
    ("fork", 200),
];
const CROWDS: [&str; 6] =
    ["processes", "threads", "descriptors", "mappings", "entries", "connections"];
/// The programs of the rows that count as applications.
const APPLICATIONS: [&str; 7] = ["python3", "node", "java", "make", "redis", "nginx", "sqlite"];
const TRAPS: Features = (&[MONITOR, MONITOR_TRAPS], &[]);
const TWINNED: &[&str] = &["linux-nvme", "nvme-twin"];
/// How the names start of the servers that are called over channels.
const POLLED: &str = "polled";
const PAGES: u32 = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// From reset to the benchmark's first instruction.
    Boot,
    /// One from `tests/bench/operations.c`, and how many times.
    Linux(&'static str, u32),
    /// A command for the bench service at a class, and how many times.
    Native(u8, String, u32),
    Workload(Workload),
    /// From the kill of the container for NVMe to the next request that it serves.
    Restart,
    Latency(Latency),
    /// A row of [`guests::ROWS`], and how many vCPUs and cores there are.
    Guest(&'static str, usize),
    /// A row of [`lmbench::ROWS`].
    Lmbench(&'static str),
    /// One from `tests/bench/crowds.c`, and the size of its crowd.
    Crowded(&'static str, u32),
    /// KiB in use, with an idle shell.
    Memory,
}

impl Operation {
    /// A channel's two ends each have a core.
    pub fn cores(&self) -> usize {
        match self {
            Self::Native(_, command, _) if command.contains(POLLED) => 2,
            Self::Guest(_, cores) => *cores,
            Self::Lmbench(words) if words.contains("served 1") => 2,
            _ => 1,
        }
    }
}

/// What is measured beside hogs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Latency {
    /// The worst, in nanoseconds.
    Cyclictest,
    /// How many of 120 are missed.
    Frames,
}

/// A real program's work, from `tests/bench/workloads.sh`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub program: &'static str,
    /// What its steps are told after the count.
    pub words: String,
    pub count: u32,
    /// Set if iperf3's client is on the host.
    pub flow: Option<Flow>,
    /// What the disk is on.
    pub controller: Controller,
}

impl Workload {
    /// Whether its root is too large for RAM.
    pub fn is_large(&self) -> bool {
        ["python3", "node", "java", "make"].contains(&self.program)
    }
}

/// What the guest does with its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Send,
    Receive,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// At most this many instructions.
    Instructions(u32),
    /// No more instructions than Linux.
    Linux,
    /// That, and at most half as many as the row of this name.
    LinuxAndHalfOf(String),
    HalfOfLinux,
    LessThanLinux,
    /// At most so many percent more than Linux.
    Overhead(u32),
    /// Linux's figure is at least so many percent of this one.
    Share(u32),
    /// At most 1.5 times the row of this name.
    HalfAgain(String),
}

pub struct Row {
    pub name: String,
    pub operation: Operation,
    pub features: Features,
    /// The files of `tests/systems` whose services it needs.
    pub overlays: &'static [&'static str],
    pub target: Option<Target>,
    /// Whether every service is moved to IC2.
    pub without_ic1: bool,
}

impl Row {
    /// The row that its target depends on.
    pub fn rival(&self) -> Option<&str> {
        match &self.target {
            Some(Target::LinuxAndHalfOf(name) | Target::HalfAgain(name)) => Some(name),
            _ => None,
        }
    }
}

pub fn all(board: Board) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add = |name: String, operation, features| {
        let overlays: &[_] = match operation {
            Operation::Native(..) => &["bench"],
            Operation::Restart if name.ends_with("twin") => TWINNED,
            Operation::Restart => &["linux-nvme"],
            _ => &[],
        };
        let (target, without_ic1) = (target(&name, board), name.starts_with("ablation/no-ic1/"));
        rows.push(Row { target, name, operation, features, overlays, without_ic1 });
    };
    let has_traps = board != Board::Pc;
    for (from, to) in (0..3).flat_map(|from| (0..3).map(move |to| (from, to))) {
        let server = if to == 0 { "shim".to_owned() } else { format!("server-ic{to}") };
        let command = format!("{} {server}", if from == 0 { "shim-ping" } else { "ping" });
        let operation = Operation::Native(from.max(1), command, 20_000);
        add(format!("rpc/ic{from}-ic{to}"), operation.clone(), UNCHANGED);
        if has_traps && from == to && to != 0 {
            add(format!("monitor-traps/rpc-ic{from}"), operation, TRAPS);
        }
    }
    for class in [1, 2] {
        let operation = Operation::Native(class, format!("ping {POLLED}-ic{class}"), 50_000);
        add(format!("channel/ic{class}"), operation, UNCHANGED);
    }
    for class in [1, 2] {
        for (name, command, count) in [
            ("read", "token-read", 1_000_000),
            ("read-write-update", "token-write", 1_000_000),
            ("read-only-update", "token-update", 20_000),
            ("capability-call", "inspect", 50_000),
        ] {
            let operation = Operation::Native(class, command.to_owned(), count);
            add(format!("token/ic{class}/{name}"), operation, UNCHANGED);
        }
    }
    for (name, operation, builds) in [
        ("anonymous", "anonymous-page", &PAGING[..]),
        ("file-first", "new-file-page", &CACHES),
        ("file-again", "file-page", &CACHES),
    ] {
        for &(build, features) in builds {
            add(format!("fault/{name}/{build}"), Operation::Linux(operation, PAGES), features);
        }
    }
    for (name, words) in lmbench::ROWS {
        add(format!("lmbench/{name}"), Operation::Lmbench(words), UNCHANGED);
    }
    add("lmbench/lat_clone".to_owned(), Operation::Linux("thread", 500), UNCHANGED);
    add("memory".to_owned(), Operation::Memory, UNCHANGED);
    for name in CROWDS.into_iter().filter(|_| board != Board::Pi4) {
        add(format!("scale/{name}/1k"), Operation::Crowded(name, 1_000), UNCHANGED);
        add(format!("scale/{name}/10k"), Operation::Crowded(name, 10_000), UNCHANGED);
    }
    for (build, features) in ABLATIONS {
        for (name, count) in ABLATED {
            add(format!("ablation/{build}/{name}"), Operation::Linux(name, count), features);
        }
    }
    for (name, count) in [
        ("getppid", 50_000),
        ("read-zero", 20_000),
        ("stat", 5_000),
        ("open-close", 4_000),
        ("anonymous-page", PAGES),
        ("file-page", PAGES),
        ("signal", 4_000),
        ("pipe", 2_000),
        ("socket-unix", 2_000),
        ("socket-tcp", 2_000),
        ("socket-udp", 4_000),
        ("thread", 500),
        ("fork", 200),
        ("clock", 50_000),
        ("timerfd", 4_000),
        ("semaphore", 4_000),
        ("message", 4_000),
    ] {
        add(format!("linux/{name}"), Operation::Linux(name, count), UNCHANGED);
        if has_traps && ["getppid", "pipe", "fork"].contains(&name) {
            add(format!("monitor-traps/{name}"), Operation::Linux(name, count), TRAPS);
        }
    }
    add("latency/cyclictest".to_owned(), Operation::Latency(Latency::Cyclictest), UNCHANGED);
    add("latency/frames".to_owned(), Operation::Latency(Latency::Frames), UNCHANGED);
    add("boot".to_owned(), Operation::Boot, UNCHANGED);
    if board != Board::Pi4 {
        add("restart/nvme".to_owned(), Operation::Restart, UNCHANGED);
        add("restart/nvme-with-twin".to_owned(), Operation::Restart, UNCHANGED);
    }
    for (name, workload) in workloads(board) {
        add(format!("{}/{name}", workload.program), Operation::Workload(workload), UNCHANGED);
    }
    for (kind, cores) in
        [("one-vcpu", 1), ("two-vcpus", 2)].into_iter().filter(|_| board == Board::Virt)
    {
        for (name, words) in guests::ROWS {
            add(format!("guest/{kind}/{name}"), Operation::Guest(words, cores), UNCHANGED);
        }
    }
    if board != Board::Pi4 {
        rows.extend(["read", "write"].into_iter().flat_map(on_nvme));
    }
    rows
}

/// `fio/rand-DIRECTION/direct`, through a Linux container alone and through its twin.
fn on_nvme(direction: &str) -> [Row; 2] {
    let (words, controller) = (format!("rand{direction} 4 --direct=1"), Controller::Nvme);
    let workload = Workload { program: "fio", words, count: 4096, flow: None, controller };
    let row = |path, overlays, target| Row {
        name: format!("nvme/rand-{direction}/{path}"),
        operation: Operation::Workload(workload.clone()),
        features: UNCHANGED,
        overlays,
        target,
        without_ic1: false,
    };
    let alone = row("container", &["linux-nvme"], None);
    let target = Some(Target::LinuxAndHalfOf(alone.name.clone()));
    [alone, row("twin", TWINNED, target)]
}

fn workloads(board: Board) -> Vec<(String, Workload)> {
    let mut rows = Vec::new();
    let mut add = |program, name: &str, words: &str, count, flow| {
        let (words, controller) = (words.to_owned(), Controller::Virtio);
        rows.push((name.to_owned(), Workload { program, words, count, flow, controller }));
    };
    // QEMU's SD card moves about 2 MB a second.
    let on_disk = |count: u32| if board == Board::Pi4 { count / 8 } else { count };
    for (name, words, count) in [
        ("seq-read", "read 128", 1024),
        ("seq-write", "write 128", 1024),
        ("rand-read", "randread 4", 4096),
        ("rand-write", "randwrite 4", 4096),
    ] {
        for (mode, direct) in [("buffered", 0), ("direct", 1)] {
            let words = format!("{words} --direct={direct}");
            add("fio", &format!("{name}/{mode}"), &words, on_disk(count), None);
        }
    }
    add("fio", "fsync", "write 4 --fsync=1", on_disk(1024), None);
    add("iperf3", "loopback", "guest", 1024, None);
    if board != Board::Pi4 {
        add("iperf3", "link/send", "host", 512, Some(Flow::Send));
        add("iperf3", "link/receive", "host", 512, Some(Flow::Receive));
    }
    for (program, name, count) in
        [("python3", "start", 8), ("node", "start", 4), ("java", "start", 4), ("make", "build", 16)]
    {
        add(program, name, "", count, None);
    }
    add("redis", "set", "set", 8000, None);
    add("redis", "get", "get", 8000, None);
    add("nginx", "keep-alive", "-k", 4000, None);
    add("nginx", "connect", "", 2000, None);
    add("sqlite", "commit", "delete", on_disk(256), None);
    add("sqlite", "wal-commit", "wal", on_disk(1024), None);
    add("sqlite", "bulk-insert", "delete bulk", on_disk(65_536), None);
    rows
}

pub fn is_application(row: &str) -> bool {
    APPLICATIONS.iter().any(|it| row.split('/').next() == Some(it))
}

fn target(row: &str, board: Board) -> Option<Target> {
    Some(match (row, board) {
        ("boot", _) => Target::Instructions(100_000_000),
        ("restart/nvme" | "restart/nvme-with-twin", _) => Target::Instructions(500_000_000),
        ("latency/cyclictest", _) => Target::HalfOfLinux,
        ("latency/frames", _) => Target::LessThanLinux,
        ("rpc/ic1-ic1" | "channel/ic1" | "channel/ic2", Board::Virt) => Target::Instructions(150),
        ("rpc/ic2-ic2", Board::Virt) => Target::Instructions(350),
        ("linux/getppid", Board::Virt) => Target::Instructions(120),
        ("linux/pipe" | "linux/anonymous-page", Board::Virt) => Target::Linux,
        ("linux/socket-unix" | "linux/socket-tcp" | "linux/socket-udp", Board::Virt) => {
            Target::Linux
        }
        _ if row.starts_with("guest/one-vcpu/") => Target::Overhead(3),
        ("memory", _) => Target::HalfOfLinux,
        _ if row.starts_with("lmbench/") => Target::Share(95),
        _ if is_application(row) => Target::Share(97),
        _ if row.starts_with("scale/") => {
            Target::HalfAgain(format!("{}1k", row.strip_suffix("10k")?))
        }
        _ => return None,
    })
}
