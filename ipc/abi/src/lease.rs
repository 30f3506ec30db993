//! How a lease travels: two words that name a range of memory and what may be done to it.

use crate::call::MAX_LEASES;

/// The last word of a copy: stop at an application page that is not present.
pub const COPY_NO_FAULTS: u64 = 0;
/// Fault such pages in.
pub const COPY_FAULTS: u64 = 1;
/// Copy nothing, but fault in the target's first page for what its descriptor allows. The reply is
/// 1 if it is now present.
pub const COPY_PROBE: u64 = 2;

/// Whose memory a descriptor names, as seen by the domain that presents it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// An address in the domain's own area.
    Own,
    /// An address in the calling thread's application. Only IC0 may say this.
    Application,
    /// A physical address in frames that the domain owns or has been lent.
    Frames,
    /// Frames from a list in the domain's own area, which it owns or has been lent. Page `n` is the
    /// frame whose number is the `n`th `u32` of the area.
    FrameList,
    /// An offset into this lease of the call that the domain is serving.
    Received(usize),
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub start: u64,
    /// The length in bits 0 to 47, the origin in 56 to 58, and whether it is writable in 63. A
    /// writable lease cannot be read.
    pub meta: u64,
}

impl Descriptor {
    pub const MAX_LEN: u64 = (1 << 48) - 1;
    const WRITABLE: u64 = 1 << 63;

    /// A length past [`MAX_LEN`](Self::MAX_LEN) is cut to it, which no range of memory can hold.
    pub const fn new(origin: Origin, start: u64, len: u64, writable: bool) -> Self {
        let origin = match origin {
            Origin::Own => 0,
            Origin::Application => 1,
            Origin::Frames => 2,
            Origin::FrameList => 3,
            Origin::Received(index) => 4 + (index % MAX_LEASES) as u64,
        };
        let len = if len > Self::MAX_LEN { Self::MAX_LEN } else { len };
        Self { start, meta: len | origin << 56 | if writable { Self::WRITABLE } else { 0 } }
    }

    pub const fn origin(self) -> Origin {
        match (self.meta >> 56) & 7 {
            0 => Origin::Own,
            1 => Origin::Application,
            2 => Origin::Frames,
            3 => Origin::FrameList,
            n => Origin::Received(n as usize - 4),
        }
    }

    pub const fn size(self) -> u64 {
        self.meta & Self::MAX_LEN
    }

    pub const fn writable(self) -> bool {
        self.meta & Self::WRITABLE != 0
    }

    /// The part from `offset` that is at most `len` long.
    pub fn slice(self, offset: u64, len: u64) -> Self {
        let offset = offset.min(self.size());
        let len = len.min(self.size() - offset);
        Self { start: self.start.wrapping_add(offset), meta: self.meta & !Self::MAX_LEN | len }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_never_reaches_past_its_lease() {
        let lease = Descriptor::new(Origin::Received(3), 10, 100, true);
        assert_eq!(lease.slice(40, u64::MAX), Descriptor::new(Origin::Received(3), 50, 60, true));
        assert_eq!(lease.slice(101, 1).size(), 0);
    }

    #[test]
    fn a_huge_length_does_not_change_origin_or_rights() {
        let lease = Descriptor::new(Origin::Application, 0, u64::MAX, false);
        assert_eq!((lease.origin(), lease.writable()), (Origin::Application, false));
    }
}
