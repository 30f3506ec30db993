//! Virtual machines: a service's `machine` table, and the `[channels]` between machines and native programs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tessera_abi::bundle::Grants;
use tessera_abi::call::{DEFAULT_PRIORITY, SERVICE_PRIORITY};
use tessera_abi::layout::CHUNK_SIZE;
use tessera_abi::machine::{MAX_MACHINES, MAX_VCPUS};
use tessera_interfaces::machines::{Channel, MAX_DISKS};
use zerocopy::IntoBytes;

use super::file::{At, Description, Service};
use super::place::Group;
use super::tables::RootTable;
use super::{Class, Domain, Restart, suggest};
use crate::board::Board;
use crate::options::{Addition, Contents, parse_size};

/// The kernel's feature.
pub const VIRTUAL_MACHINES: &str = "virtual-machines";
const HUB: &str = "fifo";
const MAX_MEMORY: u64 = 8 << 30;
const MAX_CHANNEL: u32 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Table {
    memory: Option<String>,
    cores: Option<usize>,
    priority: Option<u8>,
    console: Option<bool>,
    disks: Option<Vec<u32>>,
    link: Option<u32>,
    kernel: Option<PathBuf>,
    cell: Option<PathBuf>,
    parameters: Option<String>,
    command: Option<Vec<String>>,
    pub root: RootTable,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `between`, `port` and `size`")]
pub struct ChannelTable {
    between: [String; 2],
    port: u32,
    /// In bytes, each way.
    size: u32,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub memory: u64,
    pub cores: usize,
    pub priority: u8,
    pub has_console: bool,
    pub has_device: bool,
    pub disks: Vec<u32>,
    pub link: Option<u32>,
    /// In place of Debian's Linux.
    pub kernel: Option<PathBuf>,
    pub cell: Option<PathBuf>,
    pub parameters: String,
    pub command: Vec<String>,
    pub contents: Contents,
    pub compiled: Vec<Addition>,
}

impl Default for Machine {
    fn default() -> Self {
        let (disks, link, kernel, cell, parameters, command, contents, compiled) =
            Default::default();
        let (memory, cores, priority, has_console, has_device) =
            (0, 1, DEFAULT_PRIORITY, false, false);
        Self {
            memory,
            cores,
            priority,
            has_console,
            has_device,
            disks,
            link,
            kernel,
            cell,
            parameters,
            command,
            contents,
            compiled,
        }
    }
}

impl Machine {
    /// Each key but `root` replaces that of an extended file.
    pub fn extend(&mut self, table: Table, folder: &Path) -> Result<()> {
        if let Some(text) = table.memory {
            let fits = |size: &u64| size.is_multiple_of(CHUNK_SIZE as u64) && *size <= MAX_MEMORY;
            self.memory = parse_size(&text)
                .ok()
                .filter(fits)
                .context("`memory` is an even number of MiB up to 8G, such as \"256M\"")?;
        }
        for (place, path) in [(&mut self.kernel, table.kernel), (&mut self.cell, table.cell)] {
            if let Some(path) = path.map(|it| folder.join(it)) {
                ensure!(path.exists(), "there is no {}", path.display());
                *place = Some(path);
            }
        }
        self.cores = table.cores.unwrap_or(self.cores);
        self.priority = table.priority.unwrap_or(self.priority);
        self.has_console = table.console.unwrap_or(self.has_console);
        self.link = table.link.or(self.link);
        self.disks = table.disks.unwrap_or(std::mem::take(&mut self.disks));
        self.parameters = table.parameters.unwrap_or(std::mem::take(&mut self.parameters));
        self.command = table.command.unwrap_or(std::mem::take(&mut self.command));
        ensure!((1..=MAX_VCPUS).contains(&self.cores), "`cores` is from 1 to {MAX_VCPUS}");
        ensure!(
            (1..SERVICE_PRIORITY).contains(&self.priority),
            "`priority` is from 1 to {}",
            SERVICE_PRIORITY - 1
        );
        ensure!(self.disks.len() <= MAX_DISKS, "a machine has up to {MAX_DISKS} `disks`");
        ensure!(
            !self.command.concat().contains('\0') && !self.parameters.contains('\0'),
            "it holds a NUL byte"
        );
        Ok(())
    }
}

fn complete_service(service: &mut Service, has_other_console: bool) -> Result<()> {
    let Some(At { value: machine, origin }) = &mut service.machine else {
        // Only one can read it.
        service
            .grants
            .set(Grants::CONSOLE, service.grants.contains(Grants::CONSOLE) && !has_other_console);
        ensure!(
            !service.grants.contains(Grants::MACHINE),
            "{}: the grant `machine` comes with a `machine` table",
            service.origin
        );
        return Ok(());
    };
    let name = |name: &str| At { value: name.to_owned(), origin: origin.clone() };
    ensure!(machine.memory != 0, "{origin}: a machine needs `memory`");
    machine.has_device = !service.devices.is_empty();
    let is_bare = machine.kernel.is_none()
        && machine.disks.is_empty()
        && machine.link.is_none()
        && !machine.has_device;
    let has_root = !machine.command.is_empty()
        || machine.contents != Contents::default()
        || !machine.compiled.is_empty();
    ensure!(
        machine.cell.is_none() || is_bare && !has_root,
        "{origin}: a cell has no kernel, root, command or device"
    );
    if machine.has_device {
        let is_one = matches!(&service.devices[..], [it] if it.value.starts_with("pci:"));
        ensure!(
            is_one && service.dma.is_none(),
            "{origin}: a machine takes one PCI function in `devices`, and no `dma`"
        );
        ensure!(
            machine.memory <= 192 << 20,
            "{origin}: a machine that drives a device has up to 192M of `memory`"
        );
        service.dma = Some(name(&format!("{}M", machine.memory >> 20)));
    }
    let needs = [
        ("hardware", machine.has_device),
        ("disks", !machine.disks.is_empty()),
        ("links", machine.link.is_some()),
    ];
    for (interface, _) in needs.into_iter().filter(|it| it.1) {
        // The file may have chosen the server.
        if !service.uses.iter().any(|it| it.value.ends_with(&format!(".{interface}"))) {
            service.uses.push(name(interface));
        }
    }
    service.uses.push(name("recovery"));
    service.grants |= Grants::MACHINE
        | if machine.has_console { Grants::CONSOLE | Grants::POWER } else { Grants::empty() };
    service.class.get_or_insert(At { value: Class::Ic2, origin: origin.clone() });
    service.restart.get_or_insert(At { value: Restart::Restart, origin: origin.clone() });
    service.image.get_or_insert(name("vmm"));
    Ok(())
}

/// Fills in what the files leave unsaid, the channels' hub among it.
pub fn complete(system: &mut Description) -> Result<()> {
    let has_console =
        system.services.iter().filter_map(|it| it.machine.as_ref()).any(|it| it.value.has_console);
    system.services.iter_mut().try_for_each(|service| complete_service(service, has_console))?;
    for At { value: channel, origin } in system.channels.values() {
        let name = |name: &str| At { value: name.to_owned(), origin: origin.clone() };
        ensure!(channel.between[0] != channel.between[1], "{origin}: a channel joins two services");
        ensure!(
            (1..=MAX_CHANNEL).contains(&channel.size),
            "{origin}: `size` is from 1 to {MAX_CHANNEL} bytes"
        );
        ensure!(
            (1..u32::MAX).contains(&channel.port),
            "{origin}: `port` cannot be {}",
            channel.port
        );
        for end in &channel.between {
            let hint = suggest(end, system.services[1..].iter().map(|it| &it.name));
            let service = system.services[1..].iter_mut().find(|it| it.name == *end);
            service
                .with_context(|| format!("{origin}: there is no service `{end}`; {hint}"))?
                .uses
                .push(name("fifos"));
        }
        if !system.services.iter().any(|it| it.name == HUB) {
            let (class, restart) = (
                At { value: Class::Ic2, origin: origin.clone() },
                At { value: Restart::Panic, origin: origin.clone() },
            );
            let hub = Service {
                name: HUB.to_owned(),
                origin: origin.clone(),
                class: Some(class),
                restart: Some(restart),
                serves: vec![name("fifos")],
                ..Service::default()
            };
            // Just after init, so before any of its clients.
            system.services.insert(2.min(system.services.len()), hub);
        }
    }
    Ok(())
}

fn channels(system: &Description, groups: &[Group]) -> Result<Vec<Channel>> {
    let mut all: Vec<Channel> = Vec::new();
    for At { value: ChannelTable { between, port, size }, origin } in system.channels.values() {
        let find =
            |end: &String| groups.iter().position(|group| group.0.iter().any(|it| it.name == *end));
        let domains = between.each_ref().map(|end| find(end).unwrap_or(0) as u32);
        ensure!(domains[0] != domains[1], "{origin}: its ends are coalesced");
        let clashes = |other: &Channel| {
            other.port == *port && other.domains.iter().any(|it| domains.contains(it))
        };
        ensure!(
            !all.iter().any(clashes),
            "{origin}: one of its ends has another channel with the port {port}"
        );
        all.push(Channel { domains, port: *port, size: *size });
    }
    Ok(all)
}

/// Checks the machines, and configures them and the hub. `groups` are those of `domains`.
pub fn resolve(
    system: &Description,
    board: Board,
    groups: &[Group],
    domains: &mut [Domain],
) -> Result<()> {
    let mut earlier: Vec<(&str, &Machine)> = Vec::new();
    let takes_links = groups
        .iter()
        .flat_map(|it| &it.0)
        .find(|it| it.uses.iter().any(|used| used.value.ends_with("link-list")));
    for (domain, group) in domains.iter_mut().zip(groups) {
        if group.0.iter().flat_map(|it| &it.serves).any(|it| it.value == "fifos") {
            domain.config = channels(system, groups)?.as_bytes().into();
        }
        let Some((name, At { value: machine, origin })) =
            group.0.iter().find_map(|it| Some((&it.name, it.machine.as_ref()?)))
        else {
            continue;
        };
        ensure!(
            board != Board::Pc,
            "{origin}: {name} is a virtual machine, which needs Arm's virtualization; use --board virt or pi4"
        );
        ensure!(
            group.0.len() == 1 && domain.class == Class::Ic2,
            "{origin}: {name} is a virtual machine, so it is alone at ic2"
        );
        ensure!(
            earlier.len() < MAX_MACHINES,
            "{origin}: a system has up to {MAX_MACHINES} machines"
        );
        ensure!(
            !machine.has_device || board == Board::Virt,
            "{origin}: {board} has no IOMMU to confine {name}'s device"
        );
        let has_iommu =
            system.services.iter().flat_map(|it| &it.serves).any(|it| it.value == "iommu");
        ensure!(
            !machine.has_device || has_iommu,
            "{origin}: {name} drives a device, so the system needs the iommu service"
        );
        if let Some(net) = takes_links.filter(|_| machine.link.is_some()) {
            bail!("{origin}: {} takes every link, so {name} cannot have one", net.name);
        }
        for (other, its) in &earlier {
            let shared = [
                ("the console", machine.has_console && its.has_console),
                ("a disk", machine.disks.iter().any(|it| its.disks.contains(it))),
                ("a link", machine.link.is_some() && machine.link == its.link),
            ];
            if let Some((what, _)) = shared.into_iter().find(|it| it.1) {
                bail!("{origin}: {name} and {other} cannot share {what}");
            }
        }
        domain.machine = Some(machine.clone());
        earlier.push((name, machine));
    }
    Ok(())
}
