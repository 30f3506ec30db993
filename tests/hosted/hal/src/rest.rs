//! Entering services, and all that has no meaning on the host.

use std::sync::OnceLock;

use tessera_abi::call::{Header, Message, Reply};

use crate::paging::Root;
use crate::{Call, CallLayout, UserTrap};

/// What every service runs, at any class.
pub static SERVICE: OnceLock<extern "C" fn(&Message) -> Reply> = OnceLock::new();

/// In place of the gates, it leaves every call to the core's general path.
pub fn call(message: Message) -> Reply {
    crate::kernel::tessera_call(&Call { message, ..Call::default() })
}

pub unsafe fn enter_ic1(entry: u64, stack: u64, header: Header, message: &Message) -> Reply {
    enter_ic2(entry, stack, header, message)
}

pub fn enter_ic2(_: u64, _: u64, header: Header, message: &Message) -> Reply {
    SERVICE.wait()(&Message { words: message.words, header })
}

#[derive(Clone, Copy)]
pub struct Shield {
    has_window: bool,
}

impl Shield {
    pub const MECHANISM: &str = "nothing";

    pub fn supported() -> bool {
        true
    }

    pub fn new(_: u8, has_window: bool) -> Self {
        Self { has_window }
    }

    /// As on Arm, so that both of the core's ways to an application's memory are used.
    pub fn root(&self) -> Option<Root> {
        (!self.has_window).then(empty_root)
    }

    pub fn load(&self, _: &crate::Cpu) {}
}

pub mod console {
    pub fn try_write(_: u8) -> bool {
        true
    }

    pub fn try_read() -> Option<u8> {
        Some(b'x')
    }

    pub fn watch_input() {}
}

#[derive(Default)]
pub struct FpState(());

pub struct UserRegs;

impl UserRegs {
    pub fn program_counter(&self) -> u64 {
        0
    }
}

pub fn halt() -> ! {
    loop {
        std::thread::park();
    }
}

pub fn power_off(_: bool) -> ! {
    panic!("the core has switched the machine off")
}

pub fn run_user(_: &mut UserRegs) -> UserTrap {
    panic!("no application runs on the host")
}

pub use self::run_user as step_user;

pub fn without_signature(address: u64) -> u64 {
    address
}

macro_rules! constant {
    ($(fn $name:ident$(<$generic:ident: $bound:path>)?($($type:ty)?) $(-> $output:ty)? $body:block)*) => {$(
        pub fn $name$(<$generic: $bound>)?($(_: $type)?) $(-> $output)? $body
    )*};
}

constant! {
    fn empty_root() -> Root { Root(1) }
    fn frame_pointer() -> u64 { u64::MAX }
    fn hardware_capabilities() -> [u64; 2] { [0; 2] }
    fn ic0_gate<L: CallLayout>() -> u64 { 0 }
    fn ic1_gate<L: CallLayout>() -> u64 { 0 }
    fn load_fp(&FpState) {}
    fn max_asid() -> u16 { u16::MAX }
    fn publish_entries() {}
    fn save_fp() -> FpState { FpState(()) }
    fn seal() -> Result<(), &'static str> { Ok(()) }
    fn set_tls(u64) {}
    fn sign_returns([u64; 2]) {}
    fn sync_instructions(u64) {}
    fn tls() -> u64 { 0 }
}

pub const IS_SECURE: bool = false;

pub fn switch_world(_: [u64; 4]) -> [u64; 8] {
    unreachable!()
}
