//! The RAM of the secure world, which is too small to be dealt out in chunks.
//!
//! All of it is mapped once, after the start of the kernel's image. What lies below that image comes last.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_abi::bundle::SecureWorld;
use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::{Access, Frame};

use crate::paging::Owner;
use crate::physical::{self, IMAGE};
use crate::{IS_SECURE, Pte, pool, ram};

const HEAP_SIZE: u64 = 128 << 10;

/// Its start, its length, and the image's offset in it.
static PLACE: [AtomicU64; 3] = [const { AtomicU64::new(0) }; _];

fn place() -> [u64; 3] {
    PLACE.each_ref().map(|word| word.load(Relaxed))
}

pub fn address(frame: Frame) -> u64 {
    let [start, len, image] = place();
    IMAGE + (frame.address() - start + len - image) % len
}

pub fn frame(address: u64) -> Frame {
    let [start, len, image] = place();
    Frame::containing(start + (address - IMAGE + image) % len)
}

pub fn overlaps(physical: &Range<u64>) -> bool {
    let [start, len, _] = place();
    IS_SECURE && ram::overlap(physical, &(start..start + len))
}

/// An image that is not where it should be can still find its own pages, to say so.
pub fn place_at(world: &SecureWorld, load_address: u64) {
    let image = world.load_address - world.ram.offset;
    let values = [load_address.wrapping_sub(image), world.ram.len, image];
    PLACE.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
}

/// Gives the heap and the pool all that lies past the bundle.
pub fn stock(bundle: &[u8]) {
    let start = (bundle.as_ptr_range().end as u64).next_multiple_of(PAGE_SIZE as u64);
    let end = IMAGE + place()[1];
    for page in (start..end).step_by(PAGE_SIZE) {
        physical::set_early(
            page,
            Pte::kernel(frame(page), Access::READ | Access::WRITE, Owner::CORE),
        );
    }
    // SAFETY: it is newly mapped, and xtask has checked that there is this much.
    unsafe { pool::stock(start..start + HEAP_SIZE, start + HEAP_SIZE..end) };
}
