// SPDX-License-Identifier: GPL-2.0
//! Requests, which callers' threads hand to Linux's CPU. While one waits, the CPU has its priority.

use alloc::boxed::Box;
use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tessera_interfaces::Result;
use tessera_runtime::abi::ThreadId;
use tessera_runtime::native::interrupts;
use tessera_runtime::sync::{Completion, Once};
use tessera_runtime::{Errno, Instant, Wait};
use zerocopy::{FromBytes, IntoBytes};

/// `TESSERA_REQUEST_BIT`.
const REQUEST_BIT: u64 = 1 << 63;

/// `enum tessera_operation`, which says what each takes.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Settle,
    Shrink,
    DiskRead,
    DiskWrite,
    DiskFlush,
    LinkState,
    LinkTransmit,
    LinkReceive,
    FileOpen,
    FileClose,
    FileRead,
    FileWrite,
    FileIoctl,
    FileWatch,
    FileInterrupt,
    Twin,
}

/// `struct tessera_request`, and then what Linux does not see.
#[repr(C)]
pub struct Request<'a> {
    next: Cell<*mut Request<'static>>,
    operation: Operation,
    target: u32,
    argument: u64,
    flags: u64,
    buffer: *mut u8,
    size: usize,
    written: [Cell<usize>; 2],
    result: Cell<i64>,
    done: Completion,
    _buffer: PhantomData<&'a mut [u8]>,
}

static CPU: Once<ThreadId> = Once::new();
/// Those that Linux has yet to take, the newest first.
static WAITING: AtomicPtr<Request<'static>> = AtomicPtr::new(ptr::null_mut());

pub fn set_cpu(thread: ThreadId) {
    CPU.get_or_init(|| thread);
}

pub extern "C" fn take() -> *mut Request<'static> {
    WAITING.swap(ptr::null_mut(), Acquire)
}

/// # Safety
/// `request` must have come from [`take`], and not have been completed.
pub unsafe extern "C" fn complete(request: *const Request<'static>, result: i64) {
    // SAFETY: its caller keeps it until it is complete.
    unsafe {
        (*request).result.set(result);
        Completion::complete(&raw const (*request).done);
    }
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(operation: Operation, target: u32) -> Self {
        Self {
            next: Cell::new(ptr::null_mut()),
            operation,
            target,
            argument: 0,
            flags: 0,
            buffer: ptr::null_mut(),
            size: 0,
            written: Default::default(),
            result: Cell::new(0),
            done: Completion::new(),
            _buffer: PhantomData,
        }
    }

    pub fn with(self, argument: u64, flags: u32) -> Self {
        Self { argument, flags: flags.into(), ..self }
    }

    /// Lends Linux values to read.
    #[inline]
    pub fn from<T: IntoBytes>(self, values: &'a [T]) -> Self {
        Self { buffer: values.as_ptr().cast_mut().cast(), size: values.len(), ..self }
    }

    /// Lends Linux values to read and write.
    pub fn over<T: FromBytes + IntoBytes>(self, values: &'a mut [T]) -> Self {
        Self { buffer: values.as_mut_ptr().cast(), size: values.len(), ..self }
    }

    /// Gives it to Linux, which has it until it is done. Returns Linux's thread.
    #[inline]
    fn send(&self) -> Result<ThreadId> {
        let cpu = *CPU.get().ok_or(Errno::EIO)?;
        let link = |newest| {
            self.next.set(newest);
            Some(ptr::from_ref(self).cast_mut().cast())
        };
        if WAITING.fetch_update(Release, Relaxed, link) == Ok(ptr::null_mut()) {
            interrupts::raise(REQUEST_BIT);
        }
        Ok(cpu)
    }

    #[inline]
    fn outcome(&self, cpu: ThreadId) -> Result<usize> {
        while self.done.wait(cpu, Wait::Uninterruptible, Instant::NEVER).is_err() {}
        let result = self.result.get();
        usize::try_from(result).map_err(|_| Errno(result.unsigned_abs().min(4095) as u16))
    }

    #[inline]
    pub fn perform(self) -> Result<usize> {
        self.outcome(self.send()?)
    }

    /// As [`perform`](Self::perform), but the driver hears of a signal to the caller, and decides. It
    /// also returns the part of the buffer that the driver wrote.
    pub fn perform_interruptibly(self) -> (Result<usize>, Range<usize>) {
        let outcome = self.send().and_then(|cpu| {
            if self.done.wait(cpu, Wait::Interruptible, Instant::NEVER).is_err() {
                let address = ptr::from_ref(&self) as u64;
                let _ = Request::new(Operation::FileInterrupt, 0).with(address, 0).perform();
            }
            self.outcome(cpu)
        });
        (outcome, self.written[0].get()..self.written[1].get())
    }

    /// For an operation that fills the start of its buffer, and whose result is how much of it.
    pub fn fill(self, room: &'a mut [MaybeUninit<u8>]) -> Result<&'a [u8]> {
        let (buffer, size) = (room.as_mut_ptr().cast(), room.len());
        let len = Self { buffer, size, ..self }.perform()?;
        // SAFETY: Linux has written that much.
        Ok(unsafe { core::slice::from_raw_parts(buffer, len.min(size)) })
    }
}

impl Request<'static> {
    /// Waits for it until `deadline`. Linux may still have it after that, so it is never freed.
    pub fn try_until(self, deadline: Instant) -> Result<()> {
        CPU.get().ok_or(Errno::EIO)?;
        let request = Box::leak(Box::new(self));
        request.done.wait(request.send()?, Wait::Uninterruptible, deadline)
    }
}
