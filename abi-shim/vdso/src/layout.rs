// The page of data below the vDSO. Both the library and the image include this file.

#[repr(C)]
#[cfg_attr(not(image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Data {
    /// Odd while the rest is changing, and different afterwards.
    pub sequence: u64,
    /// Nanoseconds per tick of the CPU's counter, times 2³².
    pub tick_scale: u64,
    /// Linux's `struct timezone`.
    pub zone: u64,
    /// By `clockid_t`: the nanoseconds by which that clock is ahead of the counter, or [`ELSEWHERE`].
    pub offsets: [u64; CLOCKS],
}

pub const CLOCKS: usize = 12;
/// A clock that only a system call can read. No offset has the top bit.
pub const ELSEWHERE: u64 = 1 << 63;
