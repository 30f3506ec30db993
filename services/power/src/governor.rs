//! Choosing a cluster's frequency.

use tessera_interfaces::power::{Cluster, Governor};

/// The nanoseconds between two choices. A core's busy time is up to a tick old, so this is several.
pub const PERIOD: u64 = 20_000_000;
/// A core that is busy for this many hundredths of the time may need any amount more.
const SATURATED: u64 = 80;

/// The busiest core has run for `busy` hundredths of the last period, at `kilohertz`.
pub fn choose(governor: Governor, cluster: &Cluster, kilohertz: u32, busy: u64) -> u32 {
    let needed = match governor {
        Governor::PowerSave => 0,
        Governor::OnDemand if busy < SATURATED => u64::from(kilohertz) * busy / SATURATED,
        Governor::OnDemand | Governor::Performance => u64::MAX,
    };
    let points = cluster.points();
    let enough = points.iter().find(|point| u64::from(point.kilohertz) >= needed);
    enough.or(points.last()).map_or(0, |point| point.kilohertz)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tests::cluster;

    #[test]
    fn on_demand_settles_at_the_lowest_frequency_with_room_to_spare() {
        let cluster = cluster(1, 1024, &[(600, 0), (1000, 0), (1500, 0)]);
        // Work that would fill a core at this many megahertz.
        for (work, settled) in [(0, 600), (450, 600), (500, 1000), (790, 1000), (1400, 1500)] {
            for start in [600_000, 1_500_000] {
                let next = |&now: &u32| {
                    Some(choose(Governor::OnDemand, &cluster, now, work * 100_000 / u64::from(now)))
                };
                let chosen: Vec<_> = core::iter::successors(Some(start), next).take(6).collect();
                assert_eq!(chosen[3..], [settled * 1000; 3], "{work} from {start}");
            }
        }
    }

    #[test]
    fn the_other_governors_ignore_the_load() {
        let cluster = cluster(1, 1024, &[(600, 0), (1500, 0)]);
        assert_eq!(choose(Governor::Performance, &cluster, 600_000, 0), 1_500_000);
        assert_eq!(choose(Governor::PowerSave, &cluster, 1_500_000, 100), 600_000);
    }
}
