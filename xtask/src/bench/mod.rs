//! `cargo xtask bench`: counts instructions on Tessera and on Linux. `docs/performance.md` has the
//! method.

mod chart;
mod guests;
mod latency;
mod lmbench;
mod measure;
mod memory;
mod report;
mod rows;
mod summary;
mod workloads;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::measure::Cost;
use self::report::{CAVEAT, Measured};
use self::rows::{Operation, Row};
use crate::options::{Kernel, Placement, SystemOptions};
use crate::system::{self, Class, Layout};
use crate::{cargo, host};

#[derive(clap::Args)]
pub struct Arguments {
    /// Measure only the rows whose names contain this, or one of several with commas between
    filter: Option<String>,
    /// Write the figures to a file too
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the ratios to Linux, as SVG [default: target/tessera/bench-SYSTEM-BOARD.svg]
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    system: SystemOptions,
}

/// What tells one boot from another.
#[derive(Clone, PartialEq)]
enum Build {
    Linux,
    Tessera { features: BTreeSet<String>, overlays: &'static [&'static str], without_ic1: bool },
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
            Operation::Workload(workload) => {
                (Some((workload.controller, workload.is_large())), 1, None)
            }
            Operation::Boot | Operation::Linux(..) | Operation::Native(..) | Operation::Restart => {
                (None, operation.cores(), None)
            }
            _ => (None, operation.cores(), Some(std::mem::discriminant(operation))),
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
        let (Self { system, operations, .. }, cores) = (&self, self.operations[0].cores());
        match (kernel, &operations[0]) {
            (Kernel::Linux, _) => host::note("measuring Linux"),
            (_, Operation::Guest(..)) => host::note("measuring Linux as a guest"),
            _ => host::note(format_args!("measuring {}", Layout::resolve(system)?)),
        }
        // A boot's operations are all of one kind.
        let (mut words, mut latencies, mut workloads) = (Vec::new(), Vec::new(), Vec::new());
        for operation in operations {
            match operation {
                Operation::Guest(row, _) | Operation::Lmbench(row) => words.push(*row),
                Operation::Latency(latency) => latencies.push(*latency),
                Operation::Workload(workload) => workloads.push(workload.clone()),
                _ => {}
            }
        }
        let system = system.clone();
        match operations[0] {
            Operation::Guest(..) => guests::boot(kernel, &system, cores, &words),
            Operation::Lmbench(_) => lmbench::boot(kernel, system, cores, &words),
            Operation::Latency(_) => latency::boot(kernel, system, &latencies),
            Operation::Workload(_) => workloads::boot(kernel, system, &workloads),
            Operation::Memory => Ok(vec![memory::boot(kernel, system)?]),
            _ => measure::boot(kernel, system, operations),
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
    if row.without_ic1 {
        let moved = layout.domains.iter().filter(|it| it.class == Class::Ic1);
        let names = moved.filter_map(|it| it.name.split('+').next());
        system
            .place
            .extend(names.map(|name| Placement { service: name.into(), class: Class::Ic2 }));
    }
    let (overlays, without_ic1) = (row.overlays, row.without_ic1);
    Ok((Build::Tessera { features: layout.features, overlays, without_ic1 }, system))
}

/// The row `restart/nvme`, in guest time.
pub fn restart_time(system: &SystemOptions) -> Result<Duration> {
    let system = system::overlay("linux-nvme", system)?;
    let costs = measure::boot(Kernel::Tessera, system, &[Operation::Restart])?;
    Ok(Duration::from_nanos(costs[0].instructions as u64))
}

/// The instructions of some of the `linux/` rows, each given with how often to do it.
pub fn hot_paths(system: SystemOptions, paths: &[(&'static str, u32)]) -> Result<Vec<f64>> {
    let operations =
        Vec::from_iter(paths.iter().map(|&(name, count)| Operation::Linux(name, count)));
    Ok(measure::boot(Kernel::Tessera, system, &operations)?
        .iter()
        .map(|it| it.instructions)
        .collect())
}

/// Returns the exit status. A missed target is reported, and is no failure.
pub fn command(Arguments { filter, json, chart, system }: &Arguments) -> Result<u8> {
    let (layout, mut rows) = (Layout::resolve(system)?, rows::all(system.board));
    let names: Vec<_> = rows.iter().map(|row| row.name.clone()).collect();
    let is_chosen = |row: &Row| {
        filter.as_deref().unwrap_or_default().split(',').any(|it| row.name.contains(it))
    };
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
    let ablations = summary::ablations(&results).unwrap_or_default();
    println!("{}{ablations}\n{}{CAVEAT}", report::table(&results), summary::means(&results));
    let usual = || {
        cargo::output_folder()
            .map(|it| it.join(format!("bench-{}-{}.svg", layout.name, system.board)))
    };
    let path = chart.clone().map_or_else(usual, Ok)?;
    fs::write(&path, chart::draw(&results, &format!("{} on {}", layout.name, system.board)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    host::note(format_args!("the chart is {}", path.display()));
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
