//! Fills the [boot bundle](tessera_abi::bundle), up to its root archive.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use object::Object;
use tessera_abi::bundle::{self, Header, MAX_CONFIG, Name, PROGRAM_END, Span};
use tessera_abi::layout::{IC2_BASE, IMAGE_OFFSET, INFO_OFFSET, PAGE_SIZE, slot_base};
use tessera_guards::Guard;
use zerocopy::{Immutable, IntoBytes};

use super::elf::{Elf, Segment};
use super::scanner;
use crate::board::Board;
use crate::linux::Kernel;
use crate::options::Options;
use crate::system::{Class, Domain, Layout, Region, Restart, Stacks};

/// The start of 2025, which is also where QEMU's clock starts under `--icount`.
const FIXED_EPOCH: u64 = 1_735_689_600;

/// The boards' PL011s, as their firmware leaves them.
const PI4_UART: u64 = 0xfe20_1000;
const VIRT_UART: u64 = 0x900_0000;

/// Where Linux starts in a driver container. The base lies below it.
const LINUX_BASE: u64 = IC2_BASE + (2 << 20);

/// The parts of the header that describe the machine and the moment.
pub fn header(options: &Options, hosted: bool) -> Result<Header> {
    let machine = &options.machine;
    let mut header = Header { magic: bundle::MAGIC, epoch: FIXED_EPOCH, ..Header::default() };
    if !machine.icount {
        header.epoch = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    }
    // An image that is handed on would only repeat its seed at every boot.
    if hosted && !machine.icount {
        rustix::rand::getrandom(&mut header.seed, rustix::rand::GetRandomFlags::empty())?;
    }
    if hosted && options.system.board == Board::Pi4 {
        (header.cpu_limit, header.ram_limit) = (machine.smp as u64, machine.mem);
    }
    header.early_uart = match options.system.board {
        Board::Pi4 if !hosted => PI4_UART,
        Board::Virt if !hosted => VIRT_UART,
        _ => 0,
    };
    header.flags |= if hosted { bundle::FLAG_HOSTED } else { 0 };
    header.flags |= if machine.trace { bundle::FLAG_TRACE } else { 0 };
    header.flags |= if machine.census { bundle::FLAG_CENSUS } else { 0 };
    header.flags |= if hosted && machine.icount { bundle::FLAG_COUNTED_TIME } else { 0 };
    Ok(header)
}

/// Where address 0 of a domain's ELF file lies in memory.
pub fn base(domain: &Domain) -> u64 {
    match domain.class {
        Class::Ic0 => 0,
        Class::Ic1 => slot_base(domain.slot) + IMAGE_OFFSET,
        Class::Ic2 => IC2_BASE + IMAGE_OFFSET + domain.displacement,
    }
}

/// A bundle's bytes, with room for the header at their start.
#[derive(Default)]
pub struct Bundle {
    bytes: Vec<u8>,
    /// Where each distinct array lies. Domains that have the same code share it.
    spans: BTreeMap<Vec<u8>, Span>,
    domains: Span,
    domains_without_ic1: Span,
    /// False only for a test that shows what the scanner prevents.
    scans: bool,
}

impl Bundle {
    /// `images` holds each domain's ELF file, `kernels` each container's Linux, and `programs`
    /// what init is to start.
    pub fn new(
        layout: &Layout,
        images: &BTreeMap<String, Vec<u8>>,
        kernels: &BTreeMap<String, Kernel>,
        programs: &[Vec<String>],
    ) -> Result<Self> {
        let mut config = Vec::new();
        for program in programs {
            config.extend(program.iter().flat_map(|argument| argument.bytes().chain([0])));
            config.push(PROGRAM_END);
        }
        ensure!(config.len() <= MAX_CONFIG, "the system's `programs` take over {MAX_CONFIG} bytes");
        let policies: Vec<_> = layout.domains.iter().map(|domain| domain.policy).collect();
        let config = [policies.as_bytes(), &config].concat();

        let scans = !layout.unguarded.contains(&Guard::Scanner);
        let mut bundle = Self { bytes: vec![0; size_of::<Header>()], scans, ..Self::default() };
        let (mut domains, mut without_ic1) = (Vec::new(), Vec::new());
        for (index, domain) in layout.domains.iter().enumerate() {
            let config = match index {
                1 => &config[..],
                _ if !domain.config.is_empty() => &domain.config,
                _ if domain.grants.contains(bundle::Grants::DEVICES) => layout.devices.as_bytes(),
                _ if domain.grants.contains(bundle::Grants::ENERGY) => layout.clusters.as_bytes(),
                _ => domain.linux.as_ref().map_or(&[][..], |linux| linux.parameters.as_bytes()),
            };
            let linux = kernels.get(&domain.name).map(|it| Elf::parse(&it.elf)).transpose()?;
            let mut add = |domain: &Domain| {
                Elf::parse(&images[&domain.image])
                    .and_then(|elf| bundle.domain(domain, &elf, linux.as_ref(), config))
                    .with_context(|| format!("cannot load the image {}", domain.image))
            };
            let added = add(domain)?;
            domains.push(added);
            without_ic1.push(match domain.class {
                Class::Ic1 => add(&Domain { class: Class::Ic2, slot: 0, ..domain.clone() })?,
                _ => added,
            });
        }
        bundle.domains = bundle.push(&domains);
        bundle.domains_without_ic1 = bundle.push(&without_ic1);
        Ok(bundle)
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// For the machine of the domain with this index.
    pub fn give_payload(&mut self, index: usize, payload: Span) {
        let within =
            index * size_of::<bundle::Domain>() + offset_of!(bundle::Domain, machine.payload);
        for domains in [self.domains, self.domains_without_ic1] {
            self.bytes[domains.offset as usize + within..][..size_of::<Span>()]
                .copy_from_slice(payload.as_bytes());
        }
    }

    pub fn finish(mut self, header: Header, root: Span) -> Vec<u8> {
        let Self { domains, domains_without_ic1, .. } = self;
        let header = Header { len: self.size(), domains, domains_without_ic1, root, ..header };
        self.bytes[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        self.bytes
    }

    fn push<T: IntoBytes + Immutable>(&mut self, items: &[T]) -> Span {
        let (bytes, offset) = (items.as_bytes(), self.size());
        *self.spans.entry(bytes.to_vec()).or_insert_with(|| {
            self.bytes.extend(bytes);
            self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
            Span { offset, len: bytes.len() as u64 }
        })
    }

    /// Code is mapped where it lies in the bundle, so it has whole pages to itself.
    fn push_code(&mut self, Segment { mut data, size, .. }: Segment) -> Span {
        data.resize((size as usize).next_multiple_of(PAGE_SIZE), 0);
        let is_aligned = |span: &Span| span.offset.is_multiple_of(PAGE_SIZE as u64);
        if !self.spans.get(&data).is_some_and(is_aligned) {
            self.spans.remove(&data);
            self.bytes.resize(self.bytes.len().next_multiple_of(PAGE_SIZE), 0);
        }
        self.push(&data)
    }

    fn domain(
        &mut self,
        domain: &Domain,
        elf: &Elf,
        linux: Option<&Elf>,
        config: &[u8],
    ) -> Result<bundle::Domain> {
        let name = |name| Name::new(name).context("a name is too long");
        let (base, service) = (base(domain), domain.class != Class::Ic0);

        let mut loaded = if service { elf.relocate(base)? } else { Vec::new() };
        let mut functions = elf.functions(base);
        if domain.class == Class::Ic1 && self.scans {
            scanner::admit(elf, &domain.package)?.apply(base, &mut loaded, &mut functions);
        }
        if let Some(linux) = linux {
            join(&mut loaded, linux)?;
            functions.extend(linux.functions(0));
        }
        let mut segments = Vec::new();
        for segment in loaded {
            segments.push(bundle::Segment {
                address: segment.address,
                size: segment.size,
                writable: segment.writable.into(),
                executable: segment.executable.into(),
                data: match segment.executable {
                    true => self.push_code(segment),
                    false => self.push(&segment.data),
                },
            });
        }
        let entry = if service { base.wrapping_add(elf.0.entry()) } else { 0 };
        let runs =
            |s: &bundle::Segment| s.executable != 0 && entry.wrapping_sub(s.address) < s.size;
        ensure!(!service || segments.iter().any(runs), "its entry point is not in its code");

        let mut routes = Vec::new();
        for route in &domain.routes {
            let (interface, domain) = (bundle::interface_id(&route.interface), route.domain as u32);
            let channel = route.channel.map_or(0, |index| index as u32 + 1);
            routes.push(bundle::Route { interface, domain, server: name(&route.server)?, channel });
        }
        let mut symbols = Vec::new();
        for function in functions {
            let name = self.push(function.name.as_bytes());
            symbols.push(bundle::Symbol {
                address: function.address,
                size: function.size as u32,
                name_len: name.len as u32,
                name_offset: name.offset,
            });
        }
        Ok(bundle::Domain {
            name: name(&domain.name)?,
            class: domain.class as u8,
            slot: domain.slot,
            on_fault: match domain.restart {
                Restart::Panic => bundle::ON_FAULT_PANIC,
                Restart::Stop => bundle::ON_FAULT_STOP,
                Restart::Restart => bundle::ON_FAULT_RESTART,
            },
            grants: domain.grants.bits(),
            entry,
            segments: self.push(&segments),
            routes: self.push(&routes),
            symbols: self.push(&symbols),
            config: self.push(config),
            static_heap: domain.static_heap,
            registers: domain.registers.map(Region::span).unwrap_or_default(),
            machine: domain.machine.as_ref().map_or_else(Default::default, |it| bundle::Machine {
                vcpus: it.cores as u64,
                // With a device, its RAM is its memory for DMA.
                memory: if it.has_device { 0 } else { it.memory },
                payload: Span::default(),
            }),
            binds_stacks: (domain.stacks == Stacks::Bound).into(),
        })
    }
}

/// Adds Linux's segments to those of the base.
pub fn join(segments: &mut Vec<Segment>, linux: &Elf) -> Result<()> {
    let end = segments.last().map_or(0, |last| last.address + last.size);
    ensure!(end <= LINUX_BASE, "it ends at {end:#x}, past the start of Linux at {LINUX_BASE:#x}");
    let added = linux.segments(0, IC2_BASE + INFO_OFFSET).context("cannot load Linux")?;
    let start = added.first().map_or(0, |first| first.address);
    ensure!(start == LINUX_BASE, "Linux starts at {start:#x}, not {LINUX_BASE:#x}");
    segments.extend(added);
    Ok(())
}
