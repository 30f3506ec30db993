//! Killing services and restarting them, which needs no Linux: `tests/drivers/storage/services.c`.

use anyhow::Result;

use super::guest;
use crate::test::abi;
use crate::test::job::Job;
use crate::test::matrix::Target;

const DOOMED: &str = r#"
[services.doomed]
class = "ic2"
package = "tessera-test-services"
restart = "restart"
"#;

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    Ok(vec![guest::job("services", target, |target, cases| {
        let options = target.with_overlay("isolation")?.with_services(DOOMED)?.options()?;
        abi::run_cases(options, guest::program(target)?, cases)
    })?])
}
