//! Calls on the address space. mem makes Linux's checks; these only decode.

use linux_raw_sys::general::{
    CAP_IPC_LOCK, MAP_ANONYMOUS, MAP_LOCKED, MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT,
    PROT_GROWSDOWN, PROT_SEM,
};
use tessera_core::app;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::Locking;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Access, Errno};

use crate::descriptors::Fd;
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{MEMORY, Result};

pub fn mmap(
    task: &mut Task,
    address: u64,
    len: u64,
    protection: u32,
    flags: u32,
    fd: Fd,
    offset: u64,
) -> Result<u64> {
    require(offset.is_multiple_of(PAGE_SIZE as u64))?;
    let held = (flags & MAP_ANONYMOUS == 0).then(|| task.descriptors.file(fd)).transpose()?;
    let file = held.as_ref().map_or(FileId::NONE, |file| file.id);
    let access = Access::from_bits_truncate(protection);
    if flags & MAP_LOCKED != 0 {
        // Locking nothing checks that the caller may lock at all, and tells mem of its privilege.
        mlock(task, 0, 0)
            .map_err(|errno| if errno == Errno::ENOMEM { Errno::EAGAIN } else { errno })?;
    }
    MEMORY.map(task.space.id, address, len, access, flags, file, offset)
}

pub fn munmap(task: &mut Task, address: u64, len: u64) -> Result<()> {
    MEMORY.unmap(task.space.id, address, len)
}

pub fn mprotect(task: &mut Task, address: u64, len: u64, protection: u32) -> Result<()> {
    let access =
        Access::from_bits(protection & !(PROT_SEM | PROT_GROWSDOWN)).ok_or(Errno::EINVAL)?;
    if protection & PROT_GROWSDOWN != 0 {
        return MEMORY.protect_stack(task.space.id, address, len, access);
    }
    MEMORY.protect(task.space.id, address, len, access)
}

pub fn mremap(
    task: &mut Task,
    address: u64,
    len: u64,
    new_len: u64,
    flags: u32,
    new_address: u64,
) -> Result<u64> {
    MEMORY.remap(task.space.id, address, len, new_len, flags, new_address)
}

pub fn madvise(task: &mut Task, address: u64, len: u64, advice: u32) -> Result<()> {
    MEMORY.advise(task.space.id, address, len, advice)
}

pub fn msync(task: &mut Task, address: u64, len: u64, flags: u32) -> Result<()> {
    MEMORY.sync(task.space.id, address, len, flags)
}

pub fn brk(task: &mut Task, address: u64) -> Result<u64> {
    MEMORY.brk(task.space.id, address)
}

pub fn mlock(task: &mut Task, address: u64, len: u64) -> Result<()> {
    mlock2(task, address, len, 0)
}

pub fn mlock2(task: &mut Task, address: u64, len: u64, flags: u32) -> Result<()> {
    only(flags, MLOCK_ONFAULT)?;
    let how = if flags == 0 { Locking::Filled } else { Locking::OnFault };
    MEMORY.lock(task.space.id, address, len, how, task.is_capable(CAP_IPC_LOCK))
}

pub fn munlock(task: &mut Task, address: u64, len: u64) -> Result<()> {
    MEMORY.lock(task.space.id, address, len, Locking::Unlocked, false)
}

pub fn mlockall(task: &mut Task, flags: u32) -> Result<()> {
    only(flags, MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)?;
    require(flags & !MCL_ONFAULT != 0)?;
    MEMORY.lock_all(task.space.id, flags, task.is_capable(CAP_IPC_LOCK))
}

pub fn munlockall(task: &mut Task) -> Result<()> {
    MEMORY.lock_all(task.space.id, 0, false)
}

pub fn mincore(task: &mut Task, address: u64, len: usize, into: UserPtr<u8>) -> Result<()> {
    require(address.is_multiple_of(PAGE_SIZE as u64))?;
    UserPtr::<u8>::new(address).checked_len(len).map_err(|_| Errno::ENOMEM)?;
    let (pages, mut flags) = (len.div_ceil(PAGE_SIZE), [0; 512]);
    into.checked_len(pages)?;
    for done in (0..pages).step_by(flags.len()) {
        let wanted = flags.len().min(pages - done);
        let start = address + (done * PAGE_SIZE) as u64;
        let found = MEMORY.residency(task.space.id, start, &mut flags[..wanted])?;
        into.at(done).write_slice(&flags[..found.min(wanted)])?;
        if found < wanted {
            return Err(Errno::ENOMEM);
        }
        app::preemption_point();
    }
    Ok(())
}

pub fn mseal(task: &mut Task, address: u64, len: u64, flags: u64) -> Result<()> {
    require(flags == 0)?;
    MEMORY.seal(task.space.id, address, len)
}

pub fn remap_file_pages(
    task: &mut Task,
    address: u64,
    len: u64,
    protection: u64,
    page: u64,
    flags: u32,
) -> Result<()> {
    require(protection == 0)?;
    MEMORY.remap_pages(task.space.id, address, len, page, flags)
}
