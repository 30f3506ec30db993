//! Which Cargo features a system is built with.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::file::{At, Description};
use super::machine::VIRTUAL_MACHINES;
use super::tee::SECURE;
use super::{KERNEL, SERVICES, suggest};
use crate::board::Board;
use crate::cargo::Package;
use crate::options::SystemOptions;

/// Features that put two services in one image.
pub const COALESCING: [(&str, [&str; 2]); 1] = [("coalesce-fs-mm", ["fs", "mem"])];
/// The first of each pair works only with the second.
const NEEDS: [(&str, &str); 3] = [
    (VIRTUAL_MACHINES, MONITOR),
    ("shared-page-cache", "coalesce-fs-mm"),
    (MONITOR_TRAPS, MONITOR),
];
const STANDARD: [&str; 5] =
    ["coalesce-fs-mm", "shared-page-cache", "kernel-paging", MONITOR, MONITOR_TRAPS];
pub const MONITOR: &str = "monitor";
pub const MONITOR_TRAPS: &str = "monitor-traps";
/// What `--unguard` needs of the kernel.
const GUARD_SWITCHES: &str = "guard-switches";

/// The features that are on, each with what turned it on.
pub fn resolve(
    system: &Description,
    options: &SystemOptions,
    packages: &[Package],
) -> Result<BTreeMap<String, String>> {
    let named =
        system.services.iter().filter_map(|service| Some(&*service.package.as_ref()?.value));
    let used: BTreeSet<&str> = named.chain([KERNEL, SERVICES]).collect();
    let declared =
        packages.iter().filter(|p| used.contains(&*p.name)).flat_map(|p| p.features.keys());
    let known: BTreeSet<&str> =
        declared.map(String::as_str).filter(|&name| name != "default").chain(STANDARD).collect();

    let option = |names: &[String], origin: &str| -> Vec<_> {
        let names = names.iter().filter(|name| !name.is_empty());
        names.map(|name| At { value: name.clone(), origin: origin.to_owned() }).collect()
    };
    let (added, removed) =
        (option(&options.features, "--features"), option(&options.without, "--without"));
    for At { value, origin } in
        [&system.features, &system.without, &added, &removed].into_iter().flatten()
    {
        ensure!(
            known.contains(&**value),
            "{origin}: unknown feature `{value}`; {}",
            suggest(value, &known)
        );
    }

    let defaults = system.features.iter().filter(|_| !options.no_default_features);
    let mut on: BTreeMap<_, _> = defaults
        .chain(&added)
        .map(|feature| (feature.value.clone(), feature.origin.clone()))
        .collect();
    for At { value, .. } in &removed {
        ensure!(!options.features.contains(value), "`{value}` is in both --features and --without");
        on.remove(value);
    }
    if !options.unguard.is_empty() {
        on.insert(GUARD_SWITCHES.to_owned(), "--unguard".to_owned());
    }
    match (system.tee.is_some(), on.get(SECURE), on.get(MONITOR)) {
        (false, Some(origin), _) => {
            bail!("{origin}: the feature `{SECURE}` comes with a [tee] table")
        }
        (true, _, Some(origin)) => bail!("{origin}: the secure world has no EL2 for `{MONITOR}`"),
        (true, ..) => _ = on.insert(SECURE.to_owned(), "[tee]".to_owned()),
        _ => {}
    }
    if let Some(At { origin, .. }) = system.services.iter().find_map(|it| it.machine.as_ref()) {
        on.insert(VIRTUAL_MACHINES.to_owned(), origin.clone());
    }
    for (feature, needed) in NEEDS {
        if let Some(origin) = on.get(feature).filter(|_| !on.contains_key(needed)) {
            bail!(
                "{origin}: the feature `{feature}` needs `{needed}`; have both, or leave out both"
            );
        }
    }
    if let Some(origin) = on.get(MONITOR_TRAPS).filter(|_| options.board == Board::Pc) {
        bail!("{origin}: the feature `{MONITOR_TRAPS}` needs Arm's EL2, which the board pc lacks");
    }
    Ok(on)
}
