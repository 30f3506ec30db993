//! The congestion window: Reno (RFC 5681) and CUBIC (RFC 9438), in whole numbers.
//!
//! smoltcp's CUBIC needs `std`'s floating point, and both of its controllers start from 2 KiB and
//! leave recovery at the first partial acknowledgement.

use tessera_runtime::Instant;

use crate::timers::MILLISECOND;

/// RFC 6928.
const INITIAL_SEGMENTS: usize = 10;
/// 1 / C, for segments and milliseconds.
const CUBE_SCALE: u64 = 2_500_000_000;
/// The curve is followed this far from its plateau, in milliseconds. Its cube must not overflow.
const FURTHEST: i64 = 200_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Cubic,
    Reno,
}

impl Algorithm {
    /// In the order of the values of `Opt::Congestion`.
    pub const ALL: [(Self, &str); 2] = [(Self::Cubic, "cubic"), (Self::Reno, "reno")];
}

/// CUBIC's time without a loss.
struct Epoch {
    start: Instant,
    /// The window at the curve's plateau, and how many milliseconds it takes to get there.
    plateau: usize,
    rise: i64,
    /// What Reno would have by now.
    friendly: usize,
}

pub struct Congestion {
    pub algorithm: Algorithm,
    /// In bytes, as are the rest.
    pub window: usize,
    pub threshold: usize,
    /// The window before the last loss.
    peak: usize,
    epoch: Option<Epoch>,
    /// What Reno has earned towards another byte.
    remainder: usize,
}

fn cube_root(cube: u64) -> u64 {
    let bits = (0..21).rev().map(|bit| 1_u64 << bit);
    bits.fold(0, |root, bit| if (root | bit).pow(3) <= cube { root | bit } else { root })
}

impl Congestion {
    pub fn new(segment: usize) -> Self {
        let (window, threshold) = (INITIAL_SEGMENTS * segment, usize::MAX);
        Self { algorithm: Algorithm::Cubic, window, threshold, peak: 0, epoch: None, remainder: 0 }
    }

    /// After `acked` bytes have arrived from a sender that the window was holding back.
    #[inline]
    pub fn grow(&mut self, acked: usize, segment: usize, now: Instant, round_trip: u64) {
        if self.window < self.threshold {
            self.window = (self.window + acked).min(self.threshold);
        } else if self.algorithm == Algorithm::Reno {
            let earned = self.remainder + acked.min(self.window) * segment;
            (self.window, self.remainder) =
                (self.window + earned / self.window, earned % self.window);
        } else {
            self.follow_curve(acked.min(self.window), segment, now, round_trip);
        }
    }

    fn follow_curve(&mut self, acked: usize, segment: usize, now: Instant, round_trip: u64) {
        let (window, peak) = (self.window, self.peak);
        let epoch = self.epoch.get_or_insert_with(|| {
            let plateau = peak.max(window);
            let rise = cube_root((plateau - window) as u64 * CUBE_SCALE / segment as u64) as i64;
            Epoch { start: now, plateau, rise, friendly: window }
        });
        // Section 4.3: 9/17 of a segment in each round trip, and a whole one past the peak.
        let share = if epoch.friendly < peak { 9 } else { 17 };
        epoch.friendly += acked * segment * share / (17 * window);
        let elapsed = (now.0 + round_trip).saturating_sub(epoch.start.0) / MILLISECOND;
        let offset = (elapsed as i64 - epoch.rise).clamp(-FURTHEST, FURTHEST);
        let climb = offset.pow(3) / (CUBE_SCALE as i64 / 1000) * segment as i64 / 1000;
        let target = epoch.plateau.saturating_add_signed(climb as isize);
        let step = (target.clamp(window, window + window / 2) - window) * acked / window;
        self.window = (window + step).max(epoch.friendly);
    }

    /// After a loss, once for each window of data.
    pub fn shrink(&mut self, segment: usize) {
        // Section 4.7: a flow that is losing ground makes room for others sooner.
        self.peak = if self.window < self.peak { self.window * 17 / 20 } else { self.window };
        let tenths = if self.algorithm == Algorithm::Cubic { 7 } else { 5 };
        self.threshold = (self.window * tenths / 10).max(2 * segment);
        (self.window, self.epoch) = (self.threshold, None);
    }

    /// After a time-out.
    pub fn collapse(&mut self, segment: usize) {
        (self.window, self.epoch) = (segment, None);
    }

    /// After a pause, when the window no longer says anything about the path.
    pub fn restart(&mut self, segment: usize) {
        self.threshold = self.threshold.max(self.window / 4 * 3);
        (self.window, self.epoch) = (self.window.min(INITIAL_SEGMENTS * segment), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: usize = 1000;
    const ROUND_TRIP: u64 = 100 * MILLISECOND;

    /// The window in segments after each round trip, from a loss at 1,000 segments.
    fn after_a_loss(algorithm: Algorithm) -> Vec<usize> {
        let mut congestion =
            Congestion { algorithm, window: 1000 * SEGMENT, ..Congestion::new(SEGMENT) };
        congestion.shrink(SEGMENT);
        let round = |round| {
            for _ in 0..congestion.window / SEGMENT {
                congestion.grow(SEGMENT, SEGMENT, Instant(round * ROUND_TRIP), ROUND_TRIP);
            }
            congestion.window / SEGMENT
        };
        (0..200).map(round).collect()
    }

    #[test]
    fn reno_halves_and_then_adds_a_segment_in_each_round_trip() {
        let windows = after_a_loss(Algorithm::Reno);
        assert!((500..=501).contains(&windows[0]) && (585..=600).contains(&windows[99]));
    }

    #[test]
    fn cubic_follows_the_curve_of_the_standard() {
        let rise = (300.0_f64 / 0.4).cbrt();
        for (round, window) in after_a_loss(Algorithm::Cubic).into_iter().enumerate() {
            let expected = 1000.0 + 0.4 * (round as f64 / 10.0 - rise).powi(3);
            assert!((window as f64 / expected - 1.0).abs() < 0.02, "{window} in round {round}");
        }
    }
}
