//! A namespace, as a disk.

use tessera_interfaces::Result;
use tessera_interfaces::disks::Geometry;

use super::flow::{Flow, Ring, State};
use super::port::Port;
use crate::disk::pipeline::{Action, Guard, Pipeline, Queued, Request};
use crate::disk::{Disk, Transfer};
use crate::watchdog::Ticks;

pub struct Volume<P: 'static> {
    pub flow: &'static Flow<P>,
    pub id: u32,
    /// What follows the `n` in its name.
    pub number: u32,
    pub geometry: Geometry,
}

impl<P: Port> Queued for Volume<P> {
    type Ring = Ring;

    #[inline]
    fn pipeline(&self) -> &Pipeline<Ring> {
        &self.flow.pipeline
    }

    #[inline]
    fn ticks(&self) -> Ticks {
        self.flow.port.ticks()
    }

    #[inline]
    fn submit(&self, state: &mut State, request: Request, action: Action, offset: u64) {
        let namespace = (self.id, self.geometry.sector.trailing_zeros());
        let command = state.ring.queues().command(action, namespace, request, offset);
        self.flow.submit(state, request.slot, command);
    }

    #[inline]
    fn publish(&self, state: &mut State) {
        self.flow.publish(state);
    }

    #[inline]
    fn listen(&self, state: &mut Guard<Ring>, _: usize, _: Ticks) {
        self.flow.listen(state);
    }

    #[inline]
    fn succeeded(&self, state: &State, slot: usize, _: u32) -> bool {
        state.ring.succeeded(slot)
    }
}

impl<P: Port> Disk for Volume<P> {
    #[inline]
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn transfer(&self, transfer: &mut Transfer<'_>) -> Result<()> {
        self.carry(transfer, self.flow.largest)
    }

    fn flush(&self) -> Result<()> {
        let has_cache = self.flow.pipeline.state.lock().ring.has_cache();
        self.empty_cache(has_cache)
    }
}
