//! devmgr's image.
#![no_std]
#![no_main]

use tessera_interfaces::containers::{ContainerEnds, Relief};
use tessera_interfaces::hardware::{Hardware, LinkList};
use tessera_interfaces::power::CoreModel;

tessera_runtime::image! {
    DEVMGR: tessera_devmgr::Devmgr => [Hardware, LinkList, ContainerEnds, Relief, CoreModel];
}
