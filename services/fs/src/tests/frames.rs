//! A model of the cache's frames. Those that were never written hold rubbish.

extern crate std;

use std::collections::BTreeMap;
use std::prelude::rust_2024::*;
use std::sync::Mutex;

use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Frame, Lease, LeaseMut};

static RAM: Mutex<BTreeMap<u32, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Calls `f` with each frame's part of a range, and how far into the range that lies.
fn parts(frames: &[Frame], offset: usize, len: usize, mut f: impl FnMut(&mut [u8], usize)) {
    let (mut ram, mut done) = (RAM.lock().unwrap(), 0);
    while done < len {
        let (frame, skip) = (frames[(offset + done) / PAGE_SIZE], (offset + done) % PAGE_SIZE);
        assert_ne!(frame, Frame::NONE);
        let bytes = ram.entry(frame.0).or_insert_with(|| std::vec![0xaa; PAGE_SIZE]);
        let step = (PAGE_SIZE - skip).min(len - done);
        f(&mut bytes[skip..][..step], done);
        done += step;
    }
}

fn gather(frames: &[Frame], offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    parts(frames, offset, len, |part, _| bytes.extend_from_slice(part));
    bytes
}

pub fn view<R>(frames: &[Frame], offset: usize, len: usize, f: impl FnOnce(Lease<'_>) -> R) -> R {
    f(Lease::new(&gather(frames, offset, len)))
}

pub fn edit<R>(
    frames: &[Frame],
    offset: usize,
    len: usize,
    f: impl FnOnce(LeaseMut<'_>) -> R,
) -> R {
    let mut bytes = gather(frames, offset, len);
    let result = f(LeaseMut::new(&mut bytes));
    parts(frames, offset, len, |part, at| part.copy_from_slice(&bytes[at..][..part.len()]));
    result
}

pub fn forget(frame: Frame) {
    RAM.lock().unwrap().remove(&frame.0);
}
