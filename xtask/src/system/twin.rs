//! What `twin-of` implies for a twin and for its container.

use anyhow::{Context, Result, bail, ensure};
use tessera_abi::bundle::DeviceRule;

use super::file::{At, Service};
use super::place::Group;
use super::{Class, Restart, devices, suggest};

/// Both its usual image, and the interface by which its container calls it.
const NVME: &str = "nvme-twin";
/// The module that the container needs for that.
const SYMBOL: &str = "TESSERA_NVME_TWIN";
const DMA: &str = "4M";

/// Fills in what the files leave unsaid, and moves each twin before its container, which calls it as
/// it starts.
pub fn complete(services: &mut [Service]) -> Result<()> {
    // A move leaves the later services where they are.
    for index in 0..services.len() {
        let Some(At { value: wanted, origin }) = services[index].twin_of.clone() else { continue };
        let containers = || services.iter().filter(|it| it.linux.is_some()).map(|it| &it.name);
        let place = services.iter().position(|it| it.name == wanted && it.linux.is_some());
        let place = place.with_context(|| {
            format!(
                "{origin}: no service `{wanted}` runs Linux; {}",
                suggest(&wanted, containers())
            )
        })?;
        let is_rival = |it: &&Service| it.twin_of.as_ref().is_some_and(|it| it.value == wanted);
        if let Some(rival) = services[..index].iter().find(is_rival) {
            bail!("{origin}: {wanted} has a twin already, {}", rival.name);
        }

        let (twin, name) = (&mut services[index], |name: &str| at(name.to_owned(), &origin));
        ensure!(
            twin.linux.is_none() && twin.devices.is_empty(),
            "{origin}: {} is a twin, so it has no `linux` or `devices` of its own",
            twin.name
        );
        twin.class.get_or_insert(at(Class::Ic1, &origin));
        twin.restart.get_or_insert(at(Restart::Restart, &origin));
        twin.image.get_or_insert(name(NVME));
        twin.dma.get_or_insert(name(DMA));
        twin.serves.extend(["disks", NVME].map(name));
        twin.uses.push(name("hardware"));

        let route = name(&format!("{}.{NVME}", twin.name));
        let container = &mut services[place];
        container.uses.push(route);
        if let Some(linux) = &mut container.linux {
            linux.value.config.push(at(SYMBOL.parse().map_err(anyhow::Error::msg)?, &origin));
        }
        if place < index {
            services[place..=index].rotate_right(1);
        }
    }
    Ok(())
}

fn at<T>(value: T, origin: &str) -> At<T> {
    At { value, origin: origin.to_owned() }
}

/// Tells devmgr who is whose twin. `groups` holds each domain's services.
pub fn rules(groups: &[Group]) -> Result<Vec<DeviceRule>> {
    let mut rules = Vec::new();
    for (domain, group) in (0..).zip(groups) {
        for &twin in &group.0 {
            let Some(At { value, origin }) = &twin.twin_of else { continue };
            ensure!(
                group.0.len() == 1,
                "{origin}: {} is a twin, so it cannot be coalesced, as it is in {}",
                twin.name,
                group.joined("+")
            );
            let chunks = devices::dma_chunks(twin)?;
            ensure!(chunks != 0, "{origin}: a twin needs some `dma`");
            let container = groups.iter().position(|it| it.0[0].name == *value);
            rules.extend(container.map(|it| DeviceRule::twin(domain, it as u32, chunks)));
        }
    }
    Ok(rules)
}
