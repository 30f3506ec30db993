//! What takes a machine of its own: entropy across boots, running out of memory, and minutes of load.

use anyhow::{Result, ensure};

use crate::test::invoke::run;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] = cases![
    random_bytes_repeat_only_under_icount,
    the_largest_process_dies_when_memory_runs_out,
    load_average_decays_while_the_machine_is_idle,
];

fn random_bytes_repeat_only_under_icount(target: &Target) -> Result<()> {
    let draw = |options: &[&str]| {
        let bytes = run(target, options, &["head", "-c", "16", "/dev/urandom"])?.stdout;
        ensure!(bytes.len() == 16, "it read {} bytes", bytes.len());
        Ok(bytes)
    };
    ensure!(draw(&[])? != draw(&[])?, "two boots drew the same bytes");
    ensure!(draw(&["--icount"])? == draw(&["--icount"])?, "two counted boots differ");
    Ok(())
}

/// The first `dd` holds its buffer while it waits to write, and the second is the one that faults.
fn the_largest_process_dies_when_memory_runs_out(target: &Target) -> Result<()> {
    let script = r#"free=$(awk '/MemFree/ { print $2 }' /proc/meminfo)
        mkfifo /tmp/pipe; exec 3<>/tmp/pipe
        dd if=/dev/zero bs=$((free * 7 / 10))k count=1 >&3 &
        head -c 1 <&3 >/dev/null
        dd if=/dev/zero of=/dev/null bs=$((free / 2))k count=1; echo $?
        wait $!; echo $?; grep oom_kill /proc/vmstat"#;
    run(target, &["--mem=128M"], &["sh", "-c", script])?.gives(0, "0\n137\noom_kill 1\n").map(drop)
}

/// One sample finds two busy threads, which adds 0.16 to the first average.
fn load_average_decays_while_the_machine_is_idle(target: &Target) -> Result<()> {
    let script = r#"sleep $(awk '{ print 4.95 - $1 }' /proc/uptime)
        (while :; do :; done) & first=$!
        (while :; do :; done) & sleep 0.1; kill $first $!; wait
        cut -c 1-4 /proc/loadavg; sleep 60; cut -c 1-4 /proc/loadavg"#;
    run(target, &["--icount"], &["sh", "-c", script])?.gives(0, "0.16\n0.06\n").map(drop)
}
