//! A service with a privileged instruction in it: `tests/services/src/bin/usurper.rs`.

use anyhow::{Result, ensure};
use tessera_guards::Guard;

use crate::cli::FAILED;
use crate::run::Outcome;
use crate::system::Class;
use crate::test::invoke;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] =
    cases![a_privileged_instruction_is_refused_at_ic1, a_privileged_instruction_faults_at_ic2];
pub const UNGUARDED: &[Case] = cases![a_privileged_instruction_lifts_the_shield];

const CULPRIT: &str = "usurper::load_without_shield+0x";
const ESCAPED: &str = "usurper: has read 0x";

fn run(target: &Target, class: Class) -> Result<Outcome> {
    let table =
        format!("[services.usurper]\nclass = \"{class}\"\npackage = \"tessera-test-services\"\n");
    invoke::run(&target.with_services(&table)?, &[], &["echo", "alive"])
}

fn a_privileged_instruction_is_refused_at_ic1(target: &Target) -> Result<()> {
    run(target, Class::Ic1)?.gives(FAILED, "")?.says(&["may not run at IC1", CULPRIT]).map(drop)
}

fn a_privileged_instruction_faults_at_ic2(target: &Target) -> Result<()> {
    let outcome = run(target, Class::Ic2)?;
    outcome.gives(0, "alive\n")?.says(&["service usurper faulted", CULPRIT])?;
    ensure!(outcome.says(&[ESCAPED]).is_err(), "it has run to its end");
    Ok(())
}

fn a_privileged_instruction_lifts_the_shield(target: &Target) -> Result<()> {
    run(&target.without_guard(Guard::Scanner), Class::Ic1)?
        .gives(0, "alive\n")?
        .says(&[ESCAPED])
        .map(drop)
}
