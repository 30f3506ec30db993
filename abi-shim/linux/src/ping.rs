//! IC0's end of the RPC benchmarks. Only a system file that gives a route to it can reach it.

use tessera_interfaces::ping::{self, Ping};

use crate::{Result, Shim};

impl Ping for Shim {
    fn ping(&self) -> Result<()> {
        Ok(())
    }

    fn relay(&self, server: &[u8], count: u32) -> Result<()> {
        ping::relay(server, count)
    }
}
