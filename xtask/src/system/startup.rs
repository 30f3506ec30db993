//! `[daemons.NAME]` and `[network.INTERFACE]`: what the launcher sets up at boot.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tessera_launch_protocol::{self as protocol, MAX_DAEMONS};

use super::{Abi, At};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Respawn {
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Daemon {
    pub command: Vec<String>,
    pub user: Option<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: Option<String>,
    restart: Option<Respawn>,
}

impl Daemon {
    pub fn respawn(&self) -> protocol::Respawn {
        match self.restart {
            None | Some(Respawn::Always) => protocol::Respawn::Always,
            Some(Respawn::OnFailure) => protocol::Respawn::OnFailure,
            Some(Respawn::Never) => protocol::Respawn::Never,
        }
    }

    fn check(&self) -> Result<()> {
        ensure!(self.command.first().is_some_and(|it| !it.is_empty()), "it needs a `command`");
        let variables = self.environment.iter().flat_map(|(name, value)| [name, value]);
        let mut strings = self.command.iter().chain(&self.folder).chain(variables);
        ensure!(!strings.any(|it| it.contains('\0')), "a string holds a NUL byte");
        let wrong = self.environment.keys().find(|name| name.is_empty() || name.contains('='));
        ensure!(wrong.is_none(), "`{}` cannot name a variable", wrong.map_or("", |it| it));
        ensure!(
            self.folder.as_ref().is_none_or(|it| it.starts_with('/')),
            "its `folder` is not an absolute path"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Interface {
    address: String,
    gateway: Option<Ipv4Addr>,
    #[serde(default, rename = "name-servers")]
    pub name_servers: Vec<std::net::IpAddr>,
}

impl Interface {
    pub fn address<'a>(&self, interface: &'a str) -> Result<protocol::Address<'a>> {
        ensure!(interface.len() < 16, "an interface's name has at most 15 bytes");
        let parse = |(address, bits): (&str, &str)| {
            Some((
                address.parse::<Ipv4Addr>().ok()?,
                bits.parse().ok().filter(|it| (1..=32).contains(it))?,
            ))
        };
        let (address, bits): (_, u32) = (self.address.split_once('/').and_then(parse))
            .with_context(|| {
                format!("`{}` is not an address such as 192.168.1.10/24", self.address)
            })?;
        let is_special =
            address.is_unspecified() || address.is_multicast() || address.is_broadcast();
        ensure!(!is_special, "{address} cannot be a host's address");
        let (mask, gateway) = (Ipv4Addr::from(u32::MAX << (32 - bits)), self.gateway);
        let is_near = |it: Ipv4Addr| it & mask == address & mask && it != address;
        ensure!(
            gateway.is_none_or(is_near),
            "its `gateway` is not another host of {}",
            self.address
        );
        Ok(protocol::Address { interface, address, mask, gateway })
    }
}

/// A later file's table replaces an earlier one of its name.
#[derive(Clone, Debug, Default)]
pub struct Startup {
    /// In the order in which they are first named.
    pub daemons: Vec<(String, At<Daemon>)>,
    pub network: BTreeMap<String, At<Interface>>,
}

impl Startup {
    pub fn add_daemon(&mut self, name: String, table: At<Daemon>) -> Result<()> {
        table.value.check().with_context(|| format!("{}: the daemon {name}", table.origin))?;
        ensure!(
            self.daemons.len() < MAX_DAEMONS,
            "{}: there are over {MAX_DAEMONS} daemons",
            table.origin
        );
        match self.daemons.iter_mut().find(|it| it.0 == name) {
            Some(earlier) => earlier.1 = table,
            None => self.daemons.push((name, table)),
        }
        Ok(())
    }

    pub fn add_interface(&mut self, name: String, table: At<Interface>) -> Result<()> {
        table.value.address(&name).with_context(|| format!("{}: {name}", table.origin))?;
        self.network.insert(name, table);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.daemons.is_empty() && self.network.is_empty()
    }

    pub fn check(&self, abi: Abi) -> Result<()> {
        let daemons = self.daemons.iter().map(|it| &it.1.origin);
        if let Some(origin) = daemons.chain(self.network.values().map(|it| &it.origin)).next() {
            ensure!(abi == Abi::Linux, "{origin}: `daemons` and `network` need `abi = \"linux\"`");
        }
        let second = self.network.values().filter(|it| it.value.gateway.is_some()).nth(1);
        ensure!(
            second.is_none(),
            "{}: another interface has a `gateway` already",
            second.map_or("", |it| &it.origin)
        );
        Ok(())
    }
}
