//! A system for the secure world: its `[tee]` table, and its trusted applications.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tessera_abi::bundle::{Grants, SecureWorld};
use tessera_abi::layout::PAGE_SIZE;
use tessera_interfaces::trusted::{KeySource, Listing, Uuid};
use zerocopy::IntoBytes;

use super::file::{At, Description, Service};
use super::place::Group;
use super::region::{Address, Region, Size};
use super::{Abi, Class, Domain, Restart};
use crate::board::Board;

/// The kernel's feature.
pub const SECURE: &str = "secure";
/// A whole operation's buffers, an object from storage, and the application's own needs.
const APPLICATION_HEAP: Size = Size(160 << 10);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Table {
    load_address: Option<Address>,
    ram: Option<Region>,
    shared_memory: Option<Region>,
    uart: Option<Uart>,
    key: Option<Key>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, such as { start = 0x0904_0000, hertz = 24_000_000 }"
)]
pub struct Uart {
    pub start: Address,
    hertz: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Key {
    Development,
    File(PathBuf),
    Registers(u64),
    /// The server of `device-key` has its own way.
    Driver,
}

/// The tables of a file and of those that it extends.
#[derive(Debug, Default)]
pub struct Given {
    origin: String,
    load_address: Option<Address>,
    ram: Option<Region>,
    shared_memory: Option<Region>,
    uart: Option<Uart>,
    key: Option<Key>,
}

impl Given {
    pub fn extend(&mut self, At { value: table, origin }: At<Table>, folder: &Path) {
        let key = table.key.map(|key| match key {
            Key::File(path) => Key::File(folder.join(path)),
            other => other,
        });
        *self = Self {
            origin,
            // It follows the RAM, unless it is given too.
            load_address: table.load_address.or(self.load_address.filter(|_| table.ram.is_none())),
            ram: table.ram.or(self.ram),
            shared_memory: table.shared_memory.or(self.shared_memory),
            uart: table.uart.or(self.uart),
            key: key.or(self.key.take()),
        };
    }
}

/// The machine, resolved.
#[derive(Clone, Copy, Debug)]
pub struct Tee {
    pub load_address: u64,
    pub ram: Region,
    pub shared: Region,
    pub uart: Option<Uart>,
}

impl Tee {
    pub fn header(&self) -> SecureWorld {
        let uart = self.uart.map_or([0; 2], |uart| [uart.start.0, uart.hertz.into()]);
        SecureWorld {
            load_address: self.load_address,
            ram: self.ram.span(),
            shared: self.shared.span(),
            uart,
        }
    }
}

/// Fills in what a `uuid` implies.
pub fn complete(service: &mut Service) {
    let Some(At { origin, .. }) = service.uuid.clone() else { return };
    let name = |name: &str| At { value: name.to_owned(), origin: origin.clone() };
    service.class.get_or_insert(At { value: Class::Ic2, origin: origin.clone() });
    service.heap.get_or_insert(At { value: APPLICATION_HEAP, origin: origin.clone() });
    if service.restart.get_or_insert(At { value: Restart::Restart, origin: origin.clone() }).value
        == Restart::Restart
    {
        let soon = "20ms".to_owned().try_into().expect("it is a period");
        service.backoff.get_or_insert(At { value: soon, origin: origin.clone() });
    }
    service.serves.push(name("trusted-application"));
    service.uses.extend(["sealed-storage", "recovery"].map(name));
}

fn parse_uuid(At { value, origin }: &At<String>) -> Result<Uuid> {
    let is_spelled = value.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !value.contains('+');
    let number = u128::from_str_radix(&value.replace('-', ""), 16).ok().filter(|_| is_spelled);
    let example = "6d1c2f0a-83b4-4e57-9c21-5f0e7a44b8ff";
    Ok(number
        .with_context(|| format!("{origin}: `{value}` is not a UUID, such as {example}"))?
        .to_be_bytes())
}

fn listings(groups: &[Group]) -> Result<Vec<Listing>> {
    let mut all = BTreeMap::new();
    for (domain, group) in (0..).zip(groups) {
        for (service, given) in group.0.iter().filter_map(|it| Some((it, it.uuid.as_ref()?))) {
            let (name, origin) = (&service.name, &given.origin);
            ensure!(
                group.0.len() == 1,
                "{origin}: {name} is a trusted application, so it cannot be coalesced"
            );
            if let Some((_, other)) = all.insert(parse_uuid(given)?, (domain, name)) {
                bail!("{origin}: {name} has the `uuid` of {other}");
            }
        }
    }
    Ok(all.into_iter().map(|(uuid, (domain, _))| Listing { uuid, domain }).collect())
}

/// Thirty-two bytes, or as many in hexadecimal.
fn read_key(path: &Path) -> Result<[u8; 32]> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let digits: Option<Vec<_>> = bytes.trim_ascii().iter().map(digit).collect();
    let key = match digits {
        Some(digits) if digits.len() == 64 => {
            digits.chunks(2).map(|it| (it[0] * 16 + it[1]) as u8).collect()
        }
        _ => bytes,
    };
    let key = <[u8; 32]>::try_from(key).ok();
    let key = key.with_context(|| {
        format!("{} has neither 32 bytes nor 64 hexadecimal digits", path.display())
    })?;
    ensure!(key.iter().any(|&byte| byte != key[0]), "the key in {} is blank", path.display());
    Ok(key)
}

fn give_key(key: &Key, driver: &mut Domain) -> Result<()> {
    let source = match *key {
        Key::Development => KeySource { kind: KeySource::DEVELOPMENT, ..KeySource::default() },
        Key::File(ref path) => {
            KeySource { kind: KeySource::GIVEN, offset: 0, key: read_key(path)? }
        }
        Key::Registers(address) => {
            let (page, offset) = (PAGE_SIZE as u64, address % PAGE_SIZE as u64);
            ensure!(offset.is_multiple_of(4), "the key's registers start at a multiple of 4");
            let start = Address::try_from(address - offset).map_err(anyhow::Error::msg)?;
            driver.registers =
                Some(Region { start, size: Size((offset + 32).next_multiple_of(page)) });
            KeySource { kind: KeySource::REGISTERS, offset: offset as u32, key: [0; _] }
        }
        Key::Driver => {
            ensure!(
                driver.package != "tessera-tee-images",
                "`key = \"driver\"` needs your own server of `device-key`"
            );
            return Ok(());
        }
    };
    driver.config = source.as_bytes().into();
    Ok(())
}

/// Checks the system, and configures its front, its vault and its key's driver. `groups` are those of `domains`.
pub fn resolve(
    system: &Description,
    board: Board,
    groups: &[Group],
    domains: &mut [Domain],
) -> Result<Option<Tee>> {
    let Some(given @ Given { origin, .. }) = &system.tee else {
        for Service { uuid, registers, .. } in &system.services {
            let origin =
                uuid.as_ref().map(|it| &it.origin).or(registers.as_ref().map(|it| &it.origin));
            ensure!(
                origin.is_none(),
                "{}: that is for a system with a [tee] table",
                origin.unwrap_or(&String::new())
            );
        }
        return Ok(None);
    };
    ensure!(
        board == Board::Virt,
        "--board {board}: a TEE needs TrustZone with secure RAM, which of the boards only virt has"
    );
    ensure!(system.abi == Abi::None, "{origin}: [tee] needs `abi = \"none\"`");
    let missing = |key: &str| format!("{origin}: [tee] needs `{key}`");
    let (ram, shared) = (given.ram.with_context(|| missing("ram"))?, given.shared_memory);
    let (shared, key) = (shared.with_context(|| missing("shared-memory"))?, given.key.as_ref());
    let load_address = given.load_address.unwrap_or(ram.start).0;
    ensure!(ram.range().contains(&load_address), "{origin}: `load-address` is not in `ram`, {ram}");
    ensure!(!shared.meets(&ram.range()), "{origin}: `shared-memory` overlaps `ram`");
    ensure!(
        shared.start.0 != 0,
        "{origin}: `shared-memory` cannot start at 0, which is a null buffer"
    );
    if let Some(Uart { start, hertz }) = given.uart {
        ensure!(
            (1_843_200..=1_000_000_000).contains(&hertz),
            "{origin}: a UART cannot send at 115200 baud with that clock"
        );
        ensure!(!ram.range().contains(&start.0), "{origin}: `uart` lies in `ram`");
    }

    let (listings, mut fronts) = (listings(groups)?, 0);
    for (domain, group) in domains.iter_mut().zip(groups).skip(1) {
        let serves = |name| group.0.iter().flat_map(|it| &it.serves).any(|it| it.value == name);
        let (name, own) = (domain.name.clone(), &group.0[0].origin);
        ensure!(
            domain.class == Class::Ic2,
            "{own}: {name} is at ic1, and the secure world has no watchpoints"
        );
        ensure!(
            domain.static_heap != 0,
            "{own}: {name} needs a `heap`, since a TEE's memory is static"
        );
        if domain.grants.contains(Grants::NORMAL_WORLD) {
            ensure!(
                domain.restart == Restart::Panic,
                "{own}: {name} answers the normal world, so its `restart` is \"panic\""
            );
            (domain.config, fronts) =
                ([shared.start.0.as_bytes(), listings.as_bytes()].concat(), fronts + 1);
        } else if serves("sealed-storage") {
            domain.config = listings.as_bytes().into();
        } else if serves("device-key") {
            give_key(key.with_context(|| missing("key"))?, domain)
                .with_context(|| origin.clone())?;
        }
        let uart = given.uart.map_or(0..0, |it| it.start.0..it.start.0 + 1);
        let is_apart =
            |it: Region| [ram.range(), shared.range(), uart].iter().all(|taken| !it.meets(taken));
        ensure!(
            domain.registers.is_none_or(is_apart),
            "{own}: {name}'s registers overlap memory or the UART"
        );
    }
    ensure!(fronts == 1, "{origin}: exactly one service needs the grant `normal-world`");
    Ok(Some(Tee { load_address, ram, shared, uart: given.uart }))
}
