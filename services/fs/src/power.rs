//! What procfs and sysfs show of the energy model and of frequencies, by Linux's names.

use alloc::format;

use tessera_interfaces::Result;
use tessera_interfaces::power::{ClusterState, FULL_CAPACITY, Governor, Point, Power};
use tessera_runtime::{Errno, Peer, info};

use crate::Fs;
use crate::filesystem::Link;
use crate::generated::{Text, number};
use crate::synthetic::{Family, Ids, Item, Owner};

static POWER: Peer<dyn Power> = Peer::new();

const GOVERNORS: [(&str, Governor); 3] = [
    ("ondemand", Governor::OnDemand),
    ("performance", Governor::Performance),
    ("powersave", Governor::PowerSave),
];

fn state_of(core: u32) -> Result<ClusterState> {
    let mut state = ClusterState::default();
    POWER.cluster(core, &mut state).map(|_| state)
}

/// A policy is named for the first core of a cluster whose frequency is known.
fn is_policy(core: u32) -> bool {
    state_of(core).is_ok_and(|it| it.kilohertz != 0 && it.cluster.cores.trailing_zeros() == core)
}

pub static POLICIES: Family = Family {
    level: 0,
    list: |_, _, from, into| {
        let policies = (from..info().cpus).filter(|&core| is_policy(core));
        Ok(into.iter_mut().zip(policies).map(|(slot, core)| *slot = core).count())
    },
    owner: |_, [core, ..]| is_policy(core).then(Owner::default).ok_or(Errno::ENOENT),
    member: Item::directory("policy", POLICY),
};

static POLICY: &[Item] = &[
    Item::file("affected_cpus", cores),
    Item::file("cpuinfo_cur_freq", |_, [it, ..], text| {
        writeln!(text, "{}", state_of(it)?.kilohertz)
    }),
    Item::file("cpuinfo_max_freq", |_, ids, text| frequency(ids, <[_]>::last, text)),
    Item::file("cpuinfo_min_freq", |_, ids, text| frequency(ids, <[_]>::first, text)),
    Item::file("related_cpus", cores),
    Item::file("scaling_available_frequencies", |_, [core, ..], text| {
        list(state_of(core)?.cluster.points().iter().map(|point| point.kilohertz), text)
    }),
    Item::file("scaling_available_governors", |_, _, text| list(GOVERNORS.map(|it| it.0), text)),
    Item::file("scaling_cur_freq", |_, [core, ..], text| {
        writeln!(text, "{}", state_of(core)?.wanted_kilohertz)
    }),
    Item::setting("scaling_governor", governor, set_governor),
    Item::file("scaling_max_freq", |_, ids, text| frequency(ids, <[_]>::last, text)),
    Item::file("scaling_min_freq", |_, ids, text| frequency(ids, <[_]>::first, text)),
];

fn list(items: impl IntoIterator<Item = impl core::fmt::Display>, text: &mut Text) -> Result<()> {
    for (nth, item) in items.into_iter().enumerate() {
        write!(text, "{}{item}", if nth == 0 { "" } else { " " })?;
    }
    writeln!(text)
}

fn cores(_: &Fs, [core, ..]: Ids, text: &mut Text) -> Result<()> {
    let mask = state_of(core)?.cluster.cores;
    list((0..info().cpus).filter(|core| mask & 1 << core != 0), text)
}

fn frequency([core, ..]: Ids, pick: fn(&[Point]) -> Option<&Point>, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", pick(state_of(core)?.cluster.points()).ok_or(Errno::ENODEV)?.kilohertz)
}

fn governor(_: &Fs, [core, ..]: Ids, text: &mut Text) -> Result<()> {
    let governor = POWER.cluster(core, &mut ClusterState::default())?;
    list(GOVERNORS.iter().filter(|it| it.1 == governor).map(|it| it.0), text)
}

fn set_governor(_: &Fs, [core, ..]: Ids, written: &[u8]) -> Result<()> {
    let named = GOVERNORS.iter().find(|it| it.0.as_bytes() == written.trim_ascii());
    POWER.set_governor(core, named.ok_or(Errno::EINVAL)?.1)
}

/// It leads nowhere if the core's frequency is not known.
pub fn policy_link(_: &Fs, [core, ..]: Ids) -> Result<Link<'static>> {
    let first = state_of(core).map_or(core, |it| it.cluster.cores.trailing_zeros());
    Ok(Link::Path(format!("../cpufreq/policy{first}").into_bytes().into()))
}

pub fn capacity(_: &Fs, [core, ..]: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", state_of(core).map_or(FULL_CAPACITY, |it| it.cluster.capacity))
}

pub fn steers(_: &Fs, _: Ids, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", u8::from(POWER.steers() == Ok(true)))
}

pub fn set_steering(_: &Fs, _: Ids, written: &[u8]) -> Result<()> {
    match number::<u32>(written)? {
        on @ ..=1 => POWER.set_steering(on == 1),
        _ => Err(Errno::EINVAL),
    }
}
