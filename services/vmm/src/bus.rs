//! Where a Linux guest's devices lie, and which interrupts they have.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::{Fault, Machine, Result, legacy};

pub const DISTRIBUTOR: u64 = 0x0800_0000;
pub const CPU_INTERFACE: u64 = 0x0801_0000;
pub const REDISTRIBUTORS: u64 = 0x080a_0000;
pub const REDISTRIBUTOR_SIZE: u64 = 0x2_0000;
pub const UART: u64 = 0x0900_0000;
pub const CLOCK: u64 = 0x0901_0000;
/// Eight bytes: how often its vCPUs have exited.
const EXITS: u64 = 0x0902_0000;
pub const VIRTIO: u64 = 0x0a00_0000;
pub const VIRTIO_SIZE: u64 = 0x200;
pub const PCI_CONFIGURATION: Range<u64> = 0x1000_0000..0x1010_0000;
pub const PCI_REGISTERS: Range<u64> = 0x2000_0000..0x4000_0000;

pub const UART_INTERRUPT: u32 = 33;
pub const PCI_INTERRUPT: u32 = 35;
pub const FIRST_VIRTIO_INTERRUPT: u32 = 48;

/// A load, or a store of a value.
#[derive(Clone, Copy)]
pub struct Access {
    pub offset: u64,
    pub size: u32,
    pub stored: Option<u64>,
}

impl Machine {
    /// Does a vCPU's access to an address that is not RAM. Returns what a load gets.
    pub fn access(&self, vcpu: usize, access: Access) -> Result<u64> {
        let address = access.offset;
        let within = |start, len| {
            let offset = address.checked_sub(start).filter(|&it| it < len && !self.is_cell());
            offset.map(|offset| Access { offset, ..access })
        };
        let redistributors =
            if self.gic.version == 3 { self.vcpus.len() as u64 * REDISTRIBUTOR_SIZE } else { 0 };
        if let Some(Access { offset, .. }) = within(VIRTIO, self.virtio.len() as u64 * VIRTIO_SIZE)
        {
            let transport = &self.virtio[(offset / VIRTIO_SIZE) as usize];
            transport.access(self, Access { offset: offset % VIRTIO_SIZE, ..access })
        } else if let Some(access) = within(DISTRIBUTOR, 0x1_0000) {
            Ok(self.gic.distributor(vcpu, access))
        } else if let Some(access) = within(REDISTRIBUTORS, redistributors) {
            Ok(self.gic.redistributor(access))
        } else if let Some(access) = within(UART, 0x1000) {
            Ok(legacy::uart(self.output, access))
        } else if let Some(access) = within(CLOCK, 0x1000) {
            Ok(legacy::clock(access))
        } else if within(EXITS, 1).is_some() {
            Ok(self.vcpus.iter().map(|it| it.exits.load(Relaxed)).sum())
        } else {
            let Range { start, end } = PCI_CONFIGURATION;
            let found = self.function.as_ref().zip(within(start, end - start));
            found
                .map(|(function, access)| function.configure(access))
                .ok_or(Fault::Outside(address))
        }
    }
}
