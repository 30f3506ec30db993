//! Channels and user threads, with the services of `tests/systems/channels.toml`; and real I/O over channels.

use anyhow::{Context, Result, ensure};

use super::invoke;
use super::job::{Case, Job, cases};
use super::matrix::{Matrix, Target};
use super::report::tail;
use crate::board::Board;

/// The client's class, and the server's.
const PAIRS: [[u8; 2]; 4] = [[2, 2], [1, 1], [1, 2], [2, 1]];
/// Each phase's milliseconds, and those that the split may take to follow.
const PHASE: u64 = 100;
const SETTLING: u64 = 50;
/// The hundredths of the work that are the server's, in each phase. One falls between two splits.
const SHARES: [u64; 6] = [0, 75, 25, 62, 100, 0];

const CALLS: &[Case] = cases![
    words_errors_and_leases_arrive,
    many_threads_call_and_handlers_may_block,
    a_busy_channel_does_not_enter_the_core,
];
const ENDS: &[Case] = cases![
    closing_fails_its_calls_and_undoes_it,
    the_death_of_the_server_fails_its_calls_and_undoes_it,
    the_death_of_the_client_ends_its_workers_and_undoes_it,
    a_peer_that_scribbles_neither_crashes_nor_hangs_the_other,
];
const THREADS: &[Case] = cases![
    user_threads_share_one_vtask_on_each_core,
    the_stack_of_a_user_thread_has_a_guard,
    vtasks_follow_the_work_without_flapping,
    a_vtask_brings_back_no_access_to_the_server,
];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let whole = matrix.asks_for("channels");
    let mut jobs = Vec::new();
    for target in matrix.on_boards(if whole { &Board::ALL } else { &[Board::Virt] }) {
        if !target.is_linux() {
            let target = target.with_overlay("channels")?;
            for (name, cases) in [("calls", CALLS), ("ends", ENDS), ("threads", THREADS)] {
                jobs.push(Job::from_table(&format!("channels/{name}"), &target, cases));
            }
        }
    }
    let boards: &[_] = if whole { &[Board::Virt, Board::Pc] } else { &[Board::Pc] };
    for target in matrix.of_system("strict-channels", boards) {
        jobs.push(Job::from_table("channels/drivers", &target, cases![files_and_packets_pass]));
    }
    Ok(jobs)
}

/// Runs `script` for each pair, where `ask CHECK [WORDS]` has the client make a check. Returns standard error.
fn run(target: &Target, options: &[&str], pairs: &[[u8; 2]], script: &str) -> Result<String> {
    let mut whole = r#"ask() { check=$1; shift; echo "$check workshop-ic$server $*" >/dev/courier-ic$client; }
        is_back() { until [ "$(cat /sys/services/courier-ic$client/state)" = running ]; do :; done; }
        "#
    .to_owned();
    for [client, server] in pairs {
        whole += &format!("client={client} server={server}; {script} || exit\n");
    }
    let outcome = invoke::run(target, options, &["sh", "-c", &whole])?;
    outcome.gives(0, "")?;
    Ok(String::from_utf8_lossy(&outcome.stderr).into_owned())
}

/// The causes of the services' faults.
fn faults(stderr: &str) -> Vec<&str> {
    stderr
        .lines()
        .filter_map(|line| Some(line.split_once(" faulted: ")?.1.split_once(" at ")?.0))
        .collect()
}

fn passes(target: &Target, options: &[&str], script: &str) -> Result<()> {
    let stderr = run(target, options, &PAIRS, script)?;
    ensure!(faults(&stderr).is_empty(), "a service faulted\n{}", tail(stderr.as_bytes()));
    Ok(())
}

/// The numbers of each line that a courier has started with `keyword`.
fn figures<const N: usize>(stderr: &str, keyword: &str) -> Result<Vec<[u64; N]>> {
    let lines = stderr.lines().filter_map(|line| line.split_once(&format!(": {keyword} ")));
    let parse =
        |text: &str| text.split_whitespace().map(|it| it.parse().ok()).collect::<Option<Vec<_>>>();
    lines
        .map(|(_, text)| parse(text).and_then(|it| it.try_into().ok()).context("a line is garbled"))
        .collect()
}

fn words_errors_and_leases_arrive(target: &Target) -> Result<()> {
    [target, &target.on_one_core()]
        .iter()
        .try_for_each(|it| passes(it, &[], "ask words && ask leases"))
}

fn many_threads_call_and_handlers_may_block(target: &Target) -> Result<()> {
    [target, &target.on_one_core()]
        .iter()
        .try_for_each(|it| passes(it, &[], "ask crowd && ask gather"))
}

/// At IC2 each entry into the core is a trap. The only ones are the two cores' ticks.
fn a_busy_channel_does_not_enter_the_core(target: &Target) -> Result<()> {
    let stderr = run(&target.on_cores(2), &["--icount"], &PAIRS[..1], "ask busy")?;
    let [calls, traps, interrupts, switches, nanos] =
        *figures(&stderr, "busy")?.first().context("no figures")?;
    let ticks = 2 * (nanos / tessera_abi::call::TICK_NANOS + 1);
    ensure!(
        traps <= interrupts && interrupts <= ticks && switches == 0,
        "{calls} calls in {ticks} ticks took {traps} traps, {interrupts} interrupts and {switches} switches"
    );
    Ok(())
}

fn closing_fails_its_calls_and_undoes_it(target: &Target) -> Result<()> {
    passes(target, &[], "ask close")
}

fn aborts(target: &Target, script: &str, count: usize) -> Result<()> {
    let stderr = run(target, &[], &PAIRS, script)?;
    ensure!(faults(&stderr) == vec!["abort"; count], "the faults are {:?}", faults(&stderr));
    Ok(())
}

fn the_death_of_the_server_fails_its_calls_and_undoes_it(target: &Target) -> Result<()> {
    aborts(target, "ask server-dies", 2 * PAIRS.len())
}

fn the_death_of_the_client_ends_its_workers_and_undoes_it(target: &Target) -> Result<()> {
    aborts(target, "! ask client-dies && is_back && ask is-clear", PAIRS.len())
}

/// The clock leaps over the waits for requests that have been wiped out.
fn a_peer_that_scribbles_neither_crashes_nor_hangs_the_other(target: &Target) -> Result<()> {
    let stderr =
        run(target, &["--icount"], &PAIRS[2..], "ask server-scribbles && ask client-scribbles")?;
    ensure!(faults(&stderr).is_empty(), "a service faulted\n{}", tail(stderr.as_bytes()));
    Ok(())
}

fn user_threads_share_one_vtask_on_each_core(target: &Target) -> Result<()> {
    [target, &target.on_one_core()].iter().try_for_each(|it| passes(it, &[], "ask threads"))
}

fn the_stack_of_a_user_thread_has_a_guard(target: &Target) -> Result<()> {
    let stderr = run(target, &[], &PAIRS[..2], "! ask overflow && is_back && ask threads")?;
    let in_descent =
        stderr.lines().filter(|line| line.contains(" faulted: ") && line.contains("descend"));
    ensure!(
        in_descent.count() == 2,
        "it did not fault where it overflowed\n{}",
        tail(stderr.as_bytes())
    );
    Ok(())
}

fn vtasks_follow_the_work_without_flapping(target: &Target) -> Result<()> {
    let shares = SHARES.map(|share| share.to_string()).join(" ");
    let stderr = run(
        &target.on_cores(4),
        &["--icount"],
        &PAIRS[..1],
        &format!("ask shift {PHASE} {shares}"),
    )?;
    let changes: Vec<[u64; 4]> = figures(&stderr, "split")?;
    let mut delays = Vec::new();
    for (phase, share) in (0..).zip(SHARES) {
        let own: Vec<_> = changes.iter().filter(|it| it[0] == phase).collect();
        let (&&[_, _, start, moves_before], &&[_, settled, end, moves]) =
            own.first().zip(own.last()).context("a phase is missing")?;
        let is_near = (end * 100).abs_diff(4 * share) <= 100;
        // Every move was towards where it ended.
        let is_direct = moves - moves_before == start.abs_diff(end);
        ensure!(
            settled <= SETTLING && is_near && is_direct,
            "with {share}% in the server: {own:?}"
        );
        delays.push(format!("{share}%: {end} after {settled} ms"));
    }
    println!("vTasks in the server, by its share of the work: {}", delays.join("; "));
    Ok(())
}

/// Between two domains at IC2 the address is the client's own too, and holds something else.
fn a_vtask_brings_back_no_access_to_the_server(target: &Target) -> Result<()> {
    let script = "{ ask peek || [ $client$server != 22 ]; } && is_back";
    let stderr = run(&target.on_cores(4), &["--icount"], &PAIRS, script)?;
    let at_the_load = stderr
        .lines()
        .filter(|line| line.contains("service courier-") && line.contains(" faulted: "));
    ensure!(at_the_load.count() == 3, "a load has worked\n{}", tail(stderr.as_bytes()));
    Ok(())
}

/// The drivers' own workers serve both channels, and do so again after a restart.
fn files_and_packets_pass(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let disk = format!("--disk={}", folder.path().join("disk").display());
    let script = "seq 300000 >/tmp/numbers
        for life in 1 2; do
            cp /tmp/numbers /data/$life && umount /data && mount /dev/vda /data && cmp /tmp/numbers /data/$life &&
                ping -c 2 -i 0.1 -s 1400 10.0.2.2 | grep -o '2 packets received' || exit
            echo 1 >/sys/services/drivers/kill
        done";
    let outcome = invoke::run(target, &[&disk, "--disk-size=64M"], &["sh", "-c", script])?;
    outcome.gives(0, "2 packets received\n".repeat(2)).map(drop)
}
