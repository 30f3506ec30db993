//! The gates through which IC0 and IC1 code invokes a capability.
//!
//! A call to an IC1 domain in which the thread has a free stack is served here, in a straight line.
//! Anything else leaves, with nothing changed, for [`Kernel::call`](crate::Kernel::call), which can
//! serve every call.

use core::arch::naked_asm;
use core::mem::offset_of;

use tessera_abi::call::Slot;
use tessera_abi::token::Counters;

use crate::{CallLayout, Cpu};

macro_rules! gate {
    ($name:ident, $from_ic1:literal) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name<L: CallLayout>() {
            naked_asm!(
                include_str!("gate.S"),
                FROM_IC1 = const $from_ic1,
                SLOT_MASK = const Slot::COUNT - 1,
                ROUTE_BITS = const Slot::COUNT as u8 - Slot::FIRST_ROUTE.0,
                CPU_THREAD = const offset_of!(Cpu, thread),
                CPU_COUNTERS = const offset_of!(Cpu, counters),
                CPU_ROOT = const offset_of!(Cpu, root),
                CPU_SHIELD = const offset_of!(Cpu, shield),
                SWITCHES = const offset_of!(Counters, space_switches),
                THREAD_DOMAIN = const L::THREAD_DOMAIN,
                THREAD_ROOT = const L::THREAD_ROOT,
                DOMAIN_CAPABILITIES = const L::DOMAIN_CAPABILITIES,
                DOMAIN_ENTRY = const L::DOMAIN_ENTRY,
            )
        }
    };
}

gate!(from_ic0, 0);
gate!(from_ic1, 1);

/// The function through which IC0 code invokes a capability.
pub fn ic0_gate<L: CallLayout>() -> u64 {
    from_ic0::<L> as *const () as u64
}

/// The function through which IC1 code invokes a capability.
pub fn ic1_gate<L: CallLayout>() -> u64 {
    from_ic1::<L> as *const () as u64
}
