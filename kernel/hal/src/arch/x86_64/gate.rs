//! The gates through which IC0 and IC1 code invokes a capability.
//!
//! They serve a call to an IC1 domain in which the thread has a free stack, and pass any other to
//! [`Kernel::call`](crate::Kernel::call).

use core::arch::naked_asm;
use core::mem::offset_of;

use tessera_abi::call::Slot;
use tessera_guards::Guard;

use super::{local, shield};
use crate::{CallLayout, Cpu};

macro_rules! gate {
    ($name:ident, $from_ic1:literal) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name<L: CallLayout>() {
            naked_asm!(
                include_str!("macros.S"),
                include_str!("gate.S"),
                FROM_IC1 = const $from_ic1,
                PKRS = const shield::PKRS,
                CORE_RIGHTS = const shield::CORE_RIGHTS,
                SWITCHABLE = const tessera_guards::SWITCHABLE as u8,
                ENTRY_CHECKS = const Guard::EntryChecks as u8,
                GUARDS = sym tessera_guards::ON,
                CPU = const local::CPU,
                KERNEL_STACK = const local::KERNEL_STACK,
                SHIELD = const local::SHIELD,
                ENTRY_OFFSET = const local::ENTRY_OFFSET,
                ENTRY_STACK = const local::ENTRY_STACK,
                CORE_ENTRY_STACK = const local::CORE_ENTRY_STACK,
                SLOT_MASK = const Slot::COUNT - 1,
                ROUTE_BITS = const Slot::COUNT as u8 - Slot::FIRST_ROUTE.0,
                CPU_THREAD = const offset_of!(Cpu, thread),
                THREAD_DOMAIN = const L::THREAD_DOMAIN,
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
