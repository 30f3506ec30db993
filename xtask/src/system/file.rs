//! Reads a system file, and those that it extends, into one description.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tessera_abi::bundle::{Cluster, Grants, MAX_CONFIG};
use toml::Spanned;

use super::machine::{self, ChannelTable, Machine};
use super::policy::Period;
use super::power;
use super::region::{Region, Size};
use super::startup::Startup;
use super::tables::{File, LinuxTable, Names, RootTable, ServiceTable, ShimTable, Version};
use super::{Abi, Class, Restart, Stacks, container, grant_name, locate, suggest, tee, twin};
use crate::linux::{self, Recipe};
use crate::options::{Addition, Contents};

const FORMAT: i64 = 1;
/// The shim's name as a server.
pub const SHIM: &str = "shim";

/// A value, and where it came from: `FILE:LINE`, or an option.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub origin: String,
}

/// A system as its files give it, before anything is checked across services.
#[derive(Debug)]
pub struct Description {
    /// Each package that is named, and the folder of the file that names it.
    pub packages: Vec<(String, PathBuf)>,
    pub path: PathBuf,
    pub abi: Abi,
    pub tee: Option<tee::Given>,
    pub features: Vec<At<String>>,
    /// Features that a file leaves out.
    pub without: Vec<At<String>>,
    /// What runs at IC0, and then the services in the order in which they are first named.
    pub services: Vec<Service>,
    pub contents: Contents,
    pub programs: Vec<Vec<String>>,
    pub startup: Startup,
    pub command: Vec<String>,
    pub compiled: Vec<Addition>,
    pub clusters: Vec<At<Cluster>>,
    /// Those of virtual machines, by name.
    pub channels: BTreeMap<String, At<ChannelTable>>,
}

#[derive(Debug, Default)]
pub struct Service {
    pub name: String,
    pub origin: String,
    pub class: Option<At<Class>>,
    pub restart: Option<At<Restart>>,
    pub stacks: Option<Stacks>,
    pub watchdog: Option<At<Period>>,
    pub backoff: Option<At<Period>>,
    pub give_up_after: Option<At<u32>>,
    pub package: Option<At<String>>,
    pub image: Option<At<String>>,
    pub serves: Vec<At<String>>,
    pub uses: Vec<At<String>>,
    pub channels: Vec<At<String>>,
    pub coalesce: Vec<At<String>>,
    pub grants: Grants,
    pub devices: Vec<At<String>>,
    pub dma: Option<At<String>>,
    pub linux: Option<At<Recipe>>,
    pub twin_of: Option<At<String>>,
    pub heap: Option<At<Size>>,
    pub registers: Option<At<Region>>,
    pub uuid: Option<At<String>>,
    pub machine: Option<At<Machine>>,
}

pub fn load(path: &Path) -> Result<Description> {
    let mut description = Description {
        packages: Vec::new(),
        path: path.to_owned(),
        abi: Abi::default(),
        tee: None,
        command: Vec::new(),
        compiled: Vec::new(),
        features: Vec::new(),
        without: Vec::new(),
        services: vec![Service { name: SHIM.to_owned(), ..Service::default() }],
        contents: Contents::default(),
        programs: Vec::new(),
        startup: Startup::default(),
        clusters: Vec::new(),
        channels: BTreeMap::new(),
    };
    Source::read(path)?.apply(&mut description, &mut Vec::new())?;
    description.services.iter_mut().for_each(container::complete);
    description.services.iter_mut().for_each(tee::complete);
    machine::complete(&mut description)?;
    twin::complete(&mut description.services)?;
    Ok(description)
}

struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
        let text =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), text })
    }

    fn origin(&self, span: Range<usize>) -> String {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.display())
    }

    fn at<T>(&self, value: Spanned<T>) -> At<T> {
        At { origin: self.origin(value.span()), value: value.into_inner() }
    }

    fn all(&self, names: Names) -> impl Iterator<Item = At<String>> {
        names.into_iter().map(|name| self.at(name))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let origin = self.origin(span.clone());
            // serde quotes the unknown name and then the known ones.
            let mut quoted = error.message().split('`').skip(1).step_by(2);
            let unknown = [("unknown field", "key"), ("unknown variant", "value")];
            match (
                unknown.iter().find(|(start, _)| error.message().starts_with(start)),
                quoted.next(),
            ) {
                (Some((_, what)), Some(wrong)) => {
                    anyhow!("{origin}: unknown {what} `{wrong}`; {}", suggest(wrong, quoted))
                }
                _ => {
                    let message = error.message().trim_end();
                    let message = message.replace("expected i64", "expected a whole number");
                    anyhow!("{origin}: {message}{}", self.lookalike(span).unwrap_or_default())
                }
            }
        })
    }

    /// Names what a word processor may have put in place of a space, a quote or a sign, on the line of
    /// an error and no further on than that.
    fn lookalike(&self, span: Range<usize>) -> Option<String> {
        let line = self.text.get(..span.start)?.rfind('\n').map_or(0, |end| end + 1);
        let text = self.text.get(line..span.end)?.trim_start_matches('\u{feff}');
        let odd = text.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric())?;
        Some(format!("; the line holds U+{:04X}, and TOML's syntax is all ASCII", odd as u32))
    }

    /// `chain` holds the files that extend this one.
    fn apply(&self, system: &mut Description, chain: &mut Vec<PathBuf>) -> Result<()> {
        if let Some(At { value, origin }) = self.parse::<Version>()?.format.map(|f| self.at(f)) {
            ensure!(
                value == FORMAT,
                "{origin}: format {value} is unknown; this xtask reads {FORMAT}"
            );
        }
        let file: File = self.parse()?;
        ensure!(file.format == FORMAT, "{}: `format = {FORMAT}` is missing", self.origin(0..0));

        let is_base = file.extends.is_none();
        if let Some(At { value, origin }) = file.extends.map(|base| self.at(base)) {
            let base = locate(&value, self.folder()).and_then(|path| Self::read(&path));
            let base = base.context(origin.clone())?;
            chain.push(self.path.canonicalize()?);
            let circle = chain.contains(&base.path.canonicalize()?);
            ensure!(!circle, "{origin}: extending `{value}` leads in a circle");
            base.apply(system, chain)?;
        }

        if let Some(At { value, origin }) = file.abi.map(|abi| self.at(abi)) {
            ensure!(
                is_base || value == system.abi,
                "{origin}: `abi` differs from the extended file's"
            );
            (system.abi, system.services[0].name) = (value, value.server().to_owned());
        }
        for feature in self.all(file.without) {
            let both = file.features.iter().any(|name| *name.get_ref() == feature.value);
            ensure!(
                !both,
                "{}: `{}` is in both `features` and `without`",
                feature.origin,
                feature.value
            );
            system.features.retain(|earlier| earlier.value != feature.value);
            system.without.push(feature);
        }
        system.features.extend(self.all(file.features));
        if let Some(programs) = file.programs {
            system.programs =
                programs.into_iter().map(|p| self.program(p)).collect::<Result<_>>()?;
        }
        if let Some(At { value, origin }) = file.command.map(|command| self.at(command)) {
            ensure!(!value.concat().contains('\0'), "{origin}: an argument holds a NUL byte");
            system.command = value;
        }
        let mut daemons = Vec::from_iter(file.daemons);
        daemons.sort_by_key(|(_, table)| table.span().start);
        for (name, table) in daemons.into_iter().map(|(name, table)| (name, self.at(table))) {
            check_name(&name, &table.origin)?;
            system.startup.add_daemon(name, table)?;
        }
        for (name, table) in file.network.into_iter().map(|(name, table)| (name, self.at(table))) {
            check_name(&name, &table.origin)?;
            system.startup.add_interface(name, table)?;
        }
        self.root(file.root, &mut system.contents, &mut system.compiled)?;
        system
            .channels
            .extend(file.channels.into_iter().map(|(name, table)| (name, self.at(table))));
        if let Some(table) = file.tee {
            system.tee.get_or_insert_default().extend(self.at(table), self.folder());
        }
        if let Some(tables) = file.power.clusters {
            system.clusters = power::clusters(tables.into_iter().map(|table| self.at(table)))?;
        }

        for (table, key, abi, name) in
            [(file.shim, "shim", Abi::Linux, "linux"), (file.posix, "posix", Abi::Posix, "posix")]
        {
            if let Some(At { value: ShimTable { serves, uses }, origin }) =
                table.map(|it| self.at(it))
            {
                ensure!(system.abi == abi, "{origin}: [{key}] needs `abi = \"{name}\"`");
                let table = ServiceTable { serves, uses, ..Default::default() };
                self.service(&mut system.services[0], table)?;
            }
        }
        let mut tables: Vec<_> = file.services.into_iter().collect();
        tables.sort_by_key(|(name, _)| name.span().start);
        for (name, table) in tables {
            let At { value: name, origin } = self.at(name);
            check_name(&name, &origin)?;
            ensure!(
                ![SHIM, "core", system.abi.server()].contains(&&*name),
                "{origin}: a service cannot be named `{name}`"
            );
            let index = system.services.iter().position(|service| service.name == name);
            let index = index.unwrap_or_else(|| {
                system.services.push(Service { name, origin, ..Service::default() });
                system.services.len() - 1
            });
            let package = table.package.as_ref().map(|it| it.get_ref().clone());
            system.packages.extend(package.map(|name| (name, self.folder().to_owned())));
            self.service(&mut system.services[index], table)?;
        }
        Ok(())
    }

    fn root(
        &self,
        table: RootTable,
        contents: &mut Contents,
        compiled: &mut Vec<Addition>,
    ) -> Result<()> {
        let RootTable { rootfs, packages, add, compile } = table;
        let rootfs = rootfs.map(|path| self.at(path));
        let rootfs =
            rootfs.map(|path| self.beside(path.value.as_ref(), &path.origin)).transpose()?;
        contents.extend(Contents { rootfs, packages, add: self.additions(add)? });
        compiled.extend(self.additions(compile)?);
        Ok(())
    }

    fn program(&self, arguments: Spanned<Vec<String>>) -> Result<Vec<String>> {
        let At { value, origin } = self.at(arguments);
        let absolute = value.first().is_some_and(|path| path.starts_with('/'));
        ensure!(absolute, "{origin}: a program starts with its absolute path");
        ensure!(!value.concat().contains('\0'), "{origin}: an argument holds a NUL byte");
        Ok(value)
    }

    fn beside(&self, path: &Path, origin: &str) -> Result<PathBuf> {
        let path = self.folder().join(path);
        ensure!(path.exists(), "{origin}: there is no {}", path.display());
        Ok(path)
    }

    fn additions(&self, names: Names) -> Result<Vec<Addition>> {
        let parse = |At { value, origin }: At<String>| {
            let Addition { host, guest } =
                value.parse().map_err(|why| anyhow!("{origin}: {why}"))?;
            Ok(Addition { host: self.beside(&host, &origin)?, guest })
        };
        self.all(names).map(parse).collect()
    }

    /// Single values replace those of an extended file, and lists add to them.
    fn service(&self, service: &mut Service, table: ServiceTable) -> Result<()> {
        service.class = table.class.map(|v| self.at(v)).or(service.class.take());
        service.restart = table.restart.map(|v| self.at(v)).or(service.restart.take());
        service.watchdog = table.watchdog.map(|v| self.at(v)).or(service.watchdog.take());
        service.backoff = table.backoff.map(|v| self.at(v)).or(service.backoff.take());
        service.give_up_after =
            table.give_up_after.map(|v| self.at(v)).or(service.give_up_after.take());
        service.package = table.package.map(|v| self.at(v)).or(service.package.take());
        service.image = table.image.map(|v| self.at(v)).or(service.image.take());
        for interface in self.all(table.serves) {
            check_name(&interface.value, &interface.origin)?;
            service.serves.push(interface);
        }
        service.dma = table.dma.map(|v| self.at(v)).or(service.dma.take());
        service.twin_of = table.twin_of.map(|v| self.at(v)).or(service.twin_of.take());
        service.heap = table.heap.map(|v| self.at(v)).or(service.heap.take());
        service.registers = table.registers.map(|v| self.at(v)).or(service.registers.take());
        service.uuid = table.uuid.map(|v| self.at(v)).or(service.uuid.take());
        service.devices.extend(self.all(table.devices));
        service.uses.extend(self.all(table.uses));
        service.channels.extend(self.all(table.channels));
        service.stacks = table.stacks.or(service.stacks);
        service.coalesce.extend(self.all(table.coalesce));
        for At { value, origin } in self.all(table.grants) {
            let known =
                || Grants::all().iter_names().map(|(flag, grant)| (grant_name(flag), grant));
            let Some((_, grant)) = known().find(|(name, _)| *name == value) else {
                bail!(
                    "{origin}: unknown grant `{value}`; {}",
                    suggest(&value, known().map(|k| k.0))
                );
            };
            service.grants |= grant;
        }
        if let Some(At { value: mut table, origin }) = table.machine.map(|table| self.at(table)) {
            let machine = &mut service
                .machine
                .get_or_insert(At { value: Machine::default(), origin: origin.clone() })
                .value;
            self.root(
                std::mem::take(&mut table.root),
                &mut machine.contents,
                &mut machine.compiled,
            )?;
            machine.extend(table, self.folder()).context(origin)?;
        }
        if let Some(At { value: table, origin }) = table.linux.map(|table| self.at(table)) {
            let linux = service.linux.get_or_insert(At { value: Recipe::default(), origin });
            self.linux(&mut linux.value, table)?;
        }
        Ok(())
    }

    fn linux(&self, recipe: &mut Recipe, table: LinuxTable) -> Result<()> {
        for At { value, origin } in self.all(table.config) {
            let value = value.parse().map_err(|why| anyhow!("{origin}: {why}"))?;
            recipe.config.push(At { value, origin });
        }
        for At { value, origin } in self.all(table.sources) {
            let value = self.folder().join(value);
            linux::check_driver(&value).with_context(|| origin.clone())?;
            recipe.sources.push(At { value, origin });
        }
        if let Some(At { value, origin }) = table.parameters.map(|text| self.at(text)) {
            ensure!(!value.contains('\0'), "{origin}: `parameters` holds a NUL byte");
            ensure!(
                value.len() <= MAX_CONFIG,
                "{origin}: `parameters` takes over {MAX_CONFIG} bytes"
            );
            if let Some(space) = value.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
                bail!(
                    "{origin}: `parameters` holds U+{:04X}; Linux needs a plain space",
                    space as u32
                );
            }
            recipe.parameters = value;
        }
        Ok(())
    }
}

fn check_name(name: &str, origin: &str) -> Result<()> {
    let plain =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(plain, "{origin}: `{name}` is not a name: use letters, digits, `-` and `_`");
    Ok(())
}
