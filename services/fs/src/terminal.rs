//! Calls to tty, which wait out its restarts and are then made again.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, DeviceHandle};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::jobs::Terminals;
use tessera_interfaces::recovery::{self, Until};
use tessera_runtime::sync::Once;
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};

pub fn domain() -> Option<u32> {
    recovery::domain_of::<dyn Terminals>()
}

fn server() -> Option<&'static dyn Device> {
    static SERVER: Once<Option<&dyn Device>> = Once::new();
    *SERVER.get_or_init(|| Peer::<dyn Device>::in_domain(domain()?))
}

pub fn is_served_by(other: &dyn Device) -> bool {
    server().is_some_and(|tty| core::ptr::addr_eq(tty, other))
}

#[inline]
pub fn outlast<T>(until: Until, call: impl FnMut() -> Result<T>) -> Result<T> {
    recovery::outlast::<dyn Terminals, T>(until, call)
}

/// One side of a terminal, which is open until this is dropped.
pub struct Terminal {
    handle: DeviceHandle,
    ticket: u64,
}

/// An open that may have taken effect, and can be tried again.
pub struct Opening {
    number: DeviceNumber,
    flags: OpenFlags,
    ticket: u64,
}

impl Opening {
    pub fn new(number: DeviceNumber, flags: OpenFlags) -> Self {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        Self { number, flags, ticket: TICKETS.fetch_add(1, Relaxed) }
    }

    pub fn attempt(&self) -> Result<Terminal> {
        let Self { number, flags, ticket } = *self;
        let handle = server().ok_or(Errno::ENXIO)?.open_lasting(number, flags, ticket)?;
        Ok(Terminal { handle, ticket })
    }
}

impl Terminal {
    #[inline(never)]
    pub fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        self.call(Until::Interrupted, |tty, it| {
            tty.read(it, into.slice(0, usize::MAX), nonblocking)
        })
    }

    #[inline(never)]
    pub fn write(&self, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        self.call(Until::Interrupted, |tty, it| tty.write(it, from, nonblocking))
    }

    pub fn call<T>(
        &self,
        until: Until,
        mut call: impl FnMut(&dyn Device, DeviceHandle) -> Result<T>,
    ) -> Result<T> {
        let server = server().ok_or(Errno::EIO)?;
        outlast(until, || call(server, self.handle))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.call(Until::Done, |tty, _| tty.close_lasting(self.ticket));
    }
}
