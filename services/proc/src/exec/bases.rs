//! Where the parts of a new space begin: at fixed addresses, or a random way from them.

use tessera_interfaces::memory::{MMAP_TOP, PIE_BASE, STACK_TOP};

use super::PAGE;

/// How far each may move. The stack keeps 3 GiB to grow in above the mappings.
const STACK_SPAN: u64 = 1 << 30;
const MAPPING_SPAN: u64 = 1 << 40;
const HEAP_SPAN: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub struct Bases {
    pub stack_top: u64,
    pub map_top: u64,
    /// For a position-independent program.
    pub program: u64,
    /// Between the program and its heap.
    pub heap_gap: u64,
}

impl Bases {
    pub const FIXED: Self =
        Self { stack_top: STACK_TOP, map_top: MMAP_TOP, program: PIE_BASE, heap_gap: 0 };

    pub fn scattered(random: [u32; 4]) -> Self {
        let within = |index: usize, span: u64| u64::from(random[index]) * PAGE % span;
        Self {
            stack_top: STACK_TOP - within(0, STACK_SPAN),
            map_top: MMAP_TOP - within(1, MAPPING_SPAN),
            program: PIE_BASE + within(2, MAPPING_SPAN),
            heap_gap: PAGE + within(3, HEAP_SPAN),
        }
    }
}
