//! From the bundle to a running init.

use alloc::vec::Vec;

use rand_chacha::rand_core::RngCore;
use spin::Once;
use tessera_abi::bundle::{self, Grants, Header};
use tessera_abi::call::{DEFAULT_PRIORITY, Message, Reply};
use tessera_abi::layout::{CHUNK_SIZE, MAX_DOMAINS};
use tessera_abi::{Errno, info::Info};
use tessera_guards::Guard;
use tessera_hal::{self as hal, Machine, Shield, ram};
use zerocopy::{FromBytes, Immutable};

use crate::domain::{self, Class, Domain};
use crate::thread::{self, Body, Unstarted};
use crate::{console, entropy, fault, frames, lifecycle, machines, reclaim, sched, time, token};

pub struct Bundle {
    bytes: &'static [u8],
    pub header: Header,
}

impl Bundle {
    /// xtask wrote the bundle together with the kernel, so a bad span is a bug there.
    pub fn array<T: FromBytes + Immutable>(&self, span: bundle::Span) -> &'static [T] {
        span.of(self.bytes).expect("the boot bundle is damaged")
    }

    /// No service runs at IC1 unless the hardware can keep it in.
    fn enforceable_domains(&self) -> &'static [bundle::Domain] {
        let wanted: &[bundle::Domain] = self.array(self.header.domains);
        if Shield::supported() {
            return wanted;
        }
        for spec in wanted.iter().filter(|spec| spec.class == 1) {
            let (needs, name) = (Shield::MECHANISM, spec.name.as_str());
            console::log(
                "tessera",
                format_args!("this CPU lacks {needs}, so {name} runs at IC2 and not at IC1"),
            );
        }
        self.array(self.header.domains_without_ic1)
    }
}

pub static BUNDLE: Once<Bundle> = Once::new();

pub fn bundle() -> &'static Bundle {
    BUNDLE.wait()
}

pub fn first_core(machine: Machine, dispatch: extern "C" fn(&Message) -> Reply) -> ! {
    let header = Header::read_from_prefix(machine.bundle).ok().map(|(header, _)| header);
    let header = header
        .filter(|header| header.magic == bundle::MAGIC)
        .expect("the image has no boot bundle");
    let bundle = BUNDLE.call_once(|| Bundle { bytes: machine.bundle, header });
    time::set_up(machine.tick_scale);
    for guard in Guard::ALL.iter().filter(|guard| !guard.is_on()) {
        console::log("tessera", format_args!("UNSAFE: the guard {} is off", guard.name()));
    }

    let specs = bundle.enforceable_domains();
    assert!(
        (2..=MAX_DOMAINS).contains(&specs.len()),
        "a system has from 2 to {MAX_DOMAINS} domains"
    );
    if !console::is_hosted() && !hal::IS_SECURE {
        let (cores, megabytes) = (hal::cpu_count(), (ram::usage().total * CHUNK_SIZE) >> 20);
        console::log(
            "tessera",
            format_args!(
                "starting {} services on {cores} cores, with {megabytes} MiB",
                specs.len() - 1
            ),
        );
    }
    let mut entropy = entropy::gather([header.seed, machine.seed]);
    hal::sign_returns([entropy.next_u64(), entropy.next_u64()]);
    let describe = |info: &mut Info| {
        info.tick_scale = machine.tick_scale;
        info.epoch = (header.epoch * 1_000_000_000).into();
        info.flags = header.flags;
        info.ram = (ram::usage().total * CHUNK_SIZE) as u64;
        info.processor = [machine.processor, hal::hardware_capabilities()[0]];
        info.cpus = hal::cpu_count() as u32;
        info.threads = thread::room() as u32;
        info.domains = specs.len() as u32;
        (info.root, info.root_frames) =
            (machine.root.start, machine.root.end.0 - machine.root.start.0);
    };
    let domains: Option<Vec<_>> = (specs.iter().enumerate())
        .map(|(id, spec)| {
            let domain = Domain::create(id, spec, Class::of(spec, dispatch), |info| {
                describe(info);
                entropy.fill_bytes(&mut info.seed);
            })?;
            domain.load().and_then(|()| token::update_holder(domain)).map(|()| domain)
        })
        .collect();
    let file_cache =
        domains.iter().flatten().copied().find(|domain| domain.grants.contains(Grants::PAGE_CACHE));
    (domains.as_ref())
        .and_then(|_| sched::set_up())
        .and_then(|()| frames::set_up(machine.root.clone(), file_cache))
        .and_then(|()| reclaim::set_up())
        .and_then(|()| Unstarted::new(sched::Settings::at(DEFAULT_PRIORITY)).ok())
        .expect("there is too little RAM to boot")
        .launch(Body::Core(start_system));
    machines::set_up(domain::all(), machine.root.start);
    fault::set_up();
    seal();
    hal::start_secondaries();
    sched::idle()
}

fn seal() {
    if let Err(reason) = hal::seal() {
        console::log("tessera", format_args!("{reason}, so the kernel runs without its monitor"));
    }
}

/// Starts the services at IC0, then init, which starts the rest.
fn start_system() {
    for domain in domain::all().take(2) {
        let status = lifecycle::start(domain, 0).status();
        assert!(status == 0, "{} did not start: {:?}", domain.name(), Errno::from_status(status));
    }
}
