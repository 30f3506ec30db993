//! Virtual machines. A vCPU is a thread of the machine's domain that lends itself to a guest, a stage 2 holds only
//! what that domain has itself, and a virtual interrupt is a bit and a wake-up. A machine outlasts a restart.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use spin::Once;
use tessera_abi::layout::{
    AREA_SIZE, CHUNK_SIZE, FRAMES_PER_CHUNK, MAX_CPUS, PAGE_SIZE, REGISTERS_OFFSET,
};
use tessera_abi::machine::{
    Exit, MAX_MACHINES, MEMORY_ADDRESS, PAYLOAD_ADDRESS, TIMER, VCPUS_ADDRESS, Vcpu,
};
use tessera_abi::{Access, Error, Frame, Instant, Wait};
use tessera_hal::device::Caching;
use tessera_hal::ram::{self, Chunk};
use tessera_hal::{self as hal, Cpu, GuestTrap, SpinLock, StaticRef, guest, pool};

use crate::domain::Domain;
use crate::thread::{self, Thread};
use crate::{Result, boot, console, dma, frames, lifecycle, sched, time, watchdog};

const CHUNK: u64 = CHUNK_SIZE as u64;
const PAGE: u64 = PAGE_SIZE as u64;

struct Processor {
    shared: &'static Vcpu,
    frame: Frame,
    is_taken: AtomicBool,
    thread: StaticRef<Thread>,
    /// One more than the core whose guest it is, or is about to be; or 0.
    core: AtomicUsize,
}

pub struct Machine {
    domain: &'static Domain,
    index: usize,
    first: Chunk,
    chunks: usize,
    /// How many of those have been begun, and how many are zeroed and mapped.
    begun: AtomicUsize,
    ready: AtomicUsize,
    processors: Vec<Processor>,
    /// The vCPU that each core has run last.
    last: [AtomicUsize; MAX_CPUS],
}

static MACHINES: [Once<Machine>; MAX_MACHINES] = [const { Once::new() }; _];
/// Held while the monitor changes any stage 2.
static MAPPING: SpinLock<()> = SpinLock::new(());

/// At boot, while RAM is still in one piece. `root` is the first frame of the root archive.
pub fn set_up(domains: impl Iterator<Item = &'static Domain>, root: Frame) {
    let owners = domains.filter(|domain| hal::HAS_GUESTS && domain.spec.machine.vcpus != 0);
    for ((index, place), domain) in MACHINES.iter().enumerate().zip(owners) {
        match Machine::create(domain, index, root) {
            Some(machine) => _ = place.call_once(|| machine),
            None => console::log(
                "tessera",
                format_args!("there is too little RAM for the machine {}", domain.name()),
            ),
        }
    }
}

pub fn of(domain: &Domain) -> Result<&'static Machine> {
    let mut all = MACHINES.iter().filter(|_| hal::HAS_GUESTS).filter_map(Once::get);
    all.find(|it| it.domain.id == domain.id).ok_or(Error::NoMemory)
}

impl Machine {
    fn create(domain: &'static Domain, index: usize, root: Frame) -> Option<Self> {
        let (spec, at) = (domain.spec.machine, |address: u64| address - domain.base);
        let chunks = (spec.memory / CHUNK) as usize;
        let first = if chunks == 0 {
            Chunk(0)
        } else {
            ram::take_run(chunks, u64::MAX, frames::reserve())?
        };
        let payload = root.address() - boot::bundle().header.root.offset + spec.payload.offset;
        for offset in (0..spec.payload.len).step_by(PAGE_SIZE) {
            domain.map(
                at(PAYLOAD_ADDRESS + offset),
                Frame::containing(payload + offset),
                Access::READ,
            )?;
        }
        // Its tables are made now, since that cannot fail later.
        for offset in (0..spec.memory).step_by(CHUNK_SIZE) {
            domain.table().replace_block(MEMORY_ADDRESS + offset, None)?;
        }
        let processor = |number| {
            let (shared, frame) = pool::leak_page::<Vcpu>()?;
            domain.map(at(VCPUS_ADDRESS + number * PAGE), frame, Access::READ | Access::WRITE)?;
            let (is_taken, core) = Default::default();
            Some(Processor { shared, frame, is_taken, thread: StaticRef::none(), core })
        };
        let processors = (0..spec.vcpus).map(processor).collect::<Option<_>>()?;
        let (begun, ready, last) = Default::default();
        Some(Self { domain, index, first, chunks, begun, ready, processors, last })
    }

    /// Gives the domain the RAM, and the guest a GICv2's CPU interface at `interface`. Returns the GIC's version.
    pub fn open(&self, interface: u64) -> Result<u8> {
        let (version, registers) = guest::interface().ok_or(Error::Invalid)?;
        let next = |begun| Some(begun + 1).filter(|&it| it <= self.chunks);
        while let Ok(nth) = self.begun.fetch_update(SeqCst, SeqCst, next) {
            let first = Chunk(self.first.0 + nth).first_frame();
            dma::clear(first, Caching::Cached);
            let offset = MEMORY_ADDRESS + nth as u64 * CHUNK - self.domain.base;
            self.domain.map_chunk(offset, Some((first, Caching::Cached)));
            self.ready.fetch_add(1, SeqCst);
            watchdog::note_progress();
        }
        for (nth, first) in (0..2).zip(core::iter::repeat(registers).map_while(|it| it)) {
            self.give(interface.wrapping_add(u64::from(nth) * PAGE), Frame(first.0 + nth), false)?;
        }
        Ok(version)
    }

    fn give(&self, address: u64, frame: Frame, is_ram: bool) -> Result<u64> {
        let _turn = MAPPING.lock();
        guest::map(self.index, address, frame, is_ram).ok_or(Error::Invalid)?;
        Ok(if is_ram { CHUNK } else { PAGE })
    }

    /// Puts the chunk of RAM or of DMA memory, or the page of registers, that the domain has at `own` at the guest's
    /// `address`. Returns its length.
    pub fn map(&self, address: u64, own: u64) -> Result<u64> {
        let (nth, offset) =
            (own.wrapping_sub(MEMORY_ADDRESS) / CHUNK, own.wrapping_sub(self.domain.base));
        if nth < self.chunks as u64 && self.ready.load(SeqCst) == self.chunks {
            let first = self.first.first_frame().0 + nth as u32 * FRAMES_PER_CHUNK as u32;
            return self.give(address, Frame(first), true);
        }
        if (REGISTERS_OFFSET..AREA_SIZE).contains(&offset) {
            let page = Some(self.domain.table().get(own)).filter(|it| !it.is_empty());
            return self.give(address, page.ok_or(Error::BadAddress)?.frame(), false);
        }
        self.give(address, dma::chunk_at(self.domain, offset).ok_or(Error::BadAddress)?, true)
    }

    fn processor(&self, number: u64) -> Result<&Processor> {
        self.processors.get(number as usize).ok_or(Error::Invalid)
    }

    /// Makes interrupts pending, and has the vCPU look at its page again.
    pub fn raise(&self, number: u64, interrupts: u64) -> Result<()> {
        let processor = self.processor(number)?;
        processor.shared.pending.fetch_or(interrupts & !(1 << TIMER), SeqCst);
        match processor.core.load(SeqCst).checked_sub(1) {
            Some(core) => hal::kick(core),
            None => _ = processor.thread.get().inspect(|thread| sched::wake(thread)),
        }
        Ok(())
    }

    pub fn run(&self, number: u64) -> Result<Exit> {
        let (processor, me) = (self.processor(number)?, thread::current());
        if !me.belongs_to(self.domain) || guest::interface().is_none() {
            return Err(Error::Denied);
        }
        if processor.is_taken.swap(true, SeqCst) {
            return Err(Error::Busy);
        }
        processor.thread.set(Some(me));
        let outcome = self.keep_running(processor, number as usize, me);
        processor.thread.set(None);
        processor.is_taken.store(false, SeqCst);
        outcome
    }

    fn keep_running(&self, processor: &Processor, number: usize, me: &Thread) -> Result<Exit> {
        let (vcpu, is_set) = (processor.shared, |word: u64| word != 0);
        while !me.interruption_ends(Wait::Killable) && lifecycle::is_running(self.domain) {
            let core = Cpu::current().index();
            // Whoever raises an interrupt after this also sends a kick, which ends the run at once.
            processor.core.store(core + 1, SeqCst);
            if is_set(vcpu.is_recalled.swap(0, SeqCst) | vcpu.ended.load(Relaxed)) {
                processor.core.store(0, SeqCst);
                return Ok(Exit::Attention);
            }
            let trap = guest::run(
                self.index,
                vcpu,
                processor.frame,
                self.last[core].swap(number, Relaxed) != number,
            );
            processor.core.store(0, SeqCst);
            vcpu.exits.fetch_add(1, Relaxed);
            watchdog::note_progress();
            match trap {
                GuestTrap::Other => return Ok(Exit::Trap),
                GuestTrap::SystemError => return Ok(Exit::SystemError),
                GuestTrap::Interrupt => sched::preemption_point(),
                GuestTrap::Spin => sched::yield_now(),
                GuestTrap::Idle => idle(vcpu),
            }
        }
        Err(Error::Interrupted)
    }
}

/// Sleeps until an interrupt is due.
fn idle(vcpu: &Vcpu) {
    let enabled = vcpu.enabled.load(SeqCst);
    let timer = guest::timer_deadline(vcpu).filter(|_| enabled & 1 << TIMER != 0);
    let has_news = || {
        let due = vcpu.pending.load(SeqCst) & enabled;
        due | vcpu.is_recalled.load(SeqCst) | vcpu.ended.load(Relaxed) != 0
            || vcpu.enabled.load(SeqCst) != enabled
    };
    let _ = sched::sleep(Wait::Killable, timer.map_or(Instant::NEVER, time::not_before), has_news);
}
