//! Names, open files, pipes, tmpfs, devfs and procfs.
//!
//! Locks nest in this order: a volume's names, the mount list, the watches or the leases, a node's
//! contents, an inode's state.
//! None is held across a page fault, nor across a call to any peer but `Frames`, `Readiness`,
//! `Jobs` and `ControlGroups`.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod anonymous;
mod arch;
mod attributes;
mod block;
mod cache;
mod cgroupfs;
mod context;
mod copy;
mod devfs;
mod devices;
mod devpts;
mod duplicate;
mod eventfd;
mod ext4;
mod file;
mod filesystem;
mod generated;
mod inode;
mod leases;
mod listing;
mod locks;
mod memfd;
mod mount;
mod names;
mod network;
mod nodes;
mod notify;
mod open;
mod options;
mod owner;
mod pager;
mod pipe;
mod power;
mod procfs;
mod service;
mod services;
mod synthetic;
mod sysfs;
mod terminal;
#[cfg(test)]
mod tests;
mod tmpfs;
mod walk;
mod xattr;

use alloc::boxed::Box;
use alloc::sync::Arc;

use tessera_interfaces::Result;
use tessera_interfaces::jobs::{Jobs, Terminals};
use tessera_interfaces::linux::Linux;
use tessera_interfaces::memory::Memory;
use tessera_interfaces::network_info::NetworkInfo;
use tessera_interfaces::page_cache::Frames;
use tessera_interfaces::process_info::ProcessInfo;
use tessera_interfaces::supervisor::Supervisor;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::budget;
use tessera_runtime::handles::Table;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Lease, Peer, Service, Wait, info, time};

use crate::block::BlockDevices;
use crate::cache::Cache;
use crate::context::Context;
use crate::devices::Devices;
use crate::file::OpenFile;
use crate::mount::Mounts;
use crate::pager::Attachments;

/// Lives for ever, because a file gives its frames back whenever it is dropped.
type FrameSource = &'static Peer<dyn Frames>;

pub struct Fs {
    files: Table<Arc<OpenFile>>,
    contexts: Table<Arc<Context>>,
    mounts: Mounts,
    attachments: Attachments,
    devices: Devices,
    disks: BlockDevices,
    cache: &'static Cache,
    memory: Peer<dyn Memory>,
    processes: Peer<dyn ProcessInfo>,
    terminals: Peer<dyn Terminals>,
    jobs: Peer<dyn Jobs>,
    linux: Peer<dyn Linux>,
    network: Peer<dyn NetworkInfo>,
    supervisor: Peer<dyn Supervisor>,
}

/// Sleeps for up to `nanos`.
fn pause(nanos: u64) {
    let deadline = time::now().after(nanos);
    let _ = Condvar::new().wait(&mut Mutex::new(()).lock(), Wait::Uninterruptible, deadline);
}

impl Fs {
    fn with_frames(frames: Peer<dyn Frames>) -> Self {
        let frames = Box::leak(Box::new(frames));
        let cache = Box::leak(Box::new(Cache::new(frames, tmpfs::ram_pages())));
        Self {
            files: Table::new(),
            contexts: Table::new(),
            mounts: Mounts::new(cache),
            attachments: Attachments::default(),
            devices: Devices::default(),
            disks: BlockDevices::default(),
            cache,
            memory: Peer::new(),
            processes: Peer::new(),
            terminals: Peer::new(),
            jobs: Peer::new(),
            linux: Peer::new(),
            network: Peer::new(),
            supervisor: Peer::new(),
        }
    }
}

impl Service for Fs {
    const NAME: &'static str = "fs";

    fn new() -> Self {
        Self::with_frames(Peer::new())
    }

    fn start(&'static self) -> Result<()> {
        let root = self.mounts.root();
        if info().root_frames != 0 {
            let archive = Lease::frames(info().root, 0, info().root_frames as usize * PAGE_SIZE);
            tmpfs::archive::adopt(&*root.mount.volume.system, archive, info().root)?;
        }
        devfs::add_boot_nodes(self, &root.mount.volume)
    }
}
