//! The vDSO's reader, and the page that mem keeps for it.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::blocks::{BlockAccess, BlockId, Label};
use tessera_runtime::{Access, Errno, SpaceId};
use tessera_vdso::{CLOCKS, Data, ELSEWHERE};

#[path = "../../../abi-shim/vdso/image/clocks.rs"]
pub mod clocks;

static PAGE: [AtomicU64; size_of::<Data>() / 8] = [const { AtomicU64::new(0) }; _];

mod arch {
    pub fn data() -> *const super::Data {
        super::PAGE.as_ptr().cast()
    }

    pub fn ticks() -> u64 {
        0
    }
}

pub struct Mem;

impl BlockAccess for Mem {
    fn create_page(&self, _: Label) -> Result<BlockId> {
        Ok(BlockId::default())
    }

    /// It leaves alone the words that would not change, which keeps a model small.
    fn write_page(&self, _: BlockId, offset: usize, bytes: &[u8]) -> Result<()> {
        for (word, &bytes) in PAGE[offset / 8..].iter().zip(bytes.as_chunks().0) {
            if word.load(Relaxed) != u64::from_ne_bytes(bytes) {
                word.store(u64::from_ne_bytes(bytes), Relaxed);
            }
        }
        Ok(())
    }

    fn attach(&self, _: SpaceId, _: BlockId, _: u64, _: Access, _: u32) -> Result<u64> {
        Err(Errno::ENOSYS)
    }

    fn detach(&self, _: SpaceId, _: u64) -> Result<Label> {
        Err(Errno::ENOSYS)
    }
}
