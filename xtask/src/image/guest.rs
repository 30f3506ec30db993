//! What each virtual machine boots: its payload in the image.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tessera_interfaces::machines::{GUEST_RAM, NONE, Plan};
use zerocopy::IntoBytes;

use super::elf::Elf;
use super::{Image, Role, Streams};
use crate::board::Board;
use crate::debian::Package;
use crate::options::{Contents, Devices, Kernel, Medium, Network, Options};
use crate::root::RootDisk;
use crate::system::{Abi, Layout, Machine};
use crate::tools::cc;
use crate::{cache, host};

/// The monitor does not swap the registers of these.
const UNSWAPPED: &str = "arm64.nosve arm64.nosme arm64.nopauth arm64.nomte";
/// About what a system takes beside its machines and their payloads.
const HOST_NEEDS: u64 = 48 << 20;

#[derive(Default)]
pub struct Guests {
    /// By domain name.
    pub payloads: BTreeMap<String, Vec<u8>>,
    /// That of the machine that has the console, if it is on a disk.
    pub root: Option<RootDisk>,
    pub packages: Vec<Package>,
}

/// `layout`, with the machine's root and command in place of its own.
pub fn as_guest(layout: &Layout, machine: &Machine) -> Layout {
    let Machine { contents, compiled, command, .. } = machine.clone();
    Layout { abi: Abi::Linux, contents, compiled, command, programs: Vec::new(), ..layout.clone() }
}

/// The options under which Linux would boot on a board like the machine. One that has the console gets the user's.
fn options_of(options: &Options, machine: &Machine) -> Options {
    let mut own = if machine.has_console { options.clone() } else { Options::default() };
    let (board, devices) = (options.system.board, &mut own.machine.devices);
    let has_link = machine.has_console && machine.link.is_some();
    devices.network = Some(if has_link { options.machine.network(board) } else { Network::None });
    devices.adapter = None;
    if !machine.has_console {
        *devices = Devices::default();
    }
    // The Pi's one card would need partitions.
    if !machine.has_console || machine.disks.is_empty() || board == Board::Pi4 {
        devices.root_in = Some(Medium::Ram);
    }
    (own.system.board, own.machine.kernel, own.machine.mem) =
        (Board::Virt, Kernel::Linux, machine.memory);
    own
}

/// A cell's bytes and its entry's offset, from C sources or an ELF file.
fn cell(path: &Path, memory: u64) -> Result<(Vec<u8>, u64)> {
    let mut program = path.to_owned();
    if path.is_dir() || path.extension().is_some_and(|it| it == "c") {
        let (sources, headers) =
            (super::assemble::sources_at(path)?, host::workspace().join("services/vmm"));
        let version =
            format!("-DTESSERA_CELL_H={}", cache::key([fs::read(headers.join("tessera-cell.h"))?]));
        program = cc::compile_bare(
            &sources,
            GUEST_RAM,
            &[&format!("-I{}", headers.display()), &version],
        )?;
    }
    Elf::parse(&fs::read(program)?)?.flatten(GUEST_RAM..GUEST_RAM + memory)
}

impl Guests {
    pub fn build(options: &Options, layout: &Layout, streams: Streams) -> Result<Self> {
        let (mut guests, mut needed) = (Self::default(), HOST_NEEDS);
        for (name, machine) in layout.machines() {
            let payload = guests
                .payload(options, layout, machine, streams)
                .with_context(|| format!("the machine {name}"))?;
            needed += machine.memory + payload.len() as u64;
            guests.payloads.insert(name.to_owned(), payload);
        }
        let ram = options.machine.ram(options.system.board);
        let fits = guests.payloads.is_empty() || streams == Streams::Console || needed <= ram;
        ensure!(
            fits,
            "with its machines, {} needs {}M, but RAM is {}M: see --mem",
            layout.name,
            needed >> 20,
            ram >> 20
        );
        Ok(guests)
    }

    fn payload(
        &mut self,
        options: &Options,
        layout: &Layout,
        machine: &Machine,
        streams: Streams,
    ) -> Result<Vec<u8>> {
        let flags = [
            (Plan::CELL, machine.cell.is_some()),
            (Plan::CONSOLE, machine.has_console),
            (Plan::ONCE, machine.has_console && streams != Streams::Console),
            (Plan::DEVICE, machine.has_device),
        ];
        let mut plan = Plan {
            flags: flags.into_iter().filter(|it| it.1).map(|it| it.0).sum(),
            priority: machine.priority.into(),
            disks: std::array::from_fn(|nth| machine.disks.get(nth).copied().unwrap_or(NONE)),
            link: machine.link.unwrap_or(NONE),
            ..Plan::default()
        };
        let mut parts: [Vec<u8>; 3] = Default::default();
        if let Some(path) = &machine.cell {
            let is_plain = options.command.is_empty() && options.contents == Contents::default();
            ensure!(
                is_plain || !machine.has_console,
                "it is a cell, so it has no root and runs no command"
            );
            (parts[0], plan.entry) = cell(path, machine.memory)
                .with_context(|| format!("cannot use {}", path.display()))?;
        } else {
            let streams = if machine.has_console { streams } else { Streams::Console };
            let linux = Image::with_root(
                &options_of(options, machine),
                as_guest(layout, machine),
                streams,
                Role::Guest,
            )?;
            let kernel = machine.kernel.clone().unwrap_or(linux.kernel.path());
            let line = format!(
                "{} {UNSWAPPED} {}",
                linux.command_line.unwrap_or_default(),
                machine.parameters
            );
            parts = [
                fs::read(&kernel)?,
                fs::read(linux.initrd.context("it has no root")?.path())?,
                line.into(),
            ];
            ensure!(
                parts[0].get(56..60) == Some(b"ARM\x64"),
                "{} is not an uncompressed arm64 Image",
                kernel.display()
            );
            // The root is there twice while Linux unpacks it.
            let needed = (parts[0].len() + 2 * parts[1].len()) as u64 + (24 << 20);
            ensure!(
                needed <= machine.memory,
                "its kernel and root need a `memory` of {}M",
                (needed >> 21) * 2 + 2
            );
            self.root = linux.root.or(self.root.take());
            self.packages.extend(linux.packages);
        }
        plan.lens = parts.each_ref().map(|it| it.len() as u64);
        Ok([plan.as_bytes(), &parts[0], &parts[1], &parts[2]].concat())
    }
}
