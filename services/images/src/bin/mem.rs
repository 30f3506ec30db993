//! mem's image.
#![no_std]
#![no_main]

use tessera_interfaces::blocks::{BlockAccess, Blocks, Shadows};
use tessera_interfaces::memory::{Memory, PageFaults};
use tessera_interfaces::page_cache::Frames;

tessera_runtime::image! {
    MEM: tessera_mem::Mem => [PageFaults, Memory, Frames, BlockAccess, Blocks, Shadows];
}
