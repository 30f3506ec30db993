//! x86 CPUs that have less than QEMU's best, and the clock that the kernel measures on one.

use anyhow::{Result, ensure};

use crate::cli::FAILED;
use crate::test::invoke::run;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] = cases![
    only_without_pks_do_ic1_services_move_to_ic2,
    x2apic_and_avx_are_not_needed,
    too_old_a_cpu_is_told_what_it_lacks,
    clock_and_timer_agree_under_icount,
];

/// It needs every service, and a timer.
const PIPELINE: [&str; 3] = ["sh", "-c", "seq 3 | sort -r > /tmp/a; sleep 0.1; cat /tmp/a"];
const SORTED: &str = "3\n2\n1\n";

fn only_without_pks_do_ic1_services_move_to_ic2(target: &Target) -> Result<()> {
    let moved = ["lacks PKS, so fs+mem runs at IC2", "lacks PKS, so proc runs at IC2"];
    run(target, &["--cpu=max,pks=off"], &PIPELINE)?.gives(0, SORTED)?.says(&moved)?;
    let usual = run(target, &[], &PIPELINE)?;
    ensure!(usual.gives(0, SORTED)?.says(&["PKS"]).is_err(), "they move on a CPU that has it");
    Ok(())
}

fn x2apic_and_avx_are_not_needed(target: &Target) -> Result<()> {
    run(target, &["--cpu=max,x2apic=off,avx=off"], &PIPELINE)?.gives(0, SORTED).map(drop)
}

fn too_old_a_cpu_is_told_what_it_lacks(target: &Target) -> Result<()> {
    run(target, &["--cpu=max,smap=off"], &PIPELINE)?.gives(FAILED, "")?.says(&["lacks SMAP"])
}

/// The timer is set several times over, because it cannot count so far.
fn clock_and_timer_agree_under_icount(target: &Target) -> Result<()> {
    let command = ["sh", "-c", "sleep 1000; cut -d. -f1 /proc/uptime"];
    run(target, &["--icount"], &command)?.gives(0, "1000\n").map(drop)
}
