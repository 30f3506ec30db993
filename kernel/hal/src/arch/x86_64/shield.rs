//! IC1 isolation by supervisor protection keys (PKS, SDM 5.6.2).
//!
//! Each page of the kernel half carries its owner's key, and the gates write PKRS so that
//! a service has only its own. Keys do not cover the user half: SMAP keeps services out of that.
//!
//! The CPU pushes an exception's frame with the rights of the code that it stops. So every slot has
//! an *entry page* under its own key, with a small stack for each core, and the gates also point the
//! task state segment at the right one. A domain can thus touch no frame but its own.

use core::arch::asm;
use core::ops::Range;

use tessera_abi::layout::{MAX_CPUS, MAX_IC1_DOMAINS, PAGE_SIZE};
use tessera_guards::Guard;

use super::local;
use super::processor::Feature;
use crate::Cpu;
use crate::paging::{Owner, Root};

/// The MSR that holds the rights.
pub const PKRS: u32 = 0x6e1;

/// The core's own: everything but to write the kernel half's tables.
pub const CORE_RIGHTS: u32 = if cfg!(feature = "monitor") { Key::TABLES.no_write() } else { 0 };

/// The slots' keys are their numbers.
#[derive(Clone, Copy)]
pub struct Key(pub u8);

impl Key {
    pub const CORE: Self = Self::of(Owner::CORE);
    const WINDOW: Self = Self(SLOTS as u8);
    /// For the descriptor tables, which the CPU reads on a service's behalf. None may write them.
    pub const DESCRIPTORS: Self = Self(SLOTS as u8 + 1);
    /// See [`tables`](super::tables).
    pub const TABLES: Self = Self(SLOTS as u8 + 2);

    pub const fn of(owner: Owner) -> Self {
        match owner {
            Owner::Slot(slot) => Self(slot),
            Owner::Window => Self::WINDOW,
        }
    }

    /// Its bits in PKRS.
    const fn no_access(self) -> u32 {
        1 << (2 * self.0)
    }

    const fn no_write(self) -> u32 {
        self.no_access() << 1
    }
}

const SLOTS: usize = MAX_IC1_DOMAINS + 1;

#[repr(C, align(4096))]
pub struct EntryPages([[u8; PAGE_SIZE]; SLOTS]);

/// The core's own comes first. It takes the frames of exceptions in the core and in user mode.
pub static mut ENTRY_PAGES: EntryPages = EntryPages([[0; _]; _]);

fn entry_page(slot: u8) -> u64 {
    &raw const ENTRY_PAGES as u64 + u64::from(slot) * PAGE_SIZE as u64
}

pub fn entry_pages() -> impl Iterator<Item = (Range<u64>, Key)> {
    (0..SLOTS as u8).map(|slot| (entry_page(slot)..entry_page(slot + 1), Key(slot)))
}

/// The top of a core's stack in an entry page.
pub fn entry_offset(cpu: &Cpu) -> u64 {
    ((cpu.index() + 1) * (PAGE_SIZE / MAX_CPUS)) as u64
}

pub fn core_entry_stack(cpu: &Cpu) -> u64 {
    entry_page(0) + entry_offset(cpu)
}

/// What keeps one IC1 domain in: its PKRS, and above that the low half of its entry page's address.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shield(u64);

impl Shield {
    /// What a CPU needs for it.
    pub const MECHANISM: &str = "PKS";

    /// Whether this CPU can enforce IC1.
    pub fn supported() -> bool {
        Feature::PKS.is_present()
    }

    pub fn new(slot: u8, window: bool) -> Self {
        const NO_ACCESS_AT_ALL: u32 = 0x5555_5555;
        let window = if window { Key::WINDOW.no_access() } else { 0 };
        let open = Key(slot).no_access() | window | Key::DESCRIPTORS.no_access();
        let closed = NO_ACCESS_AT_ALL & !open | Key::DESCRIPTORS.no_write();
        let rights = if Guard::Shield.is_on() { closed | CORE_RIGHTS } else { CORE_RIGHTS };
        Self(entry_page(slot) << 32 | u64::from(rights))
    }

    /// The user half that the domain must run with, if it may not keep its caller's. It always may,
    /// so the gates load no root.
    pub fn root(&self) -> Option<Root> {
        None
    }

    /// Makes this the shield for IC1 code on the running core. No register changes until a gate.
    #[inline(always)]
    pub fn load(&self, _: &Cpu) {
        // SAFETY: only the gates read this word.
        unsafe {
            asm!(
                "add {0}, gs:[{offset}]", "mov gs:[{shield}], {0}", inout(reg) self.0 => _,
                offset = const local::ENTRY_OFFSET, shield = const local::SHIELD, options(nostack),
            );
        }
    }
}
