//! The twin's share in one controller, which comes to life as the container describes it.

use alloc::boxed::Box;

use tessera_interfaces::Result;
use tessera_interfaces::nvme_twin::{Controller, MAX_NAMESPACES, Namespace, Queues};
use tessera_runtime::Errno;
use tessera_runtime::sync::Once;

use super::Bell;
use super::flow::Flow;
use super::limits::{self, Limits};
use super::port::Port;
use super::volume::Volume;
use crate::io::Dma;

pub struct Share<P: 'static> {
    pub location: u32,
    port: &'static P,
    memory: Dma,
    bell: &'static Bell,
    flow: Once<Result<&'static Flow<P>>>,
    /// From id 1 on. A disk keeps the geometry that it first had.
    pub volumes: [Once<Volume<P>>; MAX_NAMESPACES],
}

impl<P: Port> Share<P> {
    pub fn new(location: u32, port: P, memory: Dma, bell: &'static Bell) -> Self {
        let (port, volumes) = (Box::leak(Box::new(port)), [const { Once::new() }; _]);
        Self { location, port, memory, bell, flow: Once::new(), volumes }
    }

    /// `None` until it has been prepared.
    pub fn flow(&self) -> Option<&'static Flow<P>> {
        self.flow.get()?.ok()
    }

    pub fn prepare(&self, controller: &Controller) -> Result<Queues> {
        let (limits, vector) = (Limits::of(controller)?, self.port.connect()?);
        let make = || Flow::new(self.port, self.memory, limits, self.bell);
        let flow = (*self.flow.get_or_init(|| Ok(Box::leak(Box::new(make()?)))))?;
        let mut state = flow.pipeline.state.lock();
        flow.prepare(&mut state, limits)?;
        let queues = state.ring.queues();
        Ok(Queues {
            submissions: queues.submissions.bus_address(0),
            completions: queues.completions.bus_address(0),
            depth: queues.depth,
            vector,
        })
    }

    /// Returns whether any namespace is new.
    pub fn run(&self, namespaces: &[Namespace]) -> Result<bool> {
        let flow = self.flow().ok_or(Errno::EAGAIN)?;
        namespaces.iter().try_for_each(|it| limits::geometry(it).map(drop))?;
        let mut present = 0;
        for namespace in namespaces {
            let now = limits::geometry(namespace)?;
            let first = self.volumes[namespace.id as usize - 1].get().map_or(now, |it| it.geometry);
            if now.sector == first.sector && now.bytes >= first.bytes {
                present |= 1 << (namespace.id - 1);
            }
        }
        flow.run(&mut flow.pipeline.state.lock(), present)?;
        let mut is_any_new = false;
        for namespace @ &Namespace { id, number, .. } in namespaces {
            let geometry = limits::geometry(namespace)?;
            self.volumes[id as usize - 1].get_or_init(|| {
                is_any_new = true;
                Volume { flow, id, number, geometry }
            });
        }
        Ok(is_any_new)
    }
}
