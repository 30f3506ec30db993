//! What a `linux` table implies for its service.

use anyhow::{Result, ensure};
use tessera_abi::bundle::Grants;

use super::file::{At, Service};
use super::place::Group;
use super::{Class, Restart};

/// The package and binary of the base that Linux runs on.
const BASE: (&str, &str) = ("tessera-linux-base", "linux");
const SERVES: [&str; 3] = ["disks", "links", "device"];
const USES: [&str; 2] = ["hardware", "readiness"];

/// Fills in what the files leave unsaid.
pub fn complete(service: &mut Service) {
    let Some(At { origin, .. }) = &service.linux else { return };
    let name = |name: &str| At { value: name.to_owned(), origin: origin.clone() };
    service.class.get_or_insert(At { value: Class::Ic2, origin: origin.clone() });
    service.restart.get_or_insert(At { value: Restart::Restart, origin: origin.clone() });
    service.package.get_or_insert(name(BASE.0));
    service.image.get_or_insert(name(BASE.1));
    service.serves.extend(SERVES.map(name));
    service.uses.extend(USES.map(name));
    service.grants |= Grants::EVENTS;
}

/// Checks that a container is alone in a domain at IC2, and has something to run on.
pub fn check(group: &Group, class: &At<Class>) -> Result<()> {
    for service in &group.0 {
        let (name, Some(At { origin, .. })) = (&service.name, &service.linux) else { continue };
        ensure!(
            group.0.len() == 1,
            "{origin}: {name} runs Linux, so it cannot be coalesced, as it is in {}",
            group.joined("+")
        );
        ensure!(
            class.value == Class::Ic2,
            "{}: {name} runs Linux, so its class is ic2",
            class.origin
        );
        ensure!(
            name != "init" && !service.grants.contains(Grants::DEVICES),
            "{origin}: {name} cannot run Linux; give the container a service of its own"
        );
        ensure!(
            !service.devices.is_empty() && service.dma.as_ref().is_some_and(|it| it.value != "0M"),
            "{origin}: {name} runs Linux, so [services.{name}] needs `devices`, and `dma` for Linux's \
             RAM, such as \"32M\""
        );
    }
    Ok(())
}
