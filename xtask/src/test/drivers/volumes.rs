//! The `disk` and `crash` suites, with their disk on a container's NVMe.

use anyhow::Result;

use crate::options::Controller;
use crate::test::disk;
use crate::test::job::Job;
use crate::test::matrix::Target;
use crate::test::roster::Tier;

/// Some of the cases have little RAM.
const SMALL: &str = "[services.nvme]\ndma = \"16M\"";

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let on_nvme = target.with_overlay("linux-nvme")?.with_services(SMALL)?;
    let on_nvme = on_nvme.with_controller(Controller::Nvme);
    let mut jobs = disk::jobs(&on_nvme, Tier::Usual)?;
    jobs.push(disk::crash::job(&on_nvme, Tier::Usual));
    for job in &mut jobs {
        job.group.insert_str(0, "drivers/nvme/");
        job.target = Some(target.clone());
    }
    Ok(jobs)
}
