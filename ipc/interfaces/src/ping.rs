//! An empty call, for measuring what a round trip costs.

use tessera_runtime::{Errno, Peer, interface};

use crate::Result;

#[interface("ping")]
pub trait Ping {
    /// Does nothing.
    fn ping(&self) -> Result<()>;
    /// Pings the service named `server` `count` times. `EPERM` if this one has no route to it.
    fn relay(&self, server: &[u8], count: u32) -> Result<()>;
}

/// The body of [`Ping::relay`], so that every server runs the same loop.
pub fn relay(server: &[u8], count: u32) -> Result<()> {
    let found = Peer::<dyn Ping>::all().into_iter().find(|(name, _)| name.as_bytes() == server);
    let (_, server) = found.ok_or(Errno::EPERM)?;
    (0..count).try_for_each(|_| server.ping())
}
