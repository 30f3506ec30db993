//! `cargo xtask bench`: counts instructions on Tessera and on Linux. `docs/performance.md` has the
//! method.

mod guests;
mod latency;
mod measure;
mod report;
mod rows;
mod workloads;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::measure::Cost;
use self::report::{CAVEAT, Measured};
use self::rows::{Operation, Row};
use crate::host;
use crate::options::{Kernel, SystemOptions};
use crate::system::{self, Layout};

#[derive(clap::Args)]
pub struct Arguments {
    /// Measure only the rows whose names contain this
    filter: Option<String>,
    /// Write the figures to a file too
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    system: SystemOptions,
}

/// What tells one boot from another.
#[derive(Clone, PartialEq)]
enum Build {
    Linux,
    Tessera { features: BTreeSet<String>, overlays: &'static [&'static str] },
}

struct Boot {
    build: Build,
    system: SystemOptions,
    operations: Vec<Operation>,
}

/// The boots to make. Rows that come to the same build share a boot, and a measurement if they can.
#[derive(Default)]
struct Plan(Vec<Boot>);

impl Plan {
    /// Returns the boot that will measure `operation`, and its place there.
    fn add(&mut self, build: Build, system: SystemOptions, operation: &Operation) -> [usize; 2] {
        let machine = |operation: &Operation| match operation {
            Operation::Workload(workload) => (Some(workload.controller), 1, None),
            Operation::Latency(_) | Operation::Guest(..) => {
                (None, operation.cores(), Some(std::mem::discriminant(operation)))
            }
            _ => (None, operation.cores(), None),
        };
        let suits =
            |boot: &Boot| boot.build == build && machine(&boot.operations[0]) == machine(operation);
        let boot = self.0.iter().position(suits).unwrap_or_else(|| {
            self.0.push(Boot { build, system, operations: Vec::new() });
            self.0.len() - 1
        });
        let operations = &mut self.0[boot].operations;
        let place = operations.iter().position(|known| known == operation).unwrap_or_else(|| {
            operations.push(operation.clone());
            operations.len() - 1
        });
        [boot, place]
    }
}

impl Boot {
    fn run(self) -> Result<Vec<Cost>> {
        let kernel = if self.build == Build::Linux { Kernel::Linux } else { Kernel::Tessera };
        let guest = |operation: &Operation| match *operation {
            Operation::Guest(words, _) => Some(words),
            _ => None,
        };
        if let Some(rows) = self.operations.iter().map(guest).collect::<Option<Vec<_>>>() {
            host::note(if kernel == Kernel::Linux {
                "measuring Linux"
            } else {
                "measuring Linux as a guest"
            });
            return guests::boot(kernel, &self.system, self.operations[0].cores(), &rows);
        }
        match kernel {
            Kernel::Linux => host::note("measuring Linux"),
            Kernel::Tessera => {
                host::note(format_args!("measuring {}", Layout::resolve(&self.system)?));
            }
        }
        let workload = |operation: &Operation| match operation {
            Operation::Workload(workload) => Some(workload.clone()),
            _ => None,
        };
        let latency = |operation: &Operation| match *operation {
            Operation::Latency(latency) => Some(latency),
            _ => None,
        };
        if let Some(rows) = self.operations.iter().map(latency).collect::<Option<Vec<_>>>() {
            return latency::boot(kernel, self.system, &rows);
        }
        match self.operations.iter().map(workload).collect::<Option<Vec<_>>>() {
            Some(workloads) => workloads::boot(kernel, self.system, &workloads),
            None => measure::boot(kernel, self.system, &self.operations),
        }
    }
}

/// The user's system, changed as far as `row` needs.
fn system_for(row: &Row, chosen: &SystemOptions) -> Result<(Build, SystemOptions)> {
    let (mut system, (on, off)) = (chosen.clone(), row.features);
    for (list, added, removed) in [(&mut system.features, on, off), (&mut system.without, off, on)]
    {
        list.retain(|feature| !removed.contains(&&**feature));
        list.extend(added.iter().map(|&feature| feature.to_owned()));
    }
    for overlay in row.overlays {
        system = system::overlay(overlay, &system)?;
    }
    let layout =
        Layout::resolve(&system).with_context(|| format!("cannot measure {}", row.name))?;
    Ok((Build::Tessera { features: layout.features, overlays: row.overlays }, system))
}

/// The row `restart/nvme`, in guest time.
pub fn restart_time(system: &SystemOptions) -> Result<Duration> {
    let system = system::overlay("linux-nvme", system)?;
    let costs = measure::boot(Kernel::Tessera, system, &[Operation::Restart])?;
    Ok(Duration::from_nanos(costs[0].instructions as u64))
}

/// Returns the exit status. A missed target is reported, and is no failure.
pub fn command(Arguments { filter, json, system }: &Arguments) -> Result<u8> {
    let (layout, mut rows) = (Layout::resolve(system)?, rows::all(system.board));
    let names: Vec<_> = rows.iter().map(|row| row.name.clone()).collect();
    let is_chosen = |row: &Row| row.name.contains(filter.as_deref().unwrap_or_default());
    let rivals = rows.iter().filter(|row| is_chosen(row)).filter_map(Row::rival);
    let rivals: Vec<_> = rivals.map(str::to_owned).collect();
    rows.retain(|row| is_chosen(row) || rivals.contains(&row.name));
    ensure!(!rows.is_empty(), "no benchmark matches; the rows are: {}", names.join(", "));

    let (mut plan, mut places) = (Plan::default(), Vec::new());
    for row in &rows {
        let (build, changed) = system_for(row, system)?;
        let tessera = plan.add(build, changed, &row.operation);
        let linux = (!matches!(row.operation, Operation::Native(..) | Operation::Restart))
            .then(|| plan.add(Build::Linux, system.clone(), &row.operation));
        places.push((tessera, linux));
    }
    // One at a time, or they would disturb each other's wall times.
    let costs = plan.0.into_iter().map(Boot::run).collect::<Result<Vec<_>>>()?;
    let cost = |[boot, place]: [usize; 2]| costs[boot][place];
    let mut results: Vec<Measured> = Vec::new();
    for (row, (own, linux)) in rows.into_iter().zip(places) {
        let rival =
            results.iter().find(|it| Some(&*it.row.name) == row.rival()).map(|it| it.tessera);
        results.push(Measured { row, tessera: cost(own), linux: linux.map(cost), rival });
    }

    println!("{} on {}: {layout}\n", layout.name, system.board);
    println!("{}{}\n{CAVEAT}", report::table(&results), report::guest_summary(&results));
    if let Some(path) = json {
        let document = serde_json::json!({
            "format": 1,
            "board": system.board.to_string(),
            "system": layout.name,
            "features": layout.features,
            "note": CAVEAT.replace('\n', " "),
            "rows": results.iter().map(Measured::json).collect::<Vec<_>>(),
        });
        fs::write(path, format!("{document:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(0)
}
