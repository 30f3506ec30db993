//! Moving bytes between domains, applications and frames, with every range checked.

use core::mem::MaybeUninit;
use core::ptr;

use tessera_abi::layout::{PAGE_SIZE, USER_END};
use tessera_abi::lease::{COPY_NO_FAULTS, COPY_PROBE, Descriptor, Origin};
use tessera_abi::{Access, Error, Frame};
use tessera_guards::Guard;
use tessera_hal::paging::PageTable;
use tessera_hal::physical::Mapped;
use tessera_hal::{self as hal, CopyFault};
use zerocopy::{FromBytes, IntoBytes};

use crate::domain::{Class, Domain};
use crate::frames::Pinned;
use crate::rpc::{self, Invocation};
use crate::thread::current;
use crate::{Result, fault, sched};

const PAGE: u64 = PAGE_SIZE as u64;
/// The most that is copied between two chances to be preempted.
const BURST: u64 = 32 << 10;

/// How the core gets at one side of a copy.
#[derive(Clone, Copy)]
enum Path {
    /// A domain's memory, at its own address.
    Direct,
    /// The application's, at its own address.
    Application,
    /// The application's, through its page table, because another user half is loaded.
    ApplicationFrames,
    /// Likewise an IC2 domain's.
    DomainFrames(&'static Domain),
    /// Physical addresses, on this domain's authority.
    Frames(&'static Domain),
    /// Pages that are numbered by a list of frames in this domain's area.
    FrameList(&'static Domain),
}

#[derive(Clone, Copy)]
struct Side {
    path: Path,
    address: u64,
}

/// Follows a lease that `running` presents back to the memory that it names.
#[inline(always)]
fn resolve(
    running: &'static Domain,
    mut serving: Option<&Invocation>,
    lease: Descriptor,
) -> Result<Side> {
    let (mut owner, mut origin, mut address, len) =
        (running, lease.origin(), lease.start, lease.size());
    while let Origin::Received(index) = origin {
        let invocation = serving
            .filter(|it| Guard::LeaseCount.allows(index < it.call.message.header.leases()))
            .ok_or(Error::Denied)?;
        let words = &invocation.call.message.words;
        let lent = Descriptor { start: words[2 * index], meta: words[2 * index + 1] };
        if !Guard::LeaseDirection.allows(lent.writable() == lease.writable())
            || !Guard::LeaseBounds.allows(address <= lent.size() && len <= lent.size() - address)
        {
            return Err(Error::Denied);
        }
        address = lent.start.checked_add(address).ok_or(Error::BadAddress)?;
        (owner, origin, serving) = (invocation.caller, lent.origin(), invocation.outer);
    }
    let path = match origin {
        Origin::Own if !owner.contains(address, len) => return Err(Error::BadAddress),
        Origin::Own if matches!(owner.class, Class::Ic2) && !ptr::eq(owner, running) => {
            Path::DomainFrames(owner)
        }
        Origin::Own => Path::Direct,
        Origin::Application
            if !Guard::LeaseOrigin.allows(owner.is_core()) || !is_user(address, len) =>
        {
            return Err(Error::BadAddress);
        }
        Origin::Application if running.sees_application() => Path::Application,
        Origin::Application => Path::ApplicationFrames,
        // Frame numbers have 32 bits.
        _ if address >> 44 != 0 => return Err(Error::BadAddress),
        Origin::FrameList => Path::FrameList(owner),
        _ => Path::Frames(owner),
    };
    Ok(Side { path, address })
}

#[inline(always)]
pub fn is_user(address: u64, len: u64) -> bool {
    Guard::UserRange.allows(address <= USER_END && len <= USER_END - address)
}

/// A stretch of one side that the core can reach for as long as this lives.
struct Reached {
    address: u64,
    len: u64,
    _frame: Option<(Mapped, Option<Pinned>)>,
}

impl Side {
    #[inline(always)]
    fn is_direct(self) -> bool {
        matches!(self.path, Path::Direct | Path::Application)
    }

    #[inline(always)]
    fn is_application(self) -> bool {
        matches!(self.path, Path::Application | Path::ApplicationFrames)
    }

    #[inline(always)]
    fn reach(self, offset: u64, access: Access, table: Option<&mut PageTable>) -> Option<Reached> {
        let address = self.address + offset;
        let (within, len) = (address % PAGE, PAGE - address % PAGE);
        let look_up = |table: &mut PageTable| {
            Some(table.get(address))
                .filter(|pte| pte.access().contains(access))
                .map(hal::Pte::frame)
        };
        let (frame, pin) = match self.path {
            Path::Direct | Path::Application => {
                return Some(Reached { address, len: BURST, _frame: None });
            }
            // A domain's data is freed only when no thread is in it, and this one has come through it.
            Path::DomainFrames(domain) => {
                return Some(Reached {
                    address: domain.locate(address, access)?,
                    len,
                    _frame: None,
                });
            }
            Path::ApplicationFrames => (look_up(table?)?, None),
            Path::Frames(domain) => (
                Frame::containing(address),
                Some(Pinned::for_copy(Frame::containing(address), domain, access)?),
            ),
            Path::FrameList(domain) => {
                let frame = listed_frame(domain, address / PAGE)?;
                (frame, Some(Pinned::for_copy(frame, domain, access)?))
            }
        };
        let mapped = Mapped::new(frame, access == Access::WRITE);
        Some(Reached { address: mapped.address() + within, len, _frame: Some((mapped, pin)) })
    }
}

/// The `index`th frame number in a domain's area.
fn listed_frame(domain: &Domain, index: u64) -> Option<Frame> {
    let (mut frame, size) = (Frame::NONE, size_of::<Frame>());
    let mut address = domain.base.wrapping_add(index * size as u64);
    if domain.is_core() || !domain.contains(address, size as u64) {
        return None;
    }
    if matches!(domain.class, Class::Ic2) {
        address = domain.locate(address, Access::READ)?;
    }
    // SAFETY: it is the domain's memory, and any bytes are a frame's number.
    unsafe { hal::copy_checked(&raw mut frame as u64, address, size) }.ok().map(|()| frame)
}

/// Copies one stretch. It returns how much, and with that what was missing, if anything was.
#[inline(always)]
fn copy_stretch(to: Side, from: Side, offset: u64, most: u64) -> (u64, Option<Access>) {
    // The lock keeps the application's frame from being unmapped and reused during the copy.
    let walks =
        matches!(to.path, Path::ApplicationFrames) || matches!(from.path, Path::ApplicationFrames);
    let mut space = if walks { current().space().map(|space| space.lock()) } else { None };
    let Some(source) =
        from.reach(offset, Access::READ, space.as_mut().map(|space| &mut space.table))
    else {
        return (0, Some(Access::READ));
    };
    let Some(target) =
        to.reach(offset, Access::WRITE, space.as_mut().map(|space| &mut space.table))
    else {
        return (0, Some(Access::WRITE));
    };
    let len = most.min(source.len).min(target.len);
    // SAFETY: `resolve` and `reach` allow only the lender's own memory, or the application's.
    match unsafe { hal::copy_checked(target.address, source.address, len as usize) } {
        Ok(()) => (len, None),
        Err(CopyFault { copied, address }) => (
            copied as u64,
            Some(if address == source.address + copied as u64 {
                Access::READ
            } else {
                Access::WRITE
            }),
        ),
    }
}

#[inline(never)]
fn copy_all(to: Side, from: Side, len: u64, take_faults: bool, stack: u64) -> u64 {
    let mut done = 0;
    while done < len {
        let (copied, missing) = copy_stretch(to, from, done, len - done);
        done += copied;
        if let Some(access) = missing {
            let side = if access == Access::WRITE { to } else { from };
            if !take_faults
                || !side.is_application()
                || fault::resolve(side.address + done, access, stack).is_err()
            {
                break;
            }
        }
        if done % BURST < copied || missing.is_some() {
            sched::preemption_point();
        }
    }
    done
}

#[inline(always)]
fn transfer(to: Side, from: Side, len: u64, take_faults: bool, stack: u64) -> u64 {
    if to.is_direct() && from.is_direct() && len <= BURST {
        // SAFETY: both ranges have been checked, and the target is its lender's own or the application's.
        if unsafe { hal::copy_checked(to.address, from.address, len as usize) }.is_ok() {
            return len;
        }
    }
    copy_all(to, from, len, take_faults, stack)
}

/// [`Op::Copy`](tessera_abi::call::Op::Copy). `stack` is the calling domain's stack pointer.
#[inline]
pub fn between_leases(
    running: &'static Domain,
    to: Descriptor,
    from: Descriptor,
    mode: u64,
    stack: u64,
) -> Result<u64> {
    rpc::with_invocation(|serving| {
        let target = resolve(running, serving, to)?;
        if mode == COPY_PROBE {
            return Ok(probe(
                target,
                if to.writable() { Access::WRITE } else { Access::READ },
                stack,
            )
            .into());
        }
        if !to.writable() || from.writable() {
            return Err(Error::Denied);
        }
        Ok(transfer(
            target,
            resolve(running, serving, from)?,
            to.size().min(from.size()),
            mode != COPY_NO_FAULTS,
            stack,
        ))
    })
}

/// Only an application's page can be missing now and present later.
#[cold]
fn probe(side: Side, access: Access, stack: u64) -> bool {
    side.is_application() && fault::resolve(side.address, access, stack).is_ok()
}

/// IC0 copies to or from its thread's application, as far as it can.
#[inline(always)]
fn with_application(application: u64, buffer: u64, len: usize, access: Access) -> usize {
    let end = if Guard::UserRange.is_on() { USER_END } else { u64::MAX };
    let len = (len as u64).min(end.saturating_sub(application));
    let (application, buffer) = (
        Side { path: Path::Application, address: application },
        Side { path: Path::Direct, address: buffer },
    );
    let (to, from) =
        if access == Access::WRITE { (application, buffer) } else { (buffer, application) };
    transfer(to, from, len, true, 0) as usize
}

/// Copies from the calling thread's application, and returns how much came before a bad page.
#[inline]
pub fn read(address: u64, into: &mut [u8]) -> usize {
    with_application(address, into.as_mut_ptr() as u64, into.len(), Access::READ)
}

/// Copies to the calling thread's application, and returns how much came before a bad page.
#[inline]
pub fn write(address: u64, from: &[u8]) -> usize {
    with_application(address, from.as_ptr() as u64, from.len(), Access::WRITE)
}

/// Reads a string without its NUL. It fails with `BadAddress`, or with `Invalid` if that does not fit.
pub fn read_string(address: u64, into: &mut [MaybeUninit<u8>]) -> Result<&[u8]> {
    /// Most strings are short, and reading past one's end must not touch another page.
    const STEP: u64 = 64;
    let (start, mut len) = (into.as_mut_ptr().cast::<u8>(), 0);
    while len < into.len() {
        let at = address.saturating_add(len as u64);
        let step = (STEP.min(PAGE - at % PAGE) as usize).min(into.len() - len);
        if with_application(at, start as u64 + len as u64, step, Access::READ) != step {
            return Err(Error::BadAddress);
        }
        // SAFETY: this much of `into` has been written.
        let read = unsafe { core::slice::from_raw_parts(start, len + step) };
        if let Some(end) = read[len..].iter().position(|&byte| byte == 0) {
            return Ok(&read[..len + end]);
        }
        len += step;
    }
    Err(Error::Invalid)
}

/// Atomically replaces `expected` at an application's aligned address. Returns what was there.
pub fn compare_exchange(address: u64, expected: u32, new: u32) -> Result<u32> {
    with_word(address, Access::WRITE, || exchange_if_present(address, expected, new))
}

/// The same, but it takes no fault.
pub fn exchange_if_present(address: u64, expected: u32, new: u32) -> Result<u32> {
    if !is_user(address, 4) || !address.is_multiple_of(4) {
        return Err(Error::BadAddress);
    }
    // SAFETY: it is the application's memory.
    unsafe { hal::compare_exchange_checked(address, expected, new) }.ok_or(Error::BadAddress)
}

/// Runs `attempt` on an application's word, faulting its page in for as long as that says `BadAddress`.
#[inline]
pub fn with_word<T>(address: u64, access: Access, attempt: impl Fn() -> Result<T>) -> Result<T> {
    if !is_user(address, 4) || !address.is_multiple_of(4) {
        return Err(Error::BadAddress);
    }
    loop {
        match attempt() {
            Err(Error::BadAddress) => {
                fault::resolve(address, access, 0).map_err(|_| Error::BadAddress)?
            }
            outcome => return outcome,
        }
        sched::preemption_point();
    }
}

/// Reads the `count` values that the running domain passes to a native call.
#[inline]
pub fn from_domain<'a, T: FromBytes>(
    domain: &Domain,
    address: u64,
    count: u64,
    room: &'a mut [MaybeUninit<T>],
) -> Result<&'a [T]> {
    let room = room.get_mut(..count as usize).ok_or(Error::Invalid)?;
    let len = size_of_val(room);
    // SAFETY: `room` is borrowed for this. Once it is full, any bytes are valid values.
    unsafe {
        if !domain.contains(address, len as u64)
            || hal::copy_checked(room.as_mut_ptr() as u64, address, len).is_err()
        {
            return Err(Error::BadAddress);
        }
        Ok(core::slice::from_raw_parts(room.as_ptr().cast(), room.len()))
    }
}

/// Writes a native call's results to the running domain.
#[inline]
pub fn to_domain<T: IntoBytes + zerocopy::Immutable>(
    domain: &Domain,
    address: u64,
    values: &[T],
) -> Result<()> {
    let bytes = values.as_bytes();
    // SAFETY: the target is the domain's own memory.
    let copied = domain.contains(address, bytes.len() as u64)
        && unsafe { hal::copy_checked(address, bytes.as_ptr() as u64, bytes.len()) }.is_ok();
    if copied { Ok(()) } else { Err(Error::BadAddress) }
}
