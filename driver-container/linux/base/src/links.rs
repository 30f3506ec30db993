// SPDX-License-Identifier: GPL-2.0
//! Linux's Ethernet devices, for net.

use core::slice;

use tessera_interfaces::Result;
use tessera_interfaces::links::{LinkState, Links};
use tessera_runtime::transfer::room_for;
use tessera_runtime::{Errno, Faults, Lease, LeaseMut};

use crate::Base;
use crate::request::{Operation, Request};

impl Links for Base {
    fn state(&self, link: u32, into: &mut LinkState) -> Result<()> {
        Request::new(Operation::LinkState, link).over(slice::from_mut(into)).perform().map(drop)
    }

    fn transmit(&self, link: u32, batch: Lease<'_>) -> Result<usize> {
        let mut room = room_for(batch.len())?;
        let frames = batch.read_uninit(room.spare_capacity_mut(), Faults::Refuse);
        if frames.len() != batch.len() {
            return Err(Errno::EFAULT);
        }
        Request::new(Operation::LinkTransmit, link).from(frames).perform()
    }

    fn receive(&self, link: u32, mut batch: LeaseMut<'_>) -> Result<usize> {
        let mut room = room_for(batch.len())?;
        let room = &mut room.spare_capacity_mut()[..batch.len()];
        let frames = Request::new(Operation::LinkReceive, link).fill(room)?;
        batch.write_all(frames).map(|()| frames.len())
    }
}
