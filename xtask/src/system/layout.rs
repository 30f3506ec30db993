//! Turns a description into domains and the routes between them, within the kernel's limits.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use tessera_abi::bundle::{Grants, MAX_ROUTES, Name, interface_id};
use tessera_abi::layout::{MAX_CHANNELS, MAX_DOMAINS, MAX_IC1_DOMAINS};

use super::file::{At, Description, Service};
use super::place::{self, Group};
use super::{
    Class, Domain, KERNEL, Layout, Restart, Route, SERVICES, Stacks, container, devices, features,
    list, machine, suggest, tee,
};
use crate::cargo::Package;
use crate::options::SystemOptions;

pub fn resolve(
    name: String,
    system: Description,
    options: &SystemOptions,
    packages: &[Package],
) -> Result<Layout> {
    let features = features::resolve(&system, options, packages)?;
    let mut groups = place::group(&system, &features, &options.place)?;
    groups.insert(0, Group(vec![&system.services[0]]));
    check_interface_ids(&system.services)?;

    let mut channels = 0;
    let mut domains = vec![Domain {
        name: "core".to_owned(),
        class: Class::Ic0,
        slot: 0,
        displacement: 0,
        restart: Restart::Panic,
        stacks: Stacks::Bound,
        policy: Default::default(),
        grants: Grants::empty(),
        package: KERNEL.to_owned(),
        image: system.abi.kernel().to_owned(),
        routes: routes(&groups, 0, &mut channels)?,
        linux: None,
        static_heap: 0,
        registers: None,
        machine: None,
        config: Vec::new(),
    }];
    for (index, group) in groups.iter().enumerate().skip(1) {
        let (name, origin) = (group.joined("+"), &group.0[0].origin);
        ensure!(
            Name::new(&name).is_some(),
            "{origin}: `{name}` is over {} bytes long",
            size_of::<Name>()
        );
        ensure!(
            index < MAX_DOMAINS,
            "{origin}: too many domains: {} fit beside the core",
            MAX_DOMAINS - 1
        );
        let class = group.class(&options.place)?;
        container::check(group, &class)?;
        let ic1: Vec<_> =
            domains.iter().filter(|d| d.class == Class::Ic1).map(|d| &d.name).collect();
        ensure!(
            class.value != Class::Ic1 || ic1.len() < MAX_IC1_DOMAINS,
            "{}: too many IC1 domains: the hardware keeps {MAX_IC1_DOMAINS} apart, and `{name}` comes \
             after {}; move one to ic2, or coalesce some",
            class.origin,
            list(ic1),
        );
        let (package, image) = image(group, packages)?;
        let restart = group.agreed("restart", |s| &s.restart)?.map_or(Restart::Stop, |r| r.value);
        domains.push(Domain {
            name,
            class: class.value,
            slot: if class.value == Class::Ic1 { ic1.len() as u8 + 1 } else { 0 },
            displacement: 0,
            stacks: group.0.iter().filter_map(|service| service.stacks).max().unwrap_or_default(),
            restart,
            policy: super::policy::of(group, restart)?,
            grants: group.0.iter().map(|service| service.grants).collect(),
            package,
            image,
            routes: routes(&groups, index, &mut channels)?,
            linux: group.0[0].linux.clone().map(|table| table.value),
            static_heap: group.agreed("heap", |s| &s.heap)?.map_or(0, |size| size.value.0),
            registers: group.agreed("registers", |s| &s.registers)?.map(|it| it.value),
            machine: None,
            config: Vec::new(),
        });
    }
    let tee = tee::resolve(&system, options.board, &groups, &mut domains)?;
    machine::resolve(&system, options.board, &groups, &mut domains)?;
    let devices = devices::rules(&groups)?;
    let served = system.services.iter().flat_map(|service| &service.serves);
    let served = served.map(|interface| interface.value.clone()).collect();
    if let Some(At { origin, .. }) = system.clusters.first() {
        let has_reader = domains.iter().any(|domain| domain.grants.contains(Grants::ENERGY));
        ensure!(has_reader, "{origin}: an energy model needs a service with the grant `energy`");
    }
    let Description { abi, contents, programs, command, compiled, clusters, startup, .. } = system;
    startup.check(abi)?;
    Ok(Layout {
        projects: Vec::new(),
        name,
        abi,
        tee,
        command,
        compiled,
        features: features.into_keys().collect(),
        unguarded: options.unguard.clone(),
        domains,
        devices,
        clusters: clusters.into_iter().map(|cluster| cluster.value).collect(),
        served,
        contents,
        programs,
        startup,
    })
}

/// The package and the binary of a domain.
fn image(group: &Group, packages: &[Package]) -> Result<(String, String)> {
    let or = |given: Option<At<String>>, value| {
        given.unwrap_or(At { value, origin: group.0[0].origin.clone() })
    };
    let package = or(group.agreed("package", |s| &s.package)?, SERVICES.to_owned());
    let image = or(group.agreed("image", |s| &s.image)?, group.joined("-"));
    match packages.iter().find(|known| known.name == package.value) {
        Some(found) => ensure!(
            found.binaries().any(|name| name == image.value),
            "{}: the package {} has no image `{}`; {}",
            image.origin,
            found.name,
            image.value,
            suggest(&image.value, found.binaries()),
        ),
        // Linux boots without it, and a build of Tessera reports its absence.
        None if package.value == SERVICES => {}
        None => {
            let known = packages.iter().filter(|p| p.is_guest() && p.binaries().next().is_some());
            let hint = suggest(&package.value, known.map(|p| &p.name));
            bail!("{}: the workspace has no package `{}`; {hint}", package.origin, package.value);
        }
    }
    Ok((package.value, image.value))
}

/// What the domain `from` may call. `channels` counts those of the system.
fn routes(groups: &[Group], from: usize, channels: &mut usize) -> Result<Vec<Route>> {
    let offers = || {
        groups.iter().enumerate().flat_map(|(domain, group)| {
            group.0.iter().flat_map(move |server| {
                let route = move |interface: &At<String>| Route {
                    interface: interface.value.clone(),
                    server: server.name.clone(),
                    domain,
                    channel: None,
                };
                server.serves.iter().map(route)
            })
        })
    };
    let mut routes: Vec<Route> = Vec::new();
    for client in &groups[from].0 {
        let uses = client.uses.iter().map(|wanted| (wanted, false));
        for (At { value: wanted, origin }, by_channel) in
            uses.chain(client.channels.iter().map(|wanted| (wanted, true)))
        {
            let spelling = |offer: Route| match wanted.contains('.') {
                true => format!("{}.{}", offer.server, offer.interface),
                false => offer.interface,
            };
            let mut servers =
                offers().zip(offers().map(spelling)).filter(|(_, name)| name == wanted).peekable();
            servers.peek().with_context(|| {
                let (client, hint) = (&client.name, suggest(wanted, offers().map(spelling)));
                format!("{origin}: missing dependency: {client} uses `{wanted}`, which nothing serves; {hint}")
            })?;
            for (route, _) in servers {
                let (client, server) = (&client.name, &route.server);
                // Coalesced partners call each other directly.
                if route.domain == from {
                    ensure!(
                        !by_channel,
                        "{origin}: {client} is in one domain with {server}, and a channel joins two"
                    );
                    continue;
                }
                ensure!(
                    !by_channel || route.domain != 0,
                    "{origin}: the {server} serves no channel"
                );
                let is_same = |it: &Route| route == Route { channel: None, ..it.clone() };
                let place = routes.iter().position(is_same).unwrap_or(routes.len());
                routes.resize(routes.len().max(place + 1), route);
                if by_channel && routes[place].channel.is_none() {
                    ensure!(
                        *channels < MAX_CHANNELS,
                        "{origin}: a system has at most {MAX_CHANNELS} channels"
                    );
                    routes[place].channel = Some(*channels);
                    *channels += 1;
                }
            }
            ensure!(
                routes.len() <= MAX_ROUTES,
                "{origin}: {} has over {MAX_ROUTES} routes",
                client.name
            );
        }
    }
    Ok(routes)
}

/// The kernel knows interfaces by a hash, so a route to one must not open another.
fn check_interface_ids(services: &[Service]) -> Result<()> {
    let mut names = BTreeMap::new();
    for At { value, origin } in services.iter().flat_map(|service| &service.serves) {
        let other = *names.entry(interface_id(value)).or_insert(value);
        ensure!(other == value, "{origin}: `{value}` has the same hash as `{other}`; rename one");
    }
    Ok(())
}
