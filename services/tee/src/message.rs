//! OP-TEE's messages, as Linux's `drivers/tee/optee/optee_msg.h` lays them out.

use tessera_interfaces::Result;
use tessera_interfaces::trusted::Code;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::shared::Shared;

/// Opening a session has two before the client's four.
pub const MAX_PARAMETERS: usize = 6;

// A parameter's type is its direction, as in a `Parameter`, and for a buffer this bit.
pub const VALUE_IN: u64 = 1;
pub const VALUE_OUT: u64 = 2;
pub const TEMPORARY: u64 = 8;
/// It is for the TEE itself.
pub const META: u64 = 1 << 8;

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Head {
    pub command: u32,
    pub function: u32,
    pub session: u32,
    cancellation: u32,
    padding: u32,
    pub result: Code,
    pub origin: u32,
    count: u32,
}

/// Three values; or a buffer's address, its size and the normal world's name for its memory.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Item {
    pub attributes: u64,
    pub words: [u64; 3],
}

#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Message {
    pub head: Head,
    items: [Item; MAX_PARAMETERS],
}

impl Message {
    pub fn new(command: u32, items: &[Item]) -> Self {
        let head =
            Head { command, result: Code::GENERIC, count: items.len() as u32, ..Head::default() };
        let mut message = Self { head, ..Self::default() };
        message.items().copy_from_slice(items);
        message
    }

    /// `E2BIG` if it has too many parameters.
    pub fn read(shared: &Shared, address: u64) -> Result<Self> {
        let mut message = Self::default();
        shared.read(address, &mut message.head)?;
        let items = message.items.get_mut(..message.head.count as usize).ok_or(Errno::E2BIG)?;
        shared.read(address + size_of::<Head>() as u64, items).map(|()| message)
    }

    pub fn write(&self, shared: &Shared, address: u64) -> Result<()> {
        let len = size_of::<Head>() + self.head.count as usize * size_of::<Item>();
        shared.write(address, &self.as_bytes()[..len])
    }

    pub fn items(&mut self) -> &mut [Item] {
        &mut self.items[..self.head.count as usize]
    }
}
