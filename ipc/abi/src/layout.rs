//! Where things lie in virtual memory.
//!
//! Every protection domain has one 512 MiB *area* with the same inner layout. The core's area and
//! those of IC1 domains are the eight slots of the top 4 GiB; an IC2 domain's area is at
//! [`IC2_BASE`] in an address space of its own.

pub const PAGE_SIZE: usize = 4096;
/// RAM changes owner in chunks of this size.
pub const CHUNK_SIZE: usize = 2 << 20;
pub const FRAMES_PER_CHUNK: usize = CHUNK_SIZE / PAGE_SIZE;

/// The first address that an application cannot map.
pub const USER_END: u64 = 0x7fff_ffff_f000;

pub const MAX_CPUS: usize = 16;
/// Domains of all classes, the core's included.
pub const MAX_DOMAINS: usize = 32;
/// Arm's four watchpoints can tell eight slots apart, and the core takes one.
pub const MAX_IC1_DOMAINS: usize = 7;
/// Thread ids are below this. [`Info::threads`](crate::info::Info::threads) says how many a system can have.
pub const MAX_THREADS: usize = 16384;
/// The stacks that lie below a service's heap. Further ones take its last addresses.
pub const MAX_STACKS: usize = 4096;
/// Those that a service may spawn, unless its fault is a panic.
pub const MAX_OWN_THREADS: usize = 128;
pub const MAX_SPACES: usize = 16384;

pub const AREA_SIZE: u64 = 512 << 20;
/// The lowest of the eight slots.
pub const SLOTS_BASE: u64 = 0xffff_ffff_0000_0000;
pub const IC2_BASE: u64 = 0x1_0000_0000;

/// The area of slot `slot`: 0 for the core, 1 to 7 for IC1 domains. The order puts the core in the
/// top 2 GiB, where x86_64's kernel code model needs it.
pub const fn slot_base(slot: u8) -> u64 {
    SLOTS_BASE + (slot as u64 ^ 4) * AREA_SIZE
}

/// Offset in a service's area of address 0 of its position-independent image.
pub const IMAGE_OFFSET: u64 = 0x1_0000;
/// Offset of the read-only page that describes the domain to itself.
pub const INFO_OFFSET: u64 = 32 << 20;
/// Offset of the read-only bytes that the system file gives a service.
pub const CONFIG_OFFSET: u64 = INFO_OFFSET + PAGE_SIZE as u64;
/// Offset of the channels, which are [`CHANNEL_SPAN`] apart and no longer than that.
pub const CHANNELS_OFFSET: u64 = 34 << 20;
pub const CHANNEL_SPAN: u64 = 512 << 10;
pub const MAX_CHANNELS: usize = 12;
/// Offset of the token tables, most of which have [`TOKEN_SPAN`] each.
pub const TOKENS_OFFSET: u64 = 40 << 20;
pub const TOKEN_SPAN: u64 = 2 << 20;
/// Offset of the stacks, in the core's area too.
pub const STACKS_OFFSET: u64 = 64 << 20;
/// Offset of the heap, which may grow as far as the DMA memory.
pub const HEAP_OFFSET: u64 = STACKS_OFFSET + MAX_STACKS as u64 * STACK_SPAN;
/// Offset of devices' registers, which take the rest of a service's area. DMA memory ends here.
pub const REGISTERS_OFFSET: u64 = 448 << 20;

/// How many bytes a service means to keep in its heap, on a machine with `ram` bytes. Heaps come out
/// of a pool that every service and every page table shares.
#[inline]
pub fn heap_budget(ram: u64) -> u64 {
    (ram / 8).clamp(32 << 20, 128 << 20)
}

/// How far a service's heap may grow, unless its fault is a panic. A heap is somewhat larger than what is in it.
pub fn heap_ceiling(ram: u64) -> u64 {
    heap_budget(ram) / 4 * 5
}

/// Stacks are this far apart and aligned to it. The lowest page of each span is a guard, and the
/// top 16 bytes are a header. It starts with the id of the thread that the stack is bound to.
pub const STACK_SPAN: u64 = 32 << 10;
/// Offset of that id, a `u32`, in the span.
pub const STACK_HEADER: u64 = STACK_SPAN - 16;
/// Offset of a `u32` that starts as 0. To the watchdog, each other value that it takes is progress.
pub const STACK_PULSE: u64 = STACK_HEADER + 4;
