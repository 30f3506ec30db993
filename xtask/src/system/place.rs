//! Groups services into domains, and gives each domain its class.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Context, Result, bail, ensure};
use tessera_abi::bundle::Grants;

use super::features::COALESCING;
use super::file::{At, Description, SHIM, Service};
use super::{Class, suggest};
use crate::options::Placement;

/// The services of one domain, sorted by name.
pub struct Group<'a>(pub Vec<&'a Service>);

impl Group<'_> {
    pub fn joined(&self, separator: &str) -> String {
        self.0.iter().map(|service| &*service.name).collect::<Vec<_>>().join(separator)
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|service| service.name == name)
    }

    /// The value of `key`, on which the members that give one must agree.
    pub fn agreed<T: Clone + PartialEq + Display>(
        &self,
        key: &str,
        get: impl Fn(&Service) -> &Option<At<T>>,
    ) -> Result<Option<At<T>>> {
        let mut given =
            self.0.iter().filter_map(|&service| Some((&service.name, get(service).as_ref()?)));
        let Some((first, one)) = given.next() else { return Ok(None) };
        if let Some((second, other)) = given.find(|(_, other)| other.value != one.value) {
            bail!(
                "{}: {second} has {key} `{}`, but is coalesced with {first}, which has `{}` ({})",
                other.origin,
                other.value,
                one.value,
                one.origin
            );
        }
        Ok(Some(one.clone()))
    }

    pub fn class(&self, placements: &[Placement]) -> Result<At<Class>> {
        if let Some(Service { name, origin, .. }) = self.0.iter().find(|s| s.class.is_none()) {
            bail!("{origin}: the new service `{name}` needs a `class`: \"ic1\" or \"ic2\"");
        }
        let origin = |place: &Placement| format!("--place {}={}", place.service, place.class);
        let mut moves = placements.iter().filter(|place| self.has(&place.service));
        let Some(first) = moves.next() else {
            return self.agreed("class", |service| &service.class)?.context("a domain is empty");
        };
        if let Some(other) = moves.find(|other| other.class != first.class) {
            bail!(
                "{} conflicts with {}: {} is one domain",
                origin(first),
                origin(other),
                self.joined("+")
            );
        }
        Ok(At { value: first.class, origin: origin(first) })
    }
}

/// The services' domains in the order in which they start: init, and then as the files name them.
pub fn group<'a>(
    system: &'a Description,
    features: &BTreeMap<String, String>,
    placements: &[Placement],
) -> Result<Vec<Group<'a>>> {
    let services = &system.services[1..];
    let mut groups: Vec<_> = services.iter().map(|service| Group(vec![service])).collect();
    let find = |groups: &[Group], name: &str, origin: &str| {
        ensure!(name != SHIM, "{origin}: the shim always runs at IC0, in the core's image");
        groups.iter().position(|group| group.has(name)).with_context(|| {
            let known = services.iter().map(|service| &service.name);
            format!("{origin}: there is no service `{name}`; {}", suggest(name, known))
        })
    };

    let by_feature =
        COALESCING.iter().filter_map(|(name, pair)| Some((*pair, features.get(*name)?)));
    let by_key = services.iter().flat_map(|service| {
        service.coalesce.iter().map(|other| ([&*service.name, &*other.value], &other.origin))
    });
    for ([a, b], origin) in by_feature.chain(by_key) {
        let (a, b) = (find(&groups, a, origin)?, find(&groups, b, origin)?);
        if a != b {
            let later = groups.remove(a.max(b));
            let group = &mut groups[a.min(b)];
            group.0.extend(later.0);
            group.0.sort_by_key(|service| &service.name);
            for (feature, [a, b]) in COALESCING {
                let allowed = features.contains_key(feature) || !(group.has(a) && group.has(b));
                ensure!(allowed, "{origin}: coalescing {a} and {b} needs the feature `{feature}`");
            }
        }
    }
    for Placement { service, class } in placements {
        find(&groups, service, &format!("--place {service}={class}"))?;
    }
    let init = groups.iter().position(|group| group.has("init"));
    let init = init
        .with_context(|| format!("{}:1: a system needs [services.init]", system.path.display()))?;
    groups[..=init].rotate_right(1);
    // The normal world starts with its front.
    groups[1..]
        .sort_by_key(|group| group.0.iter().any(|it| it.grants.contains(Grants::NORMAL_WORLD)));
    Ok(groups)
}
