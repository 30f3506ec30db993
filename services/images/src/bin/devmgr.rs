//! devmgr's image.
#![no_std]
#![no_main]

use tessera_interfaces::containers::{ContainerEnds, Relief};
use tessera_interfaces::hardware::{Hardware, LinkList};

tessera_runtime::image! {
    DEVMGR: tessera_devmgr::Devmgr => [Hardware, LinkList, ContainerEnds, Relief];
}
