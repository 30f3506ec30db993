//! Trying seed after seed, and saying which one failed.

use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::Mutator;

const USUAL_SEEDS: u64 = 4;
/// One seed's work takes well under a second.
const HANG: Duration = Duration::from_secs(60);
/// The most bytes of an input that a report shows.
const SHOWN: usize = 2048;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} is `{value}`, which is not a number")))
}

/// `usual` seeds from 0, unless `TESSERA_SEEDS` gives how many or `TESSERA_FIRST_SEED` where to start.
pub fn seeds(usual: u64) -> Range<u64> {
    let first = setting("TESSERA_FIRST_SEED").unwrap_or(0);
    first..first.saturating_add(setting("TESSERA_SEEDS").unwrap_or(usual))
}

fn replay(seed: u64) -> String {
    format!("TESSERA_FIRST_SEED={seed} TESSERA_SEEDS=1 repeats it")
}

/// Runs `work` for each seed. If one never ends, it ends the program.
fn each_seed(mut work: impl FnMut(u64)) {
    let (begin, begun) = mpsc::channel();
    let test = thread::current().name().unwrap_or("a test").to_owned();
    thread::spawn(move || {
        let mut seed = 0;
        loop {
            match begun.recv_timeout(HANG) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        // The harness would hold back what `eprintln!` prints.
        let _ = writeln!(std::io::stderr(), "{test} hangs with seed {seed}; {}", replay(seed));
        std::process::exit(101);
    });
    for seed in seeds(USUAL_SEEDS) {
        begin.send(seed).expect("the watchdog outlives the search");
        work(seed);
    }
}

/// Runs `case` this many times for each seed. It returns whether its input was accepted, and at least
/// one in a hundred must go each way: a search that only ever meets a reader's first check fails.
pub fn fuzz(cases: u32, mut case: impl FnMut(&mut Mutator) -> bool) {
    let (mut accepted, mut all) = (0_u64, 0);
    each_seed(|seed| {
        let mut mutator = Mutator::new(seed);
        for nth in 0..cases {
            let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| case(&mut mutator))) else {
                let shown = mutator.last[..mutator.last.len().min(SHOWN)].escape_ascii();
                panic!(
                    "case {nth} of seed {seed} failed; {}. Its input: \"{shown}\"",
                    replay(seed)
                );
            };
            (accepted, all) = (accepted + u64::from(is_accepted), all + 1);
        }
    });
    let report = format!("{accepted} of {all} inputs were accepted");
    assert!(accepted.min(all - accepted) >= all / 100, "{report}");
    println!("{report}");
}

/// Checks `property` on this many values for each seed, and reports the smallest that it fails on.
#[cfg(feature = "proptest")]
pub fn holds<S: proptest::strategy::Strategy>(cases: u32, values: S, property: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    each_seed(|seed| {
        let (rng_seed, failure_persistence) = (RngSeed::Fixed(seed), None);
        let config = Config { cases, rng_seed, failure_persistence, ..Config::default() };
        let outcome = TestRunner::new(config).run(&values, |value| {
            property(value);
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("seed {seed} failed; {}. {error}", replay(seed)));
    });
}
