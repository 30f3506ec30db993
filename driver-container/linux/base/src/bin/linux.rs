// SPDX-License-Identifier: GPL-2.0
//! A Linux driver container's image. xtask adds Linux itself to it.
#![no_std]
#![no_main]

use tessera_interfaces::{device::Device, disks::Disks, links::Links};

tessera_runtime::image! {
    BASE: tessera_linux_base::Base => [Disks, Links, Device];
}
