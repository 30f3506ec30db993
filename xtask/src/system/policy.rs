//! What init goes by when a domain hangs or keeps failing: `watchdog`, `backoff` and `give-up-after`.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tessera_abi::bundle::Policy;

use super::Restart;
use super::place::Group;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
/// Longer than honest work goes without progress, even under emulation on a busy host.
const WATCHDOG: u64 = 10 * SECOND;
/// Five ticks. The tick is what notices an endless loop.
const LEAST_WATCHDOG: Period = Period(20 * MILLISECOND);
/// Less than fs waits for a disk's container.
const BACKOFF: u64 = 5 * SECOND;
const LONGEST: Period = Period(3600 * SECOND);

/// In nanoseconds; 0 is `"off"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(u64);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let in_units =
            |(suffix, unit)| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(unit);
        match [("ms", MILLISECOND), ("s", SECOND)].into_iter().find_map(in_units) {
            Some(nanos) if (1..=LONGEST.0).contains(&nanos) => Ok(Self(nanos)),
            None if text == "off" => Ok(Self(0)),
            _ => Err(format!(
                "`{text}` is not a period; write \"off\", or a whole number with `ms` or `s`, from \"1ms\" to \"{LONGEST}\""
            )),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            0 => f.write_str("off"),
            nanos if nanos.is_multiple_of(SECOND) => write!(f, "{}s", nanos / SECOND),
            nanos => write!(f, "{}ms", nanos / MILLISECOND),
        }
    }
}

pub fn of(group: &Group, restart: Restart) -> Result<Policy> {
    let (name, restarts) = (group.joined("+"), restart == Restart::Restart);
    let watchdog = group.agreed("watchdog", |it| &it.watchdog)?;
    if let Some(given) = watchdog.as_ref().filter(|it| it.value.0 != 0) {
        let origin = &given.origin;
        ensure!(
            given.value.0 >= LEAST_WATCHDOG.0,
            "{origin}: `watchdog` is at least {LEAST_WATCHDOG}"
        );
        ensure!(!group.0.iter().any(|it| it.name == "init"), "{origin}: init cannot watch itself");
    }
    let give_up_after = group.agreed("give-up-after", |it| &it.give_up_after)?;
    if let Some(given) = &give_up_after {
        let origin = &given.origin;
        ensure!(given.value >= 1, "{origin}: `give-up-after` is at least 1");
        ensure!(restarts, "{origin}: `give-up-after` needs `restart = \"restart\"` for {name}");
    }
    Ok(Policy {
        watchdog: watchdog.map_or(if restarts { WATCHDOG } else { 0 }, |it| it.value.0),
        longest_pause: group.agreed("backoff", |it| &it.backoff)?.map_or(BACKOFF, |it| it.value.0),
        give_up_after: give_up_after.map_or(0, |it| it.value.into()),
    })
}

/// As the keys would give it.
pub fn describe(&Policy { watchdog, longest_pause, give_up_after }: &Policy) -> String {
    let limit = if give_up_after == 0 { "never".to_owned() } else { give_up_after.to_string() };
    format!(
        "watchdog {}; backoff {}; give-up-after {limit}",
        Period(watchdog),
        Period(longest_pause)
    )
}
