//! The energy model of a system file: its `[[power.clusters]]`.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tessera_abi::bundle::{Cluster, Point};
use tessera_abi::layout::MAX_CPUS;

use super::At;

/// A hundred gigahertz, and a kilowatt.
const MOST_MEGAHERTZ: u32 = 100_000;
const MOST_MILLIWATTS: u32 = 1_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ClusterTable {
    cores: Vec<u32>,
    capacity: u32,
    points: Vec<PointTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { megahertz = 600, milliwatts = 40 }")]
struct PointTable {
    megahertz: u32,
    milliwatts: u32,
}

pub fn clusters(tables: impl Iterator<Item = At<ClusterTable>>) -> Result<Vec<At<Cluster>>> {
    let (mut clusters, mut taken) = (Vec::new(), 0);
    for At { value: ClusterTable { cores, capacity, points }, origin } in tables {
        ensure!(!cores.is_empty(), "{origin}: a cluster has no `cores`");
        ensure!(capacity != 0, "{origin}: `capacity` is at least 1");
        let mut cluster = Cluster { capacity, ..Cluster::default() };
        for core in cores {
            ensure!(
                core < MAX_CPUS as u32,
                "{origin}: there is no core {core}; they are 0 to {}",
                MAX_CPUS - 1
            );
            ensure!(taken & 1 << core == 0, "{origin}: core {core} is named twice");
            (cluster.cores, taken) = (cluster.cores | 1 << core, taken | 1 << core);
        }
        let most = Cluster::MAX_POINTS;
        ensure!(
            (1..=most).contains(&points.len()),
            "{origin}: a cluster has from 1 to {most} `points`"
        );
        if let Some([a, b]) = points.windows(2).find(|pair| pair[0].megahertz >= pair[1].megahertz)
        {
            bail!(
                "{origin}: `points` go by rising frequency, but {} follows {}",
                b.megahertz,
                a.megahertz
            );
        }
        for (place, PointTable { megahertz, milliwatts }) in cluster.points.iter_mut().zip(points) {
            let ranges = [
                ("megahertz", megahertz, MOST_MEGAHERTZ),
                ("milliwatts", milliwatts, MOST_MILLIWATTS),
            ];
            for (key, value, most) in ranges {
                ensure!(
                    (1..=most).contains(&value),
                    "{origin}: `{key}` is from 1 to {most}, not {value}"
                );
            }
            *place = Point { kilohertz: megahertz * 1000, microwatts: milliwatts * 1000 };
        }
        clusters.push(At { value: cluster, origin });
    }
    Ok(clusters)
}

/// As `cargo xtask layout` shows it.
pub fn describe(cluster: &Cluster) -> String {
    let cores = (0..MAX_CPUS).filter(|core| cluster.cores & 1 << core != 0);
    let point = |it: &Point| format!("{} MHz at {} mW", it.kilohertz / 1000, it.microwatts / 1000);
    let (cores, points) = (cores.map(|core| core.to_string()), cluster.points().iter().map(point));
    format!("cores {}: capacity {}; {}", super::list(cores), cluster.capacity, super::list(points))
}
