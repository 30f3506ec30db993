//! Which service gets which device: the `devices` and `dma` keys, as rules for devmgr.

use anyhow::{Context, Result, bail, ensure};
use tessera_abi::bundle::{DeviceRule, Grants, MAX_DEVICE_RULES};
use tessera_abi::layout::CHUNK_SIZE;
use zerocopy::FromZeros;

use super::Layout;
use super::file::{At, Service};
use super::place::Group;

const MAX_DMA_MIB: u64 = 192;

fn hex(text: &str, bits: u32) -> Option<u64> {
    let digits = Some(text).filter(|text| text.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    u64::from_str_radix(digits, 16).ok().filter(|number| number >> bits == 0)
}

fn pci_place(text: &str) -> Option<u64> {
    let (bus, rest) = text.split_once(':')?;
    let (slot, function) = rest.split_once('.')?;
    Some(hex(bus, 8)? << 8 | hex(slot, 5)? << 3 | hex(function, 3)?)
}

fn parse(pattern: &str) -> Option<DeviceRule> {
    let mut rule = DeviceRule::new_zeroed();
    let (what, place) = pattern.split_once('@').map_or((pattern, None), |(a, b)| (a, Some(b)));
    let place = match what.split_once(':')? {
        ("pci", ids) if ids.starts_with("class:") => {
            let class = ids.split_once(':')?.1;
            let unnamed = [(4, 8), (6, 0)].into_iter().find(|it| it.0 == class.len())?.1;
            (rule.class, rule.class_mask) =
                ((hex(class, 24)? as u32) << unnamed, 0xff_ffff >> unnamed << unnamed);
            place.map(pci_place)
        }
        ("pci", ids) => {
            let (vendor, product) = ids.split_once(':')?;
            rule.pci_id = (hex(product, 16)? << 16 | hex(vendor, 16)?) as u32;
            place.map(pci_place)
        }
        ("dt" | "acpi", name)
            if !name.is_empty() && name.bytes().all(|it| it.is_ascii_graphic()) =>
        {
            rule.name.split_last_mut()?.1.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
            place.map(|address| hex(address, 48))
        }
        _ => return None,
    };
    Some(DeviceRule { place: place.unwrap_or(Some(DeviceRule::ANYWHERE))?, ..rule })
}

impl Layout {
    /// Whether some service is given devices of the kind that `pattern` names, which on PCI have
    /// this `class`.
    pub fn gives_out(&self, pattern: &str, class: u32) -> bool {
        let Some(wanted) = parse(pattern) else { return false };
        let kind = |rule: &DeviceRule| (rule.name, rule.pci_id);
        self.devices.iter().any(|rule| match rule.class_mask {
            0 => kind(rule) == kind(&wanted),
            mask => wanted.pci_id != 0 && class & mask == rule.class,
        })
    }
}

pub fn dma_chunks(service: &Service) -> Result<u64> {
    let Some(At { value, origin }) = &service.dma else { return Ok(0) };
    let mib = value.strip_suffix('M').and_then(|number| number.parse::<u64>().ok());
    let mib =
        mib.filter(|&mib| mib <= MAX_DMA_MIB && mib.is_multiple_of(2)).with_context(|| {
            format!("{origin}: `dma` is an even number of MiB up to {MAX_DMA_MIB}, such as \"4M\"")
        })?;
    let has_use = !service.devices.is_empty() || service.twin_of.is_some();
    ensure!(has_use, "{origin}: {} has `dma` but no `devices`", service.name);
    Ok((mib << 20) / CHUNK_SIZE as u64)
}

/// `groups` holds each domain's services.
pub fn rules(groups: &[Group]) -> Result<Vec<DeviceRule>> {
    let manages = |group: &Group| group.0.iter().any(|it| it.grants.contains(Grants::DEVICES));
    let serves = |it: &&Service| it.serves.iter().any(|interface| interface.value == "hardware");
    let managers =
        groups.iter().filter(|group| manages(group) && group.0.iter().any(serves)).count();
    let twins = super::twin::rules(groups)?;
    let mut rules: Vec<(DeviceRule, &Service)> = Vec::new();
    for (domain, group) in (0..).zip(groups) {
        let dma_chunks = group.0.iter().copied().map(dma_chunks).sum::<Result<u64>>()?;
        for &service in &group.0 {
            for At { value, origin } in &service.devices {
                let rule = parse(value).with_context(|| {
                    format!(
                        "{origin}: `{value}` is not a device; write `pci:VENDOR:PRODUCT[@BUS:SLOT.FUNCTION]`, \
                         `pci:class:CCSS[PP][@BUS:SLOT.FUNCTION]`, `dt:COMPATIBLE[@ADDRESS]` or `acpi:ID`, with numbers in hexadecimal"
                    )
                })?;
                ensure!(
                    managers == 1 && !manages(group),
                    "{origin}: `devices` needs exactly one server of `hardware` with the `devices` grant, in another domain"
                );
                let key = |rule: &DeviceRule| {
                    (rule.name, rule.pci_id, rule.class, rule.class_mask, rule.place)
                };
                match rules.iter().find(|(other, _)| key(other) == key(&rule)) {
                    Some((other, _)) if other.domain == domain => {}
                    Some((_, owner)) => bail!(
                        "{origin}: `{value}` is {}'s already; add `@` and a place to take one such device",
                        owner.name
                    ),
                    None => rules.push((DeviceRule { domain, dma_chunks, ..rule }, service)),
                }
                ensure!(
                    rules.len() + twins.len() <= MAX_DEVICE_RULES,
                    "{origin}: a system names at most {MAX_DEVICE_RULES} devices"
                );
            }
        }
    }
    Ok(rules.into_iter().map(|(rule, _)| rule).chain(twins).collect())
}
