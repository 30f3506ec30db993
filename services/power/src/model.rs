//! From clusters as they are described to the numbers that the core goes by.

use alloc::vec::Vec;

use tessera_interfaces::power::{Cluster, FULL_CAPACITY, Point};

/// The step between the frequencies of a clock that has no model, at least.
const STEP_KILOHERTZ: u32 = 100_000;

/// Keeps the cores that `exist`, each in one cluster, and scales the capacities.
pub fn fit(mut clusters: Vec<Cluster>, mut exist: u32) -> Vec<Cluster> {
    clusters.retain_mut(|cluster| {
        cluster.cores &= exist;
        exist &= !cluster.cores;
        cluster.cores != 0
    });
    let most = u64::from(clusters.iter().map(|it| it.capacity).max().unwrap_or(0));
    for cluster in &mut clusters {
        let scaled = (u64::from(cluster.capacity) * u64::from(FULL_CAPACITY)).checked_div(most);
        cluster.capacity = scaled.map_or(FULL_CAPACITY, |scaled| scaled.max(1) as u32);
    }
    clusters
}

/// Whether placing threads by them could make a difference.
pub fn can_steer(clusters: &[Cluster], exist: u32) -> bool {
    let differs =
        |pair: &[Cluster]| (pair[0].capacity, pair[0].points) != (pair[1].capacity, pair[1].points);
    clusters.iter().fold(0, |all, it| all | it.cores) == exist && clusters.windows(2).any(differs)
}

/// Even steps over a clock's range, with no power known.
pub fn points_in(lowest: u32, highest: u32) -> [Point; Cluster::MAX_POINTS] {
    let span = highest.saturating_sub(lowest);
    let step = span.div_ceil(Cluster::MAX_POINTS as u32 - 1).next_multiple_of(STEP_KILOHERTZ);
    let steps = span.div_ceil(step.max(1));
    core::array::from_fn(|nth| match nth as u32 {
        nth if nth > steps => Point::default(),
        nth => Point { kilohertz: lowest.saturating_add(nth * step).min(highest), microwatts: 0 },
    })
}

/// Leaves a cluster the point that firmware starts it at, since nothing can change that.
pub fn keep_highest(cluster: &mut Cluster) {
    let highest = cluster.points().last().copied().unwrap_or_default();
    cluster.points = Default::default();
    cluster.points[0] = highest;
}

/// A core's record in the energy token, but for its capacity.
#[derive(Debug, PartialEq)]
pub struct Figures {
    pub speed: u32,
    pub power: u32,
    pub cost: u32,
}

/// At a frequency between two points, a core draws what it does at the higher one.
pub fn figures(cluster: &Cluster, kilohertz: u32) -> Figures {
    let (points, capacity) = (cluster.points(), u64::from(cluster.capacity));
    let highest = points.last().copied().unwrap_or_default();
    let point = points.iter().find(|it| it.kilohertz >= kilohertz).unwrap_or(&highest);
    let speed = (capacity * u64::from(kilohertz)).checked_div(highest.kilohertz.into());
    let speed = speed.unwrap_or(capacity).clamp(1, capacity.max(1)) as u32;
    // With no power known, the slower core is taken to be the more efficient.
    let cost = if point.microwatts == 0 { cluster.capacity } else { point.microwatts / speed };
    Figures { speed, power: point.microwatts, cost }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// `points` are megahertz and milliwatts.
    pub fn cluster(cores: u32, capacity: u32, points: &[(u32, u32)]) -> Cluster {
        let mut cluster = Cluster { cores, capacity, ..Cluster::default() };
        for (place, &(megahertz, milliwatts)) in cluster.points.iter_mut().zip(points) {
            *place = Point { kilohertz: megahertz * 1000, microwatts: milliwatts * 1000 };
        }
        cluster
    }

    #[test]
    fn a_model_is_cut_to_the_cores_that_exist_and_scaled_to_the_fastest_of_them() {
        let described =
            [(0b11, 100), (0b1110, 200), (0xf0, 800)].map(|it| cluster(it.0, it.1, &[]));
        let fitted = fit(described.into(), 0b111);
        assert_eq!(fitted, [cluster(0b11, 512, &[]), cluster(0b100, 1024, &[])]);
        assert!(can_steer(&fitted, 0b111) && !can_steer(&fitted, 0b1111));
        assert!(!can_steer(&[cluster(1, 9, &[]), cluster(2, 9, &[])], 0b11));
    }

    #[test]
    fn a_range_has_both_of_its_ends_and_fits() {
        let megahertz = |lowest: u32, highest: u32| -> Vec<_> {
            let whole =
                Cluster { points: points_in(lowest * 1000, highest * 1000), ..Cluster::default() };
            whole.points().iter().map(|it| it.kilohertz / 1000).collect()
        };
        assert_eq!(megahertz(700, 700), [700]);
        assert_eq!(megahertz(600, 850), [600, 700, 800, 850]);
        assert_eq!(megahertz(100, 4000).last_chunk(), Some(&[3700, 4000]));
    }

    #[test]
    fn speed_follows_the_frequency_and_cost_is_power_over_speed() {
        let little = cluster(1, 400, &[(500, 40), (1000, 120)]);
        assert_eq!(figures(&little, 500_000), Figures { speed: 200, power: 40_000, cost: 200 });
        assert_eq!(figures(&little, 750_000), Figures { speed: 300, power: 120_000, cost: 400 });
        assert_eq!(figures(&cluster(1, 400, &[]), 0), Figures { speed: 400, power: 0, cost: 400 });
    }
}
