//! How long to wait before a restart, so that a service which keeps failing leaves the cores to others.

use tessera_runtime::abi::bundle::Policy;

const MILLISECOND: u64 = 1_000_000;
/// A service that lasts this long was sound.
const SOUND_LIFE: u64 = 1000 * MILLISECOND;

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
    early_ends: u64,
}

impl Pace {
    /// In nanoseconds, as is `cost`, which is how long its last start took. The first early end is free.
    /// `None` if it is time to give up.
    pub fn pause(&mut self, policy: &Policy, end: End, cost: u64) -> Option<u64> {
        self.distrust = match end {
            End::Killed | End::Faulted(SOUND_LIFE..) => 0,
            End::Faulted(_) => self.distrust.saturating_add(1),
            End::FailedToStart => self.distrust.saturating_mul(2).saturating_add(1),
        };
        self.early_ends = if self.distrust == 0 { 0 } else { self.early_ends + 1 };
        let pause = self.distrust.saturating_sub(1).saturating_mul(cost.max(MILLISECOND));
        let gives_up = (1..=self.early_ends).contains(&policy.give_up_after);
        (!gives_up).then_some(pause.min(policy.longest_pause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Policy =
        Policy { watchdog: 0, longest_pause: 5000 * MILLISECOND, give_up_after: 0 };
    const EARLY: End = End::Faulted(0);

    fn pauses<const N: usize>(policy: Policy, ends: [End; N]) -> [Option<u64>; N] {
        let mut pace = Pace::default();
        ends.map(|end| Some(pace.pause(&policy, end, 10 * MILLISECOND)? / MILLISECOND))
    }

    #[test]
    fn early_faults_wait_longer_and_longer_until_a_sound_life_or_a_kill() {
        for fresh_start in [End::Faulted(SOUND_LIFE), End::Killed] {
            let ends = [EARLY, EARLY, EARLY, fresh_start, EARLY, EARLY];
            assert_eq!(pauses(USUAL, ends), [0, 10, 20, 0, 0, 10].map(Some));
        }
    }

    #[test]
    fn failed_starts_double_the_pause_up_to_a_limit() {
        let pauses = pauses(USUAL, [End::FailedToStart; 100]);
        assert_eq!(pauses[..4], [0, 20, 60, 140].map(Some));
        assert!(pauses[9..].iter().all(|&pause| pause == Some(5000)));
    }

    #[test]
    fn without_back_off_there_is_no_pause() {
        let policy = Policy { longest_pause: 0, ..USUAL };
        assert_eq!(pauses(policy, [EARLY, EARLY, End::FailedToStart]), [Some(0); 3]);
    }

    #[test]
    fn only_early_ends_in_a_row_count_towards_giving_up() {
        let ends = [EARLY, EARLY, End::Killed, EARLY, End::FailedToStart, EARLY];
        let pauses = pauses(Policy { give_up_after: 3, ..USUAL }, ends);
        assert_eq!(pauses.iter().position(Option::is_none), Some(5));
    }
}
