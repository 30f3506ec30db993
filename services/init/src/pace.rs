//! How long to wait before a restart, so that a service which keeps failing leaves the cores to others.

const MILLISECOND: u64 = 1_000_000;
/// A service that lasts this long was sound.
const SOUND_LIFE: u64 = 1000 * MILLISECOND;
/// Less than fs waits for a disk's container.
const LONGEST_PAUSE: u64 = 5000 * MILLISECOND;

/// How a service's life ended.
#[derive(Clone, Copy)]
pub enum End {
    /// Somebody asked for that, so it says nothing of the service.
    Killed,
    /// A fault, so many nanoseconds after its start was over.
    Faulted(u64),
    FailedToStart,
}

#[derive(Default)]
pub struct Pace {
    /// Grows with each early end in a row, and doubles with each start that fails.
    distrust: u64,
}

impl Pace {
    /// In nanoseconds, as is `cost`, which is how long its last start took. The first early end is free.
    pub fn pause(&mut self, end: End, cost: u64) -> u64 {
        self.distrust = match end {
            End::Killed | End::Faulted(SOUND_LIFE..) => 0,
            End::Faulted(_) => self.distrust.saturating_add(1),
            End::FailedToStart => self.distrust.saturating_mul(2).saturating_add(1),
        };
        self.distrust.saturating_sub(1).saturating_mul(cost.max(MILLISECOND)).min(LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses<const N: usize>(pace: &mut Pace, ends: [End; N]) -> [u64; N] {
        ends.map(|end| pace.pause(end, 10 * MILLISECOND) / MILLISECOND)
    }

    #[test]
    fn early_faults_wait_longer_and_longer_until_a_sound_life_or_a_kill() {
        let (pace, early) = (&mut Pace::default(), End::Faulted(0));
        for fresh_start in [End::Faulted(SOUND_LIFE), End::Killed] {
            assert_eq!(pauses(pace, [early, early, early, fresh_start]), [0, 10, 20, 0]);
        }
    }

    #[test]
    fn failed_starts_double_the_pause_up_to_a_limit() {
        let pauses = pauses(&mut Pace::default(), [End::FailedToStart; 100]);
        assert_eq!(pauses[..4], [0, 20, 60, 140]);
        assert!(pauses[9..].iter().all(|&pause| pause == 5000));
    }
}
