//! fs and mem, coalesced.
#![no_std]
#![no_main]

use tessera_interfaces::blocks::{BlockAccess, Blocks, Shadows};
use tessera_interfaces::files::Files;
use tessera_interfaces::hardware::Nodes;
use tessera_interfaces::memory::{Memory, PageFaults};
use tessera_interfaces::page_cache::{Frames, Pager};

tessera_runtime::image! {
    MEM: tessera_mem::Mem => [PageFaults, Memory, Frames, BlockAccess, Blocks, Shadows];
    FS: tessera_fs::Fs => [Files, Pager, Nodes];
}
