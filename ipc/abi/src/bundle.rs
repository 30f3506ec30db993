//! The boot bundle: a resolved system file with its images, which xtask appends to the kernel.
//!
//! It starts at the kernel's page-aligned symbol `__bundle`, past the end of `.bss`, with a
//! [`Header`]. All numbers are little-endian and every [`Span`] is 8-byte aligned. The kernel and
//! its bundle are always built together, so the format is not versioned.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::layout::{IMAGE_OFFSET, INFO_OFFSET, PAGE_SIZE};

const PAGE: u64 = PAGE_SIZE as u64;

pub const MAGIC: [u8; 8] = *b"TESSERA\0";

/// The kernel, and the bundle without its root archive, must fit in this many bytes.
pub const MAX_IMAGE_SIZE: u64 = 30 << 20;

/// Bytes of the bundle, counted from its start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Span {
    pub offset: u64,
    pub len: u64,
}

impl Span {
    /// These bytes of `bundle` as an array, if they are there and form one.
    pub fn of<T: FromBytes + Immutable>(self, bundle: &[u8]) -> Option<&[T]> {
        let bytes = bundle.get(self.offset as usize..)?.get(..self.len as usize)?;
        <[T]>::ref_from_bytes(bytes).ok()
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Header {
    pub magic: [u8; 8],
    /// Length of the bundle without the root archive and the padding before it.
    pub len: u64,
    /// An array of [`Domain`], in the order in which they start. The first is the core's own (IC0)
    /// and the second is init, which starts the rest.
    pub domains: Span,
    /// The same, with those at IC1 moved to IC2, for a CPU that cannot enforce IC1.
    pub domains_without_ic1: Span,
    /// The root [`archive`](crate::archive). It comes last, and starts at a *physical* address that
    /// is a multiple of [`CHUNK_SIZE`](crate::layout::CHUNK_SIZE), so that its pages can become the
    /// page cache where they lie.
    pub root: Span,
    /// Seconds since 1970 at boot.
    pub epoch: u64,
    /// Use no more cores than this; 0 for all.
    pub cpu_limit: u64,
    /// Use no more bytes of RAM than this; 0 for all.
    pub ram_limit: u64,
    /// [`FLAG_TRACE`], [`FLAG_HOSTED`], [`FLAG_CENSUS`] and [`FLAG_COUNTED_TIME`].
    pub flags: u64,
    /// Entropy from the host, mixed with what the board offers.
    pub seed: [u8; 32],
    pub secure: SecureWorld,
    /// The physical address of a PL011 on which to report until the device tree has been read, or 0.
    pub early_uart: u64,
}

/// The machine of a kernel at Secure EL1, which trusts no device tree. These spans are of physical memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SecureWorld {
    pub load_address: u64,
    pub ram: Span,
    /// The normal world's, which both use.
    pub shared: Span,
    /// A PL011 and the hertz of its clock, or zeros.
    pub uart: [u64; 2],
}

/// Log every Linux call.
pub const FLAG_TRACE: u64 = 1;
/// xtask watches the console, so a panic powers the machine off instead of halting it.
pub const FLAG_HOSTED: u64 = 2;
/// Log each Linux call once, the first time that it does not fail.
pub const FLAG_CENSUS: u64 = 4;
/// The clock counts instructions and leaps over idle time, so it says nothing of how long a device takes.
pub const FLAG_COUNTED_TIME: u64 = 8;

/// The first line of a panic report on the console starts with this.
pub const PANIC_PREFIX: &str = "tessera: panic";

/// A name, padded with NUL bytes.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Name(pub [u8; 24]);

impl Name {
    /// `None` if `name` is too long.
    pub fn new(name: &str) -> Option<Self> {
        let mut bytes = [0; 24];
        bytes.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        Some(Self(bytes))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or("?").trim_end_matches('\0')
    }
}

/// One protection domain: a service, or several that are coalesced.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Domain {
    /// `core`, the service's name, or those of coalesced services joined by `+`.
    pub name: Name,
    /// 0, 1 or 2, for IC0, IC1 or IC2.
    pub class: u8,
    /// At IC1, the [slot](crate::layout::slot_base), from 1 to 7.
    pub slot: u8,
    /// [`ON_FAULT_PANIC`], [`ON_FAULT_STOP`] or [`ON_FAULT_RESTART`].
    pub on_fault: u16,
    /// The bits of [`Grants`].
    pub grants: u32,
    /// The image's entry point as an address; 0 for the core.
    pub entry: u64,
    /// An array of [`Segment`], already relocated; empty for the core.
    pub segments: Span,
    /// An array of at most [`MAX_ROUTES`] [`Route`]s.
    pub routes: Span,
    /// An array of [`Symbol`], sorted by address.
    pub symbols: Span,
    /// At most [`MAX_CONFIG`] bytes for the service itself. init's has a [`Policy`] for each domain, and then
    /// lists the programs to start, in as many bytes: each argument ends with a NUL byte, and each program with the byte [`PROGRAM_END`]. That of the holder
    /// of the devices grant is an array of up to [`MAX_DEVICE_RULES`] [`DeviceRule`]s, which may be longer, and that
    /// of the holder of the energy grant an array of [`Cluster`]s.
    pub config: Span,
    /// 1 if each thread keeps its stack here for as long as memory allows, and 0 if threads share a few.
    pub binds_stacks: u64,
    /// If not 0, the bytes of a heap that is there from the start. It never grows, and the domain may spawn one thread.
    pub static_heap: u64,
    /// Physical addresses of registers, which are mapped at [`REGISTERS_OFFSET`](crate::layout::REGISTERS_OFFSET).
    pub registers: Span,
    pub machine: Machine,
}

/// A domain's virtual machine, or zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Machine {
    pub vcpus: u64,
    /// Bytes of RAM, in whole chunks.
    pub memory: u64,
    /// Whole pages between the bundle and the root archive, which only the domain has mapped.
    pub payload: Span,
}

/// What init goes by for one domain. In each field, 0 is none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Policy {
    /// The nanoseconds after which a hang is a fault.
    pub watchdog: u64,
    /// The most nanoseconds between an end and the next start.
    pub longest_pause: u64,
    /// So many early ends in a row stop it for good.
    pub give_up_after: u64,
}

pub const ON_FAULT_PANIC: u16 = 0;
pub const ON_FAULT_STOP: u16 = 1;
pub const ON_FAULT_RESTART: u16 = 2;

pub const MAX_ROUTES: usize = 32;
pub const MAX_CONFIG: usize = 2048;
pub const MAX_DEVICE_RULES: usize = 256;
/// Never part of UTF-8 text.
pub const PROGRAM_END: u8 = 0xff;

bitflags::bitflags! {
    /// What a domain may ask of the core. A system file spells them in lower case, with hyphens.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Grants: u32 {
        /// Start and restart services.
        const SERVICES = 1 << 0;
        /// Interrupt and reprioritise threads, with the thread and persona tokens.
        const THREADS = 1 << 1;
        /// Own applications' frames and address spaces, with the paging tokens and the frame window.
        const MEMORY = 1 << 2;
        /// Copy to and from frames that mem has lent, and receive the root archive.
        const PAGE_CACHE = 1 << 3;
        /// Read and write the serial console.
        const CONSOLE = 1 << 4;
        /// Power the machine off.
        const POWER = 1 << 5;
        /// Read the per-core counters token.
        const COUNTERS = 1 << 6;
        /// Pass its capabilities on to the servers that it can call, and take them back.
        const DELEGATE = 1 << 7;
        /// Write the events token.
        const EVENTS = 1 << 8;
        /// Set the wall clock.
        const CLOCK = 1 << 9;
        /// Give registers, interrupts and DMA memory to any service.
        const DEVICES = 1 << 10;
        /// Charge callers for memory, in the accounts and budgets tokens, and recall threads.
        const ACCOUNTS = 1 << 11;
        /// Write the energy token, and wait for work on any core.
        const ENERGY = 1 << 12;
        /// Answer the normal world's calls, and reach the memory that is shared with it.
        const NORMAL_WORLD = 1 << 13;
        /// Run its virtual machine.
        const MACHINE = 1 << 14;
    }
}

/// Gives a domain the devices of one kind.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct DeviceRule {
    pub domain: u32,
    /// The product in the upper half and the vendor in the lower, if there is no name or class.
    pub pci_id: u32,
    /// PCI's class, subclass and programming interface, and the bits of them that must match, if any.
    pub class: u32,
    pub class_mask: u32,
    /// A PCI function's bus, slot and number, or the address of another device's first registers.
    pub place: u64,
    /// The size of the domain's DMA memory.
    pub dma_chunks: u64,
    /// A `compatible` string or an ACPI id, padded with NUL bytes.
    pub name: [u8; 48],
}

impl DeviceRule {
    pub const ANYWHERE: u64 = u64::MAX;

    /// No pattern has a space.
    const TWIN: &[u8] = b"twin of";

    /// Makes `domain` the twin of the domain `container`.
    pub fn twin(domain: u32, container: u32, dma_chunks: u64) -> Self {
        let mut rule: Self = zerocopy::FromZeros::new_zeroed();
        rule.name[..Self::TWIN.len()].copy_from_slice(Self::TWIN);
        Self { domain, place: container.into(), dma_chunks, ..rule }
    }

    /// The container, if this came from [`twin`](Self::twin).
    pub fn twin_of(&self) -> Option<u32> {
        self.is_named(Self::TWIN).then_some(self.place as u32)
    }

    pub fn is_named(&self, name: &[u8]) -> bool {
        self.name.strip_prefix(name).is_some_and(|rest| rest.first() == Some(&0))
    }
}

/// A frequency at which cores can run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Point {
    pub kilohertz: u32,
    /// What each core draws while it is busy, or 0 if that is not known.
    pub microwatts: u32,
}

/// Cores that are alike, and run at one frequency.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Cluster {
    /// A mask.
    pub cores: u32,
    /// The work that each does in a given time at its last point, in any unit that all clusters share.
    pub capacity: u32,
    /// By rising frequency, and then zeros.
    pub points: [Point; Self::MAX_POINTS],
}

impl Cluster {
    pub const MAX_POINTS: usize = 15;

    pub fn points(&self) -> &[Point] {
        &self.points[..self.points.iter().take_while(|point| point.kilohertz != 0).count()]
    }
}

/// A part of an image. Segments share no page, and none is both writable and executable.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Segment {
    /// Page-aligned.
    pub address: u64,
    /// Bytes in memory; those past `data` are zero.
    pub size: u64,
    /// Code runs where it lies in the bundle, so that of an executable segment is all of its pages.
    pub data: Span,
    pub writable: u32,
    pub executable: u32,
}

impl Segment {
    pub fn pages(&self) -> Range<u64> {
        let end = self.address.saturating_add(self.size).saturating_add(PAGE - 1);
        self.address..end - end % PAGE
    }

    /// Why these cannot be the image in the area at `base`, if they cannot.
    pub fn flaw(segments: &[Self], base: u64) -> Option<&'static str> {
        let mut free = base + IMAGE_OFFSET;
        segments.iter().find_map(|segment| {
            let (pages, is_code) = (segment.pages(), segment.executable != 0);
            let is_apart = pages.start >= core::mem::replace(&mut free, pages.end);
            let Span { offset, len } = segment.data;
            if is_code && segment.writable != 0 {
                Some("is both writable and executable")
            } else if !is_apart || pages.start % PAGE != 0 || pages.end > base + INFO_OFFSET {
                Some("has no pages of its own in the room for an image")
            } else if is_code && (offset % PAGE != 0 || len != pages.end - pages.start) {
                Some("shares its code's pages in the bundle")
            } else {
                None
            }
        })
    }
}

/// Permission to call one interface of one domain.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Route {
    /// The [`interface_id`].
    pub interface: u32,
    /// The server, as an index into [`Header::domains`].
    pub domain: u32,
    /// The serving service's own name, which tells apart several servers of one interface.
    pub server: Name,
    /// 0, or one more than the index of the channel that the client may create on it.
    pub channel: u32,
}

/// A function, for backtraces.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Symbol {
    pub address: u64,
    pub size: u32,
    /// The demangled name: its length, and its offset in the bundle.
    pub name_len: u32,
    pub name_offset: u64,
}

/// The number by which an interface is known at run time: the FNV-1a hash of its name.
pub const fn interface_id(name: &str) -> u32 {
    let (bytes, mut hash, mut i) = (name.as_bytes(), 0x811c_9dc5_u32, 0);
    while i < bytes.len() {
        hash = (hash ^ bytes[i] as u32).wrapping_mul(0x0100_0193);
        i += 1;
    }
    hash
}
