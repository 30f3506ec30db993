//! Running out of things, with the programs in `tests/exhaustion`. Each case has a boot of its own.

use anyhow::{Result, ensure};

use super::job::{Case, Job, cases};
use super::matrix::{Matrix, Target};
use super::report::tail;
use super::roster::Tier;
use super::{abi, invoke};
use crate::host;
use crate::run::Outcome;

const MEMORY: &str = "256M";
const THREADS: u32 = 2000;
/// How many calls a thread makes in one round of the services.
const ROUND: u32 = 7;

/// Shows that the shell can still start programs, and that they can map, open and use pipes and sockets.
const ANSWER: &str =
    "echo answered >/tmp/note; cat /tmp/note | tr a-z A-Z; ip link show lo >/dev/null";

/// Whichever of fs and the shim is full first.
const NO_FILES: &str = "ENFILE,ENOMEM";

const SAMPLE: &[Case] = cases![threads_displace_a_hog, a_memory_hog_is_killed];
const GROUPS: &[(&str, &[Case])] = &[
    ("hogs", cases![a_memory_hog_is_killed, a_hog_of_page_tables_is_killed]),
    (
        "crowds",
        cases![
            threads_displace_a_hog,
            threads_race_with_hogs,
            threads_share_what_is_left,
            threads_are_killed_with_no_memory_left,
            stacks_overflow_into_a_heap_s_addresses
        ],
    ),
    (
        "bombs",
        cases![
            a_fork_bomb_meets_its_user_s_limit,
            a_fork_bomb_of_root_s_meets_the_system_s_limit,
            a_flood_of_threads
        ],
    ),
    (
        "descriptors",
        cases![
            a_flood_of_open_files,
            a_flood_of_duplicates,
            a_flood_of_eventfds,
            a_flood_of_epoll_watches
        ],
    ),
    ("buffers", cases![a_flood_of_mappings, a_flood_of_pipes, a_flood_of_sockets]),
];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for (target, tier) in matrix.tiers("exhaustion") {
        // Linux has other limits, and does not allow so many threads in so little memory.
        if target.is_linux() {
            continue;
        }
        // Under emulation, a crowd takes several times as long on several cores.
        jobs.push(Job::from_table("exhaustion/sample", &target.on_one_core(), SAMPLE));
        for (name, cases) in GROUPS.iter().filter(|_| tier > Tier::Quick) {
            jobs.push(Job::from_table(&format!("exhaustion/{name}"), &target, cases));
        }
    }
    Ok(jobs)
}

/// Runs a shell script, with the programs' command in `$step`.
fn run(target: &Target, memory: &str, script: &str) -> Result<Outcome> {
    let sources = super::files_in(&host::workspace().join("tests/exhaustion"), "c")?;
    let program = abi::with_harness(target.board.arch(), sources)?;
    let add = format!("--add={}:/exhaustion", program.display());
    let options = ["--mem", memory, "--timeout", "600", "--env=step=/exhaustion --step", &add];
    let outcome = invoke::run(target, &options, &["sh", "-c", script])?;
    let stderr = String::from_utf8_lossy(&outcome.stderr);
    ensure!(!stderr.contains(" faulted"), "a service faulted\n{}", tail(&outcome.stderr));
    Ok(outcome)
}

/// The program must print `line`. Afterwards, the stacks must be gone and the shell must answer.
fn crowd_in(target: &Target, memory: &str, step: &str, line: &str) -> Result<()> {
    let script = format!(
        r#"stacks() {{
            echo 1 >/proc/sys/vm/compact_memory; awk '/KernelStack/ {{ print $2 }}' /proc/meminfo
        }}
        before=$(stacks); $step {step} || exit; {ANSWER}
        after=$(stacks); [ $after -le $((before + 1024)) ] || echo "stacks: $before, $after KiB""#
    );
    run(target, memory, &script)?.gives(0, format!("{line}\nANSWERED\n")).map(drop)
}

fn crowd(target: &Target, program: &str, line: &str) -> Result<()> {
    crowd_in(target, MEMORY, &format!("{program} {THREADS}"), line)
}

fn stacks_overflow_into_a_heap_s_addresses(target: &Target) -> Result<()> {
    let threads = tessera_abi::layout::MAX_STACKS + 500;
    let step = format!("threads_sleep_in_one_service {threads}");
    crowd_in(target, "2G", &step, &format!("{} calls", 2 * threads))
}

fn threads_displace_a_hog(target: &Target) -> Result<()> {
    crowd(target, "threads_displace_a_hog", &format!("{} calls", THREADS * (2 * ROUND + 1)))
}

fn threads_race_with_hogs(target: &Target) -> Result<()> {
    crowd(target, "threads_race_with_hogs", &format!("{} calls", THREADS * (2 * ROUND + 1)))
}

fn threads_share_what_is_left(target: &Target) -> Result<()> {
    crowd(target, "threads_share_what_is_left", &format!("{} calls", THREADS * ROUND))
}

fn threads_are_killed_with_no_memory_left(target: &Target) -> Result<()> {
    crowd(target, "threads_are_killed_with_no_memory_left", "ended")
}

/// Each flood must be refused with one of its errors, and nothing may be killed for it. The shell runs `meanwhile`,
/// which prints `ANSWERED`, and then kills the flood and answers again.
fn floods_with(target: &Target, meanwhile: &str, floods: &[(&str, &str)]) -> Result<()> {
    let (mut script, mut expected) = ("mkfifo /tmp/limit\n".to_owned(), String::new());
    for (arguments, errors) in floods {
        script += &format!(
            "$step flood {arguments} {errors} >/tmp/limit & exec 3</tmp/limit; read error <&3; echo $error
            {meanwhile}; kill -9 -$!; read none <&3; wait
            while kill -0 -$! 2>/dev/null; do :; done; {ANSWER}\n"
        );
        expected += "refused\nANSWERED\nANSWERED\n";
    }
    script += "grep oom_kill /proc/vmstat";
    run(target, MEMORY, &script)?.gives(0, expected + "oom_kill 0\n").map(drop)
}

fn floods(target: &Target, floods: &[(&str, &str)]) -> Result<()> {
    floods_with(target, ANSWER, floods)
}

fn a_fork_bomb_meets_its_user_s_limit(target: &Target) -> Result<()> {
    floods(target, &[("forks user 1", "EAGAIN")])
}

/// Root has no limit of its own, so as on Linux the shell is left with its built-in commands.
fn a_fork_bomb_of_root_s_meets_the_system_s_limit(target: &Target) -> Result<()> {
    let meanwhile = "echo ANSWERED >/tmp/note; read note </tmp/note; echo $note";
    floods_with(target, meanwhile, &[("forks root 1", "EAGAIN"), ("threads root 1", "EAGAIN")])
}

fn a_flood_of_threads(target: &Target) -> Result<()> {
    floods(target, &[("threads user 4", "EAGAIN")])
}

fn hog(target: &Target, stride: u32) -> Result<()> {
    let script = format!("$step hog {stride}; echo $?; {ANSWER}; grep oom_kill /proc/vmstat");
    run(target, MEMORY, &script)?.gives(0, "137\nANSWERED\noom_kill 1\n").map(drop)
}

fn a_memory_hog_is_killed(target: &Target) -> Result<()> {
    hog(target, 1)
}

fn a_hog_of_page_tables_is_killed(target: &Target) -> Result<()> {
    hog(target, 512)
}

fn a_flood_of_open_files(target: &Target) -> Result<()> {
    floods(target, &[("files root 1", NO_FILES), ("files user 200", NO_FILES)])
}

fn a_flood_of_duplicates(target: &Target) -> Result<()> {
    floods(target, &[("duplicates root 8", "ENOMEM")])
}

fn a_flood_of_eventfds(target: &Target) -> Result<()> {
    floods(target, &[("eventfds root 1", NO_FILES)])
}

fn a_flood_of_epoll_watches(target: &Target) -> Result<()> {
    floods(target, &[("watches root 1", "ENOSPC")])
}

fn a_flood_of_mappings(target: &Target) -> Result<()> {
    floods(target, &[("mappings root 1", "ENOMEM"), ("mappings user 8", "ENOMEM")])
}

fn a_flood_of_pipes(target: &Target) -> Result<()> {
    floods(target, &[("pipes root 1", NO_FILES), ("pipes user 200", NO_FILES)])
}

fn a_flood_of_sockets(target: &Target) -> Result<()> {
    floods(target, &[("sockets root 1", "ENOBUFS")])
}
