//! Guests, on a CPU for which there are none. `arch/aarch64/guest.rs` says what each of these does.

use tessera_abi::Frame;
use tessera_abi::machine::Vcpu;

use crate::GuestTrap;

pub fn interface() -> Option<(u8, Option<Frame>)> {
    None
}

pub fn map(_: usize, _: u64, _: Frame, _: bool) -> Option<()> {
    None
}

pub fn timer_deadline(_: &Vcpu) -> Option<u64> {
    None
}

pub fn run(_: usize, _: &Vcpu, _: Frame, _: bool) -> GuestTrap {
    GuestTrap::SystemError
}
