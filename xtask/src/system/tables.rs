//! The tables of a system file, as TOML gives them.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::machine::{self, ChannelTable};
use super::policy::Period;
use super::power::ClusterTable;
use super::region::{Region, Size};
use super::startup::{Daemon, Interface};
use super::{Abi, Class, Restart, Stacks, tee};

pub type Names = Vec<Spanned<String>>;

/// Read on its own first, since a later format may have other keys.
#[derive(Deserialize)]
pub struct Version {
    pub format: Option<Spanned<i64>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub format: i64,
    pub extends: Option<Spanned<String>>,
    pub abi: Option<Spanned<Abi>>,
    pub command: Option<Spanned<Vec<String>>>,
    pub features: Names,
    pub without: Names,
    pub programs: Option<Vec<Spanned<Vec<String>>>>,
    pub daemons: BTreeMap<String, Spanned<Daemon>>,
    pub network: BTreeMap<String, Spanned<Interface>>,
    pub root: RootTable,
    pub power: PowerTable,
    pub tee: Option<Spanned<tee::Table>>,
    pub shim: Option<Spanned<ShimTable>>,
    pub posix: Option<Spanned<ShimTable>>,
    pub channels: BTreeMap<String, Spanned<ChannelTable>>,
    pub services: BTreeMap<Spanned<String>, ServiceTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RootTable {
    pub rootfs: Option<Spanned<String>>,
    pub packages: Vec<String>,
    pub add: Names,
    pub compile: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct PowerTable {
    pub clusters: Option<Vec<Spanned<ClusterTable>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ShimTable {
    pub serves: Names,
    pub uses: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ServiceTable {
    pub class: Option<Spanned<Class>>,
    pub restart: Option<Spanned<Restart>>,
    pub stacks: Option<Stacks>,
    pub watchdog: Option<Spanned<Period>>,
    pub backoff: Option<Spanned<Period>>,
    #[serde(rename = "give-up-after")]
    pub give_up_after: Option<Spanned<u32>>,
    pub package: Option<Spanned<String>>,
    pub image: Option<Spanned<String>>,
    pub serves: Names,
    pub uses: Names,
    pub channels: Names,
    pub coalesce: Names,
    pub grants: Names,
    pub devices: Names,
    pub dma: Option<Spanned<String>>,
    pub linux: Option<Spanned<LinuxTable>>,
    #[serde(rename = "twin-of")]
    pub twin_of: Option<Spanned<String>>,
    pub heap: Option<Spanned<Size>>,
    pub registers: Option<Spanned<Region>>,
    pub uuid: Option<Spanned<String>>,
    pub machine: Option<Spanned<machine::Table>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LinuxTable {
    pub config: Names,
    pub sources: Names,
    pub parameters: Option<Spanned<String>>,
}
