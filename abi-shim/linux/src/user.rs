//! The calling application's memory. An address is useless until a copy has checked it.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use tessera_core::app;
use tessera_runtime::abi::Error;
use tessera_runtime::abi::layout::USER_END;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Result, room};

/// The longest path, with its NUL.
pub const PATH_MAX: usize = 4096;
/// The most that one call moves: Linux's `MAX_RW_COUNT`.
pub const MAX_TRANSFER: usize = 0x7fff_f000;

/// The address of a `T`, or of an array of them, in the application.
pub struct UserPtr<T>(u64, PhantomData<fn() -> T>);

impl<T> Clone for UserPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for UserPtr<T> {}

impl<T> UserPtr<T> {
    pub const NULL: Self = Self::new(0);

    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    pub fn address(self) -> u64 {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn cast<U>(self) -> UserPtr<U> {
        UserPtr::new(self.0)
    }

    /// Element `index` of the array that starts here.
    pub fn at(self, index: usize) -> Self {
        Self::new(self.0.saturating_add(index.saturating_mul(size_of::<T>()) as u64))
    }
}

impl<T: FromBytes + IntoBytes> UserPtr<T> {
    pub fn read(self) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_slice(core::slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// `None` for a null pointer.
    pub fn read_optional(self) -> Result<Option<T>> {
        if self.is_null() { Ok(None) } else { self.read().map(Some) }
    }

    pub fn read_slice(self, into: &mut [T]) -> Result<()> {
        let bytes = into.as_mut_bytes();
        whole(app::read(self.0, bytes), bytes.len())
    }

    pub fn read_vec(self, count: usize) -> Result<Vec<T>> {
        let mut values = zeroed(count)?;
        self.read_slice(&mut values)?;
        Ok(values)
    }
}

impl<T: IntoBytes + Immutable> UserPtr<T> {
    pub fn write(self, value: &T) -> Result<()> {
        self.write_slice(core::slice::from_ref(value))
    }

    /// Does nothing for a null pointer.
    pub fn write_optional(self, value: &T) -> Result<()> {
        if self.is_null() { Ok(()) } else { self.write(value) }
    }

    pub fn write_slice(self, values: &[T]) -> Result<()> {
        whole(app::write(self.0, values.as_bytes()), size_of_val(values))
    }
}

impl UserPtr<u8> {
    /// Refuses a range that leaves the application's half, and cuts a huge one as Linux does.
    #[inline]
    pub fn checked_len(self, len: usize) -> Result<usize> {
        match self.0.checked_add(len as u64) {
            Some(end) if end <= USER_END => Ok(len.min(MAX_TRANSFER)),
            _ => Err(Errno::EFAULT),
        }
    }

    #[inline]
    pub fn lend(self, len: usize) -> Result<Lease<'static>> {
        Ok(Lease::application(self.0, self.checked_len(len)?))
    }

    #[inline]
    pub fn lend_mut(self, len: usize) -> Result<LeaseMut<'static>> {
        Ok(LeaseMut::application(self.0, self.checked_len(len)?))
    }

    /// The string here, without its NUL, or `ENAMETOOLONG` if it does not fit.
    pub fn read_string(self, into: &mut [MaybeUninit<u8>]) -> Result<&[u8]> {
        app::read_string(self.0, into).map_err(|error| match error {
            Error::Invalid => Errno::ENAMETOOLONG,
            _ => Errno::EFAULT,
        })
    }

    /// As [`read_string`](Self::read_string), where one that does not fit is invalid.
    pub fn read_bounded(self, into: &mut [MaybeUninit<u8>]) -> Result<&[u8]> {
        self.read_string(into)
            .map_err(|errno| if errno == Errno::EFAULT { errno } else { Errno::EINVAL })
    }

    /// Runs `body` on the path here. The stack has room for two of these at a time, so the buffer
    /// stays out of the caller's frame.
    #[inline(never)]
    pub fn with_path<R>(self, body: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        let mut buffer = [const { MaybeUninit::uninit() }; PATH_MAX];
        body(self.read_string(&mut buffer)?)
    }
}

fn whole(copied: usize, wanted: usize) -> Result<()> {
    if copied == wanted { Ok(()) } else { Err(Errno::EFAULT) }
}

/// As much of `len` bytes from `address` as a lease can cover, for a call that may use fewer.
pub fn reach(address: u64, len: usize) -> usize {
    len.min(
        USER_END.checked_sub(address).map_or(MAX_TRANSFER, |left| MAX_TRANSFER.min(left as usize)),
    )
}

/// An array whose length the application chose.
pub fn zeroed<T: FromZeros>(count: usize) -> Result<Vec<T>> {
    let mut values = room::buffer(count)?;
    values.resize_with(count, T::new_zeroed);
    Ok(values)
}

/// Refuses flags outside `known`.
pub fn only(flags: u32, known: u32) -> Result<()> {
    require(flags & !known == 0)
}

/// Refuses an argument with `EINVAL`.
pub fn require(valid: bool) -> Result<()> {
    if valid { Ok(()) } else { Err(Errno::EINVAL) }
}
