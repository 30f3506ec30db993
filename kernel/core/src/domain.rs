//! Protection domains: a service's memory, capabilities and class.

use alloc::boxed::Box;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use tessera_abi::bundle::{self, Grants, Route, Segment};
use tessera_abi::call::{Message, Reply, Rights, Slot};
use tessera_abi::info::Info;
use tessera_abi::layout::*;
use tessera_abi::{Access, Error, Frame};
use tessera_guards::Guard;
use tessera_hal::device::Caching;
use tessera_hal::paging::{KERNEL, Owner, PageTable, Root};
use tessera_hal::pool::{self, Kind, Need, Page};
use tessera_hal::{self as hal, Cpu, Pte, Shield, SpinGuard, SpinLock, StaticRef, physical};
use tessera_structures::capability::{Capability, Table};

use crate::boot::bundle;
use crate::devices::{self, Holdings};
use crate::rpc::Layout;
use crate::thread::Thread;
use crate::{Result, ceilings, dma, interrupts, reclaim};

const PAGE: u64 = PAGE_SIZE as u64;
const READ_WRITE: Access = Access::READ.union(Access::WRITE);

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Class {
    Ic1(Shield),
    Ic2,
    Ic0(extern "C" fn(&Message) -> Reply),
}

impl Class {
    pub fn of(spec: &bundle::Domain, ic0: extern "C" fn(&Message) -> Reply) -> Self {
        match spec.class {
            0 => Self::Ic0(ic0),
            1 => {
                assert!(
                    Shield::supported(),
                    "this CPU cannot enforce IC1; place {} at IC2",
                    spec.name.as_str()
                );
                Self::Ic1(Shield::new(spec.slot, spec.grants & Grants::MEMORY.bits() != 0))
            }
            _ => Self::Ic2,
        }
    }
}

#[repr(C)]
pub struct Domain {
    pub class: Class,
    pub entry: u64,
    /// The user half that it runs with, or 0 if it keeps its thread's.
    pub root: Root,
    pub id: usize,
    pub capabilities: Table,
    /// The start of its area.
    pub base: u64,
    pub grants: Grants,
    pub spec: &'static bundle::Domain,
    pub info: &'static Info,
    /// A `lifecycle::State`.
    pub state: AtomicU8,
    pub devices: Holdings,
    pub dma: dma::Memory,
    pub interrupts: interrupts::Word,
    /// Masks of the cores that it has a vTask on, and of the channels that it has mapped.
    pub vtasks: AtomicU32,
    pub channels: AtomicU32,
    /// At IC2; the others are in the kernel half.
    own_table: Option<SpinLock<PageTable>>,
    /// Changed under the page table's lock.
    heap_len: AtomicU64,
    /// For a static heap.
    pub has_taken_heap: AtomicBool,
}

/// By [`Capability::server_tag`], which is the id plus one. It starts a page, which a gate finds in one step.
#[repr(C, align(4096))]
struct Domains([StaticRef<Domain>; 256]);

#[expect(unsafe_code, reason = "the gates read it by this name")]
#[unsafe(export_name = "tessera_servers")]
static DOMAINS: Domains = Domains([const { StaticRef::none() }; _]);

/// The domain that a capability is a route to.
#[inline(always)]
pub fn server(capability: Capability) -> Option<&'static Domain> {
    DOMAINS.0[usize::from(capability.server_tag())].get()
}

pub fn get(id: u64) -> Result<&'static Domain> {
    DOMAINS.0[1..].get(id as usize).and_then(StaticRef::get).ok_or(Error::Invalid)
}

pub fn all() -> impl Iterator<Item = &'static Domain> {
    DOMAINS.0[1..].iter().map_while(StaticRef::get)
}

pub fn core() -> &'static Domain {
    get(0).expect("the core's domain is made first")
}

impl Domain {
    pub fn create(
        id: usize,
        spec: &'static bundle::Domain,
        class: Class,
        describe: impl FnOnce(&mut Info),
    ) -> Option<&'static Self> {
        let (base, gate, own_table) = match class {
            Class::Ic0(_) => (slot_base(0), hal::ic0_gate::<Layout>(), None),
            Class::Ic1(_) => (slot_base(spec.slot), hal::ic1_gate::<Layout>(), None),
            // Application spaces take the ASIDs above the domains'.
            Class::Ic2 => (IC2_BASE, 0, Some(PageTable::new_user(id as u16)?)),
        };
        if let Some(flaw) = Segment::flaw(bundle().array(spec.segments), base) {
            panic!("the image of {} has a segment that {flaw}", spec.name.as_str());
        }
        let root = match class {
            Class::Ic1(shield) => shield.root(),
            _ => own_table.as_ref().map(PageTable::root),
        };
        let (routes, config): (&[Route], &[u8]) =
            (bundle().array(spec.routes), bundle().array(spec.config));
        let (info, info_frame) = pool::leak_page::<Info>()?;
        describe(info);
        (info.id, info.machine) = (id as u32, spec.machine);
        (info.gate, info.route_count, info.config_len) =
            (gate, routes.len() as u32, config.len() as u32);
        info.routes[..routes.len()].copy_from_slice(routes);

        let grants = Grants::from_bits_truncate(spec.grants);
        let domain = Box::leak(Box::new(Self {
            capabilities: initial_capabilities(grants, routes),
            class,
            id,
            entry: spec.entry,
            root: root.unwrap_or(Root(0)),
            base,
            grants,
            spec,
            info,
            state: AtomicU8::new(0),
            devices: Holdings::default(),
            dma: dma::Memory::default(),
            interrupts: interrupts::Word::default(),
            vtasks: AtomicU32::new(0),
            channels: AtomicU32::new(0),
            own_table: own_table.map(SpinLock::new),
            heap_len: AtomicU64::new(0),
            has_taken_heap: AtomicBool::new(false),
        }));
        domain.map(INFO_OFFSET, info_frame, Access::READ)?;
        for (bytes, offset) in config.chunks(PAGE_SIZE).zip((CONFIG_OFFSET..).step_by(PAGE_SIZE)) {
            let mut page = Page::zeroed()?;
            page.bytes()[..bytes.len()].copy_from_slice(bytes);
            domain.map(offset, page.into_frame(), Access::READ)?;
        }
        if let bundle::Span { offset, len: len @ 1.. } = spec.registers {
            devices::map_registers(domain, offset..offset + len, 0..0, Caching::Registers).ok()?;
        }
        DOMAINS.0[id + 1].set(Some(domain));
        Some(domain)
    }

    pub fn name(&self) -> &'static str {
        self.spec.name.as_str()
    }

    #[inline]
    pub fn is_core(&self) -> bool {
        self.id == 0
    }

    /// Whether its fault is a panic. The system depends on such a service anyway, so it has no ceilings.
    pub fn is_vital(&self) -> bool {
        self.spec.on_fault == bundle::ON_FAULT_PANIC
    }

    /// Whether the calling thread's application is in the user half while this domain runs.
    #[inline]
    pub fn sees_application(&self) -> bool {
        self.root.0 == 0
    }

    #[inline(always)]
    pub fn load_root(&self, thread: &Thread, cpu: &Cpu) {
        cpu.load_root(if self.sees_application() { thread.root() } else { self.root });
    }

    /// Sets up `cpu`'s protection for `thread` to run in this domain.
    #[inline(always)]
    pub fn activate(&self, thread: &Thread, cpu: &Cpu) {
        self.load_root(thread, cpu);
        if let Class::Ic1(shield) = &self.class {
            shield.load(cpu);
        }
    }

    /// Whether the range lies in the domain's area, and not among devices' registers. IC0 is trusted with all of the kernel half.
    #[inline]
    pub fn contains(&self, address: u64, len: u64) -> bool {
        let offset = address.wrapping_sub(self.base);
        (offset < REGISTERS_OFFSET && len <= REGISTERS_OFFSET - offset)
            || self.is_core()
            || Guard::OwnArea.allows(len == 0)
    }

    pub fn table(&self) -> SpinGuard<'_, PageTable> {
        self.own_table.as_ref().unwrap_or(&KERNEL).lock()
    }

    fn pte(&self, frame: Frame, mut access: Access) -> Pte {
        if access.contains(Access::EXECUTE) && !Guard::ReadOnlyCode.is_on() {
            access |= Access::WRITE;
        }
        if !Guard::NoExecute.is_on() {
            access |= Access::EXECUTE;
        }
        match self.class {
            Class::Ic2 => Pte::user(frame, access),
            _ => Pte::kernel(frame, access, Owner::Slot(self.spec.slot)),
        }
    }

    /// Maps a page that stays the core's, at `offset` in the area.
    pub fn map(&self, offset: u64, frame: Frame, access: Access) -> Option<()> {
        let access = if Guard::ReadOnlyTokens.is_on() { access } else { READ_WRITE };
        self.table().entry(self.base + offset)?.set(self.pte(frame, access));
        hal::publish_entries();
        Some(())
    }

    pub fn map_device(&self, offset: u64, frame: Frame, caching: Caching) -> Result<()> {
        let page = self.pte(frame, READ_WRITE).with_caching(caching);
        self.table().entry(self.base + offset).ok_or(Error::NoMemory)?.set(page);
        hal::publish_entries();
        Ok(())
    }

    /// Maps the chunk that starts with a frame at `offset` in the area, or unmaps what is there.
    pub fn map_chunk(&self, offset: u64, chunk: Option<(Frame, Caching)>) {
        let first = chunk.map(|(frame, caching)| self.pte(frame, READ_WRITE).with_caching(caching));
        self.table().replace_block(self.base + offset, first).expect("the area has its tables");
    }

    /// The address at which the core reaches a byte of an IC2 domain, if that allows `access`. DMA memory
    /// is not in the pool, so it cannot be lent.
    pub fn locate(&self, address: u64, access: Access) -> Option<u64> {
        let pte = self.table().get(address);
        let may = !pte.is_empty() && Guard::LentAccess.allows(pte.access().contains(access));
        (may && address - self.base < self.dma.floor())
            .then(|| physical::pool_address(pte.frame()) + address % PAGE)
    }

    /// Undoes [`map`](Self::map) for a range of offsets.
    pub fn unmap(&self, offsets: Range<u64>) {
        let (range, mut table) = (self.base + offsets.start..self.base + offsets.end, self.table());
        table.walk(range.clone(), |_, entry| {
            entry.set(Pte::EMPTY);
            core::ops::ControlFlow::Continue(())
        });
        table.flush(range);
    }

    /// Gives an empty range the pages that `make` has for its addresses, or leaves it empty.
    fn commit(
        &self,
        table: &mut PageTable,
        range: Range<u64>,
        access: Access,
        make: impl Fn(u64) -> Option<Page>,
    ) -> Option<()> {
        let committed = range.clone().step_by(PAGE_SIZE).try_for_each(|address| {
            let (entry, page) = (table.entry(address)?, make(address)?);
            // Another core may use the entry at once, so the contents must be there first.
            core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
            entry.set(self.pte(page.into_frame(), access));
            Some(())
        });
        hal::publish_entries();
        if committed.is_none() {
            table.free_pages(range);
        }
        committed
    }

    /// The addresses of each segment of the image that is `code`, or of each that is not.
    fn segments(&self, code: bool) -> impl Iterator<Item = (Range<u64>, &'static Segment)> {
        let segments: &[Segment] = bundle().array(self.spec.segments);
        let chosen = segments.iter().filter(move |segment| (segment.executable != 0) == code);
        chosen.map(|segment| (segment.pages(), segment))
    }

    /// Loads a fresh copy of the image, with an empty heap. No thread may be in the domain. Its code
    /// comes last, so a call that slips in meanwhile faults at once.
    pub fn load(&self) -> Option<()> {
        self.info.loads.fetch_add(1, Relaxed);
        let mut table = self.table();
        let heap = self.base + HEAP_OFFSET;
        table.free_pages(heap..heap + self.heap_len.swap(0, Relaxed));
        let fixed = self.spec.static_heap;
        self.commit(&mut table, heap..heap + fixed, READ_WRITE, |_| Page::zeroed())?;
        self.heap_len.store(fixed, Relaxed);
        self.has_taken_heap.store(false, Relaxed);
        self.segments(false).for_each(|(range, _)| table.free_pages(range));
        for (range, segment) in self.segments(false) {
            let access = if segment.writable == 0 { Access::READ } else { READ_WRITE };
            let data: &[u8] = bundle().array(segment.data);
            self.commit(&mut table, range, access, |address| {
                let mut page = Page::zeroed()?;
                let data = data.get((address - segment.address) as usize..).unwrap_or_default();
                let len = data.len().min(PAGE_SIZE);
                page.bytes()[..len].copy_from_slice(&data[..len]);
                Some(page)
            })?;
        }
        // Code runs where it lies in the bundle, which is read-only. A copy could be written through the pool.
        for (range, segment) in self.segments(true) {
            let pages = bundle().array::<u8>(segment.data).as_chunks().0;
            for (address, page) in range.step_by(PAGE_SIZE).zip(pages) {
                let frame = physical::constant_frame(page);
                table.entry(address)?.set(self.pte(frame, Access::READ | Access::EXECUTE));
            }
        }
        hal::publish_entries();
        Some(())
    }

    /// Takes the domain's code away. Each thread in it faults at its next instruction, and unwinds.
    pub fn remove_code(&self) {
        for (range, _) in self.segments(true) {
            self.unmap(range.start - self.base..range.end - self.base);
        }
    }

    /// The bytes between the heap and what lies beyond it. The page table's lock keeps it so.
    pub fn heap_room(&self) -> u64 {
        REGISTERS_OFFSET
            - self.info.beyond_heap.load(Relaxed)
            - HEAP_OFFSET
            - self.heap_len.load(Relaxed)
    }

    /// Takes the heap's last addresses for one more stack, unless that would leave it too few.
    pub fn borrow_stack_span(&self) -> Option<()> {
        const LEAST_HEAP: u64 = 48 << 20;
        const LEAST_ROOM: u64 = 16 << 20;
        let _table = self.table();
        let needed = LEAST_HEAP.saturating_sub(self.heap_len.load(Relaxed)).max(LEAST_ROOM);
        (self.heap_room() >= needed + STACK_SPAN)
            .then(|| _ = self.info.beyond_heap.fetch_add(STACK_SPAN, Relaxed))
    }

    pub fn return_stack_spans(&self, count: usize) {
        self.info.beyond_heap.fetch_sub(count as u64 * STACK_SPAN, Relaxed);
    }

    /// Adds `len` bytes to the heap, and returns their address.
    pub fn grow(&self, len: u64) -> Result<u64> {
        self.grow_after(len, |_| 0)
    }

    /// Adds a stack's span to the heap, and returns its address.
    pub fn grow_stack(&self) -> Result<u64> {
        let gap = |used: u64| used.next_multiple_of(STACK_SPAN) - used + PAGE;
        self.grow_after(STACK_SPAN - PAGE, gap).map(|start| start - PAGE)
    }

    /// `gap` says how many bytes to leave unmapped, after a heap of some length.
    fn grow_after(&self, len: u64, gap: impl Fn(u64) -> u64) -> Result<u64> {
        /// Nothing is reclaimed for more than this, or one request could have every process killed.
        const MOST_AWAITED: u64 = 2 << 20;
        if self.is_core() || !len.is_multiple_of(PAGE) {
            return Err(Error::Invalid);
        }
        let attempt = |need| {
            let mut table = self.table();
            let (used, room) = (self.heap_len.load(Relaxed), self.heap_room());
            let added = len.saturating_add(gap(used));
            if added > room || !ceilings::admits_heap(self, used + added) {
                return Some(None);
            }
            let start = self.base + HEAP_OFFSET + used + gap(used);
            let make = |_| Page::take(Kind::Lasting, need);
            self.commit(&mut table, start..start + len, READ_WRITE, make)?;
            self.heap_len.fetch_add(added, Relaxed);
            Some(Some(start))
        };
        let grown = match len {
            ..=MOST_AWAITED => reclaim::request(Need::Usual, attempt),
            _ => attempt(Need::Usual),
        };
        grown.flatten().ok_or(Error::NoMemory)
    }

    /// Gives a stack its pages, and returns the top one.
    pub fn commit_stack(&self, range: Range<u64>, need: Need) -> Option<Frame> {
        let (top, mut table) = (range.end - PAGE, self.table());
        self.commit(&mut table, range, READ_WRITE, |_| Page::take(Kind::Passing, need))?;
        Some(table.get(top).frame())
    }
}

fn initial_capabilities(grants: Grants, routes: &[Route]) -> Table {
    const OBJECTS: [(Grants, Slot); 14] = [
        (Grants::SERVICES, Slot::SERVICES),
        (Grants::THREADS, Slot::THREADS),
        (Grants::MEMORY, Slot::MEMORY),
        (Grants::PAGE_CACHE, Slot::PAGE_CACHE),
        (Grants::CONSOLE, Slot::CONSOLE),
        (Grants::POWER, Slot::POWER),
        (Grants::COUNTERS, Slot::COUNTERS),
        (Grants::EVENTS, Slot::EVENTS),
        (Grants::CLOCK, Slot::CLOCK),
        (Grants::DEVICES, Slot::DEVICES),
        (Grants::ACCOUNTS, Slot::ACCOUNTS),
        (Grants::ENERGY, Slot::ENERGY),
        (Grants::NORMAL_WORLD, Slot::NORMAL_WORLD),
        (Grants::MACHINE, Slot::MACHINE),
    ];
    let rights = if grants.contains(Grants::DELEGATE) { Rights::all() } else { Rights::INVOKE };
    let table = Table::default();
    table.set(Slot::SELF, Capability::object(Slot::SELF, Rights::INVOKE));
    for (_, slot) in OBJECTS.into_iter().filter(|&(grant, _)| grants.contains(grant)) {
        table.set(slot, Capability::object(slot, rights));
    }
    for (route, slot) in routes.iter().zip(Slot::FIRST_ROUTE.0..Slot::FIRST_GRANTED.0) {
        table.set(Slot(slot), Capability::route(route.domain as usize, route.interface, rights));
    }
    table
}
