//! Reaching into another process without stopping it: its memory, and what it shares with others.

use core::cmp::Ordering;

use linux_raw_sys::general::{CAP_SYS_NICE, MADV_COLD, MADV_PAGEOUT, MADV_WILLNEED, UIO_MAXIOV};
use tessera_core::app;
use tessera_interfaces::files::ContextId;
use tessera_interfaces::process_handles::{Handle, Subject};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Lease, LeaseMut, SpaceId};

use super::io::{Part, with_parts};
use super::pidfd::Pidfd;
use crate::descriptors::{Descriptors, Fd};
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{FILES, HANDLES, MEMORY, Result, registry};

/// The most that one call to mem moves.
const PIECE: usize = 256 << 10;

/// `KCMP_*`.
const FILE: u32 = 0;
const SPACE: u32 = 1;
const DESCRIPTORS: u32 = 2;
const CONTEXT: u32 = 3;
const HANDLERS: u32 = 4;
const LAST_KIND: u32 = 7;

pub fn subject(handle: Handle) -> Result<Subject> {
    let mut subject = Subject::default();
    HANDLES.inspect(handle, &mut subject).map(|()| subject)
}

/// Looks at a thread that the caller could trace, both before and after.
pub fn visit<R>(
    handle: Handle,
    body: impl FnOnce(&Descriptors, ContextId) -> Result<R>,
) -> Result<R> {
    let before = subject(handle)?;
    let found = registry::visit(before.thread, body)?;
    if subject(handle)? == before { found } else { Err(Errno::ESRCH) }
}

/// What a thread has of one kind, as a number that is the same only if that is shared.
fn identify(id: i32, kind: u32, fd: Fd) -> Result<u64> {
    let handle = HANDLES.open(id, true)?;
    let Subject { space, handlers, .. } = subject(handle)?;
    match kind {
        FILE => visit(handle, |table, _| table.with(fd, |found| found.file.id.0.into())),
        SPACE => Ok(space.0.into()),
        DESCRIPTORS => visit(handle, |table, _| Ok(core::ptr::from_ref(table).addr() as u64)),
        CONTEXT => FILES.context_family(visit(handle, |_, context| Ok(context))?).map(u64::from),
        HANDLERS => Ok(handlers),
        _ if kind <= LAST_KIND => Err(Errno::EOPNOTSUPP),
        _ => Err(Errno::EINVAL),
    }
}

pub fn kcmp(_: &mut Task, first: i32, second: i32, kind: u32, a: Fd, b: Fd) -> Result<u32> {
    Ok(match identify(first, kind, a)?.cmp(&identify(second, kind, b)?) {
        Ordering::Equal => 0,
        Ordering::Less => 1,
        Ordering::Greater => 2,
    })
}

/// Whether it moved all of `len`.
fn move_piece(space: SpaceId, writing: bool, here: u64, there: u64, len: usize) -> bool {
    match writing {
        true => MEMORY.write(space, there, Lease::application(here, len)).is_ok(),
        false => MEMORY.read(space, there, LeaseMut::application(here, len)) == Ok(len),
    }
}

/// Returns how much came before a bad page on either side.
fn move_range(space: SpaceId, writing: bool, here: u64, there: u64, len: usize) -> usize {
    if move_piece(space, writing, here, there, len) {
        return len;
    }
    let mut done = 0;
    while done < len {
        let (here, there) = (here + done as u64, there.wrapping_add(done as u64));
        let rest_of_page = |address: u64| PAGE_SIZE - address as usize % PAGE_SIZE;
        let step = rest_of_page(here).min(rest_of_page(there)).min(len - done);
        if !move_piece(space, writing, here, there, step) {
            break;
        }
        done += step;
    }
    done
}

/// `process_vm_readv`, or with `WRITING` `process_vm_writev`.
pub fn transfer<const WRITING: bool>(
    _: &mut Task,
    id: i32,
    local: UserPtr<Part>,
    local_count: usize,
    remote: UserPtr<Part>,
    remote_count: usize,
    flags: u32,
) -> Result<usize> {
    only(flags, 0)?;
    with_parts(local, local_count, |local, total| {
        if total == 0 {
            return Ok(0);
        }
        require(remote_count <= UIO_MAXIOV as usize)?;
        let remote = remote.read_vec(remote_count)?;
        require(remote.iter().all(|part| part.len <= isize::MAX as usize))?;
        let [mut local, mut remote] =
            [local, &remote].map(|parts| parts.iter().copied().filter(|part| part.len != 0));
        let (mut pair, mut done) = ([local.next(), remote.next()], 0);
        if pair[1].is_none() {
            return Ok(0);
        }
        let space = subject(HANDLES.open(id, true)?)?.space;
        while let [Some(here), Some(there)] = pair {
            let len = here.len.min(there.len).min(PIECE);
            let moved = move_range(space, WRITING, here.base, there.base, len);
            done += moved;
            if moved < len {
                return if done == 0 { Err(Errno::EFAULT) } else { Ok(done) };
            }
            let rest = |part: Part| {
                (part.len > len).then(|| Part { base: part.base + len as u64, len: part.len - len })
            };
            pair = [rest(here).or_else(|| local.next()), rest(there).or_else(|| remote.next())];
            app::preemption_point();
        }
        Ok(done)
    })
}

pub fn process_madvise(
    task: &mut Task,
    fd: Fd,
    ranges: UserPtr<Part>,
    count: usize,
    advice: u32,
    flags: u32,
) -> Result<usize> {
    only(flags, 0)?;
    with_parts(ranges, count, |ranges, total| {
        let handle = Pidfd::behind(&*task.descriptors.file(fd)?)?.handle();
        require(matches!(advice, MADV_COLD | MADV_PAGEOUT | MADV_WILLNEED))?;
        let refusal = |errno| if errno == Errno::EPERM { Errno::EACCES } else { errno };
        let space = subject(handle).map_err(refusal)?.space;
        if space != task.space.id && !task.is_capable(CAP_SYS_NICE) {
            return Err(Errno::EPERM);
        }
        let mut done = 0;
        for range in ranges.iter().filter(|range| range.len != 0) {
            if let Err(errno) = MEMORY.advise(space, range.base, range.len as u64, advice) {
                return if done == 0 { Err(errno) } else { Ok(done) };
            }
            done += range.len;
            app::preemption_point();
        }
        Ok(total)
    })
}
