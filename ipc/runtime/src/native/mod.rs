//! Calls on the core's own objects. Each needs the grant that its module is named for.

pub mod capability;
pub mod devices;
mod hardware;
pub mod memory;

use core::fmt::{self, Write};
use core::mem::MaybeUninit;

pub use hardware::{interrupts, ports};
use tessera_abi::Errno;
use tessera_abi::call::{Header, Op, Reply};

/// # Safety
/// Memory that `op` writes must be valid for that.
#[inline(always)]
pub(crate) unsafe fn call<const N: usize>(op: Op, arguments: [u64; N]) -> Result<Reply, Errno> {
    let words = core::array::from_fn(|i| {
        arguments.get(i).copied().map_or(MaybeUninit::uninit(), MaybeUninit::new)
    });
    // SAFETY: the caller's promise.
    let reply = unsafe { crate::arch::invoke(Header::new(op.slot(), op as u8, 0), words) };
    if reply.status() == 0 { Ok(reply) } else { Err(Errno::from_status(reply.status())) }
}

/// For operations that write nothing in this domain.
#[inline(always)]
pub(crate) fn simple<const N: usize>(op: Op, arguments: [u64; N]) -> Result<Reply, Errno> {
    debug_assert!(!matches!(op, Op::Copy | Op::Unmap | Op::Share | Op::ConsoleRead | Op::Status));
    // SAFETY: the core checks what it reads.
    unsafe { call(op, arguments) }
}

/// Invokes any capability with any words, for tests of the core's checks.
///
/// # Safety
/// Memory that `words` name must be valid for what the call may do to it.
pub unsafe fn raw(header: Header, words: [u64; tessera_abi::call::WORDS]) -> Reply {
    // SAFETY: the caller's promise.
    unsafe { crate::arch::invoke(header, words.map(MaybeUninit::new)) }
}

/// What [`log!`](crate::log) calls. A long line is cut.
pub fn log(text: fmt::Arguments) {
    struct Line([u8; 256], usize);
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let len = text.len().min(self.0.len() - self.1);
            self.0[self.1..][..len].copy_from_slice(&text.as_bytes()[..len]);
            self.1 += len;
            Ok(())
        }
    }
    let mut line = Line([0; _], 0);
    let _ = line.write_fmt(text);
    let _ = simple(Op::Log, [line.0.as_ptr() as u64, line.1 as u64]);
}

/// The domain that made the call being served. A coalesced partner's calls do not count.
pub fn caller() -> Result<u32, Errno> {
    simple(Op::Caller, []).map(|reply| reply.value as u32)
}

/// Whether that domain still runs. One that has ended cannot restart until this call has returned to it.
pub fn caller_lives() -> bool {
    simple(Op::Caller, []).is_ok_and(|reply| reply.extra() != 0)
}

/// Ends this domain as a fault would.
pub fn abort() -> ! {
    loop {
        let _ = simple(Op::Abort, []);
    }
}

pub mod services {
    use tessera_abi::bundle::Name;

    use super::{Errno, Op, call, simple};

    pub struct Status {
        pub name: Name,
        /// Whether it has been entered for a start, and has not ended since.
        pub is_alive: bool,
        pub on_fault: u16,
    }

    pub fn status(domain: u32) -> Result<Status, Errno> {
        let mut name = Name::default();
        // SAFETY: the core writes only to `name`.
        let reply = unsafe { call(Op::Status, [domain.into(), &raw mut name as u64]) }?;
        Ok(Status { name, is_alive: reply.value != 0, on_fault: reply.extra() as u16 })
    }

    /// Ends a domain as a fault would. `EPERM` if that would be a panic, and `EBUSY` unless it is alive.
    pub fn kill(domain: u32) -> Result<(), Errno> {
        simple(Op::Kill, [domain.into()]).map(drop)
    }

    /// Starts a domain, or starts it again from its image if it has faulted. That fails with
    /// `EBUSY` while calls are still unwinding out of it.
    pub fn start(domain: u32) -> Result<(), Errno> {
        simple(Op::Start, [domain.into()]).map(drop)
    }

    /// Makes a hang of so many nanoseconds a fault in the domain. 0 turns that off.
    pub fn watch(domain: u32, nanos: u64) -> Result<(), Errno> {
        simple(Op::Watch, [domain.into(), nanos]).map(drop)
    }

    /// When the domain last ended, or 0; and whether the calling thread caused that.
    pub fn last_end(domain: u32) -> Result<(u64, bool), Errno> {
        simple(Op::LastEnd, [domain.into()]).map(|reply| (reply.value, reply.extra() != 0))
    }

    /// Waits for a domain to fault, and returns it with its `on_fault`.
    pub fn await_fault() -> Result<(u32, u16), Errno> {
        simple(Op::AwaitFault, []).map(|reply| (reply.value as u32, reply.extra() as u16))
    }
}

pub mod threads {
    use tessera_abi::ThreadId;
    use tessera_abi::token::ThreadUpdate;

    use super::{Errno, Op, simple};

    /// Ends the thread's interruptible waits, and with `kill` its killable ones, now and until it is
    /// back in the shim. If it is running its application, it enters the shim at once.
    pub fn interrupt(thread: ThreadId, kill: bool) -> Result<(), Errno> {
        simple(Op::Interrupt, [thread.0.into(), kill.into()]).map(drop)
    }

    /// Changes read-only thread records: all of them, or none.
    pub fn update(updates: &[ThreadUpdate]) -> Result<(), Errno> {
        simple(Op::UpdateThreads, [updates.as_ptr() as u64, updates.len() as u64]).map(drop)
    }

    /// Makes the Budgets token hold record `index`, for every holder.
    pub fn extend_budgets(index: u32) -> Result<(), Errno> {
        simple(Op::ExtendBudgets, [index.into()]).map(drop)
    }
}

pub mod accounts {
    use tessera_abi::ThreadId;

    use super::{Errno, Op, simple};

    /// Makes the thread enter the shim before it next runs its application. It ends no wait.
    pub fn recall(thread: ThreadId) -> Result<(), Errno> {
        simple(Op::Recall, [thread.0.into()]).map(drop)
    }
}

pub mod console {
    use super::{Errno, Op, call, simple};

    /// Waits for input and returns how much there was. Input that nobody reads stays in the UART.
    pub fn read(into: &mut [u8]) -> Result<usize, Errno> {
        // SAFETY: the core writes only to `into`.
        unsafe { call(Op::ConsoleRead, [into.as_mut_ptr() as u64, into.len() as u64]) }
            .map(|reply| reply.value as usize)
    }

    /// Sends the bytes as they are.
    pub fn write(mut bytes: &[u8]) -> Result<(), Errno> {
        while !bytes.is_empty() {
            bytes = &bytes[simple(Op::ConsoleWrite, [bytes.as_ptr() as u64, bytes.len() as u64])?
                .value as usize..];
        }
        Ok(())
    }
}

pub mod power {
    use super::{Errno, Op, simple};

    /// Powers off or restarts the machine. It returns only if that is refused.
    pub fn off(restart: bool) -> Errno {
        simple(Op::PowerOff, [restart.into()]).err().unwrap_or(Errno::EIO)
    }
}

pub mod energy {
    use super::{Errno, Op, simple};

    /// Waits until a tick finds some core busy.
    pub fn await_work() -> Result<(), Errno> {
        simple(Op::AwaitWork, []).map(drop)
    }
}

pub mod counters {
    use tessera_abi::call::LockUse;

    use super::{Errno, Op, call, simple};

    /// Forgets all locks and starts counting, or stops. Returns how many uses have found no room.
    /// `EINVAL` in a kernel without the feature `lock-counters`.
    pub fn count_locks(on: bool) -> Result<u64, Errno> {
        simple(Op::CountLocks, [on.into()]).map(|reply| reply.value)
    }

    /// One of the locks that have been taken meanwhile.
    pub fn lock_use(nth: u64) -> Result<Option<LockUse>, Errno> {
        let mut found: LockUse = zerocopy::FromZeros::new_zeroed();
        // SAFETY: the core writes only to `found`.
        let reply = unsafe { call(Op::LockUse, [nth, &raw mut found as u64]) }?;
        Ok((reply.value != 0).then_some(found))
    }

    #[cfg(feature = "lock-counters")]
    pub(crate) fn note_lock(address: u64, site: &core::panic::Location) {
        let (file, line) = (site.file(), site.line().into());
        let _ = simple(Op::NoteLock, [address, file.as_ptr() as u64, file.len() as u64, line]);
    }
}

pub mod clock {
    use super::{Errno, Op, simple};

    /// Sets the wall clock, by what it would have shown at boot.
    pub fn set_epoch(nanos: u64) -> Result<(), Errno> {
        simple(Op::SetEpoch, [nanos]).map(drop)
    }
}
