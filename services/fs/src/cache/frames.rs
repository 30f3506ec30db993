//! Leases on the cache's frames. Host tests put a model in this file's place.

use tessera_runtime::{Frame, Lease, LeaseMut};

/// Lends `len` bytes from `offset` in `frames`, one after another.
#[inline(always)]
pub fn view<R>(frames: &[Frame], offset: usize, len: usize, f: impl FnOnce(Lease<'_>) -> R) -> R {
    f(match frames {
        [only] => Lease::frames(*only, offset, len),
        _ => Lease::scattered(frames).slice(offset, len),
    })
}

/// As [`view`], for writing.
#[inline(always)]
pub fn edit<R>(
    frames: &[Frame],
    offset: usize,
    len: usize,
    f: impl FnOnce(LeaseMut<'_>) -> R,
) -> R {
    let mut all = LeaseMut::scattered(frames);
    f(match frames {
        [only] => LeaseMut::frames(*only, offset, len),
        _ => all.slice(offset, len),
    })
}
