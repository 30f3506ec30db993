//! Follows `docs/adding-a-driver.md` as a reader would.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;

use crate::host;
use crate::test::job::{Case, Job, cases};
use crate::test::matrix::Target;
use crate::test::{invoke, page};

const CASES: &[Case] = cases![a_driver_that_is_in_linux, a_driver_of_your_own, shipping_an_image];

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    Ok(vec![Job::from_table("drivers/walkthrough", target, CASES)])
}

fn a_driver_that_is_in_linux(target: &Target) -> Result<()> {
    follow(target, "A driver that is in Linux")
}

fn a_driver_of_your_own(target: &Target) -> Result<()> {
    follow(target, "A driver of your own")
}

fn shipping_an_image(target: &Target) -> Result<()> {
    follow(target, "Shipping an image")
}

/// Saves the page's files in a stand-in for the repository's top, and runs one section's commands.
fn follow(target: &Target, heading: &str) -> Result<()> {
    let text = fs::read_to_string(host::workspace().join("docs/adding-a-driver.md"))?;
    let top = tempfile::tempdir()?;
    symlink(host::workspace().join("driver-container"), top.path().join("driver-container"))?;
    page::save_files(&text, top.path())?;
    let section =
        text.split("\n## ").find(|section| section.starts_with(heading)).unwrap_or_default();
    page::follow(target, section, top.path(), &invoke::xtask().get_program().to_string_lossy())
}
