//! Leases: ranges of memory that a call may read or write, wherever they are.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use tessera_abi::call::Op;
use tessera_abi::layout::{AREA_SIZE, PAGE_SIZE};
use tessera_abi::lease::{COPY_FAULTS, COPY_NO_FAULTS, COPY_PROBE, Descriptor, Origin};
use tessera_abi::{Errno, Frame};

/// Whether a copy may fault application pages in. A fault calls mem, and perhaps fs, so a service
/// that holds a lock says `Refuse`; on a short copy it unlocks, faults the page in and tries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Faults {
    Refuse = COPY_NO_FAULTS as isize,
    Take = COPY_FAULTS as isize,
}

/// Bytes that can be read.
#[derive(Clone, Copy, Debug)]
pub struct Lease<'a>(pub(crate) Descriptor, PhantomData<&'a [u8]>);

/// Bytes that can be written, but not read.
#[derive(Debug)]
pub struct LeaseMut<'a>(pub(crate) Descriptor, PhantomData<&'a mut [u8]>);

/// In a descriptor: it is a channel's buffer, and each write must go in that call's log. Its origin is
/// one that the core refuses, so it cannot be passed on to a server that would not log.
const LOGGED: u64 = LOGGED_BIT | Descriptor::new(Origin::Application, 0, 0, false).meta;
const LOGGED_BIT: u64 = 1 << 62;

macro_rules! common {
    ($lease:ident, $writable:literal) => {
        impl<'a> $lease<'a> {
            #[inline]
            pub(crate) fn at(origin: Origin, start: u64, len: usize) -> Self {
                Self(Descriptor::new(origin, start, len as u64, $writable), PhantomData)
            }

            /// The caller answers for what it names.
            #[inline]
            pub(crate) fn of(descriptor: Descriptor) -> Self {
                Self(descriptor, PhantomData)
            }

            /// A channel's buffer, in a call that has come over that.
            #[inline]
            pub(crate) fn posted(address: u64, len: usize) -> Self {
                let mut lease = Self::at(Origin::Own, address, len);
                lease.0.meta |= if $writable { LOGGED } else { 0 };
                lease
            }

            /// Memory of the calling thread's application. The core honours this only from IC0.
            #[inline]
            pub fn application(address: u64, len: usize) -> Self {
                Self::at(Origin::Application, address, len)
            }

            /// `len` bytes from `offset` past the start of `frame`, which may run on into the frames
            /// that follow it. The domain must own each of them, or have been lent it.
            #[inline]
            pub fn frames(frame: Frame, offset: usize, len: usize) -> Self {
                Self::at(Origin::Frames, frame.address().wrapping_add(offset as u64), len)
            }

            /// The frames' bytes, one frame after another, wherever they lie. The domain must own each,
            /// or have been lent it.
            #[inline]
            pub fn scattered(frames: &'a [Frame]) -> Self {
                let index = (frames.as_ptr() as u64 % AREA_SIZE) / size_of::<Frame>() as u64;
                Self::at(Origin::FrameList, index * PAGE_SIZE as u64, frames.len() * PAGE_SIZE)
            }

            #[inline]
            pub fn len(&self) -> usize {
                self.0.size() as usize
            }

            #[inline]
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Makes the first page present, as the access would. Call it with no lock held.
            pub fn fault_in(&self) -> Result<(), Errno> {
                let probe = self.0.slice(0, 1);
                // SAFETY: nothing is written.
                let present = self.is_empty() || unsafe { transfer(probe, probe, COPY_PROBE) } == 1;
                if present { Ok(()) } else { Err(Errno::EFAULT) }
            }
        }
    };
}

common!(Lease, false);
common!(LeaseMut, true);

/// # Safety
/// If `to` is the domain's own memory, it must be writable and not otherwise borrowed.
#[inline]
unsafe fn transfer(to: Descriptor, from: Descriptor, mode: u64) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        match crate::arch::has_channels() && to.meta & LOGGED_BIT != 0 {
            true => transfer_logged(to, from, mode),
            false => transfer_plain(to, from, mode),
        }
    }
}

/// # Safety
/// As for [`transfer`].
#[cold]
#[inline(never)]
unsafe fn transfer_logged(to: Descriptor, from: Descriptor, mode: u64) -> usize {
    if mode == COPY_PROBE {
        return to.size() as usize;
    }
    // SAFETY: the caller's promise. Only the handler of a posted call has such a lease, which ends with that.
    unsafe {
        let len = transfer_plain(Descriptor { meta: to.meta & !LOGGED, ..to }, from, mode);
        crate::channel::note_written(to.start, len);
        len
    }
}

/// # Safety
/// As for [`transfer`].
#[inline]
unsafe fn transfer_plain(to: Descriptor, from: Descriptor, mode: u64) -> usize {
    if to.origin() == Origin::Own && from.origin() == Origin::Own {
        let len = to.size().min(from.size()) as usize;
        if mode != COPY_PROBE {
            // SAFETY: descriptors of the domain's own memory come only from live borrows, or name a
            // channel's buffers. A client may make two of those overlap, but no reference is made to them.
            unsafe {
                core::ptr::copy_nonoverlapping(from.start as *const u8, to.start as *mut u8, len)
            };
        }
        return len;
    }
    // SAFETY: the core writes only to `to`.
    unsafe { crate::native::call(Op::Copy, [to.start, to.meta, from.start, from.meta, mode]) }
        .map_or(0, |reply| reply.value as usize)
}

impl<'a> Lease<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::at(Origin::Own, bytes.as_ptr() as u64, bytes.len())
    }

    /// The part from `offset` that is at most `len` long.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        Self(self.0.slice(offset as u64, len as u64), PhantomData)
    }

    /// Copies as much as both hold, and returns how much. It stops short at a bad page.
    #[inline]
    pub fn read(self, into: &mut [u8], faults: Faults) -> usize {
        LeaseMut::new(into).copy_from(self, faults)
    }

    /// Fills `into`, taking faults, or fails with `EFAULT`.
    #[inline]
    pub fn read_exact(self, into: &mut [u8]) -> Result<(), Errno> {
        if self.read(into, Faults::Take) == into.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    /// As [`read`](Self::read), into memory that need not be cleared first.
    #[inline]
    pub fn read_uninit(self, into: &mut [MaybeUninit<u8>], faults: Faults) -> &mut [u8] {
        let len =
            LeaseMut::at(Origin::Own, into.as_mut_ptr() as u64, into.len()).copy_from(self, faults);
        // SAFETY: the copy wrote the first `len` bytes.
        unsafe { core::slice::from_raw_parts_mut(into.as_mut_ptr().cast(), len) }
    }
}

impl<'a> LeaseMut<'a> {
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self::at(Origin::Own, bytes.as_mut_ptr() as u64, bytes.len())
    }

    /// The part from `offset` that is at most `len` long.
    #[inline]
    pub fn slice(&mut self, offset: usize, len: usize) -> LeaseMut<'_> {
        LeaseMut(self.0.slice(offset as u64, len as u64), PhantomData)
    }

    /// Copies as much as both hold, and returns how much. It stops short at a bad page.
    #[inline]
    pub fn copy_from(&mut self, from: Lease<'_>, faults: Faults) -> usize {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { transfer(self.0, from.0, faults as u64) }
    }

    /// As [`copy_from`](Self::copy_from).
    #[inline]
    pub fn write(&mut self, bytes: &[u8], faults: Faults) -> usize {
        self.copy_from(Lease::new(bytes), faults)
    }

    /// Writes all of `bytes`, taking faults, or fails with `EFAULT`.
    #[inline]
    pub fn write_all(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        if self.write(bytes, Faults::Take) == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_as_long_as_the_shorter_side() {
        let mut bytes = [0; 4];
        assert_eq!(LeaseMut::new(&mut bytes).slice(1, 2).write(b"abc", Faults::Take), 2);
        assert_eq!(&bytes, b"\0ab\0");
        assert_eq!(Lease::new(b"ab").read_exact(&mut bytes), Err(Errno::EFAULT));
    }
}
