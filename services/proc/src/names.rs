//! The names of threads and of the machine.

use linux_raw_sys::general::CAP_SYS_ADMIN;
use tessera_interfaces::Result;
use tessera_interfaces::processes::Name;
use tessera_runtime::{Errno, ThreadId};

use crate::table::Table;

pub const MAX_NAME: usize = 64;
/// Padded with NUL bytes.
pub type PaddedName = [u8; MAX_NAME + 1];

pub struct NodeNames {
    host: PaddedName,
    domain: PaddedName,
}

impl Default for NodeNames {
    fn default() -> Self {
        Self { host: padded(b"(none)"), domain: padded(b"(none)") }
    }
}

/// As much of `name` as leaves room for a NUL.
pub fn padded<const N: usize>(name: &[u8]) -> [u8; N] {
    let (mut bytes, len) = ([0; N], name.len().min(N - 1));
    bytes[..len].copy_from_slice(&name[..len]);
    bytes
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

impl Table {
    pub fn name(&self, caller: ThreadId, which: Name) -> Result<PaddedName> {
        Ok(match which {
            Name::Thread => padded(&self.threads.get(caller)?.traits.name),
            Name::Host => self.node.host,
            Name::Domain => self.node.domain,
        })
    }

    pub fn set_name(&mut self, caller: ThreadId, which: Name, name: &[u8]) -> Result<()> {
        let node_name = match which {
            Name::Thread => {
                self.threads.get_mut(caller)?.traits.name = padded(name);
                return Ok(());
            }
            Name::Host => &mut self.node.host,
            Name::Domain => &mut self.node.domain,
        };
        self.threads.get(caller)?.traits.credentials.require(CAP_SYS_ADMIN)?;
        if name.len() > MAX_NAME {
            return Err(Errno::EINVAL);
        }
        *node_name = padded(name);
        Ok(())
    }
}
