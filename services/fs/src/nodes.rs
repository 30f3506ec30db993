//! The `Nodes` interface: devmgr tells fs of the devices that containers serve.

use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Export, Nodes, Role};
use tessera_runtime::{Errno, Peer};

use crate::copy::unpadded;
use crate::inode::Kind;
use crate::{Fs, devfs};

impl Nodes for Fs {
    fn register(&self, role: Role, export: &Export) -> Result<()> {
        let name = str::from_utf8(unpadded(&export.name)).map_err(|_| Errno::EINVAL)?;
        if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(Errno::EINVAL);
        }
        match role {
            Role::Disk => {
                self.add_disk(name, export, Peer::in_domain(export.domain).ok_or(Errno::EPERM)?)
            }
            Role::Character => {
                let server = Peer::in_domain(export.domain).ok_or(Errno::EPERM)?;
                self.devices.route(export.number, server)?;
                devfs::add_node(self, name, Kind::Character, export.mode, export.number)
            }
            Role::Link => Err(Errno::EINVAL),
        }
    }
}
