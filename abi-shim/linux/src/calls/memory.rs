//! Calls on the address space. mem makes Linux's checks; these only decode.

use linux_raw_sys::general::{MAP_ANONYMOUS, PROT_SEM};
use tessera_interfaces::files::FileId;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Access, Errno};

use crate::descriptors::Fd;
use crate::task::Task;
use crate::user::require;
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
    MEMORY.map(task.space.id, address, len, access, flags, file, offset)
}

pub fn munmap(task: &mut Task, address: u64, len: u64) -> Result<()> {
    MEMORY.unmap(task.space.id, address, len)
}

pub fn mprotect(task: &mut Task, address: u64, len: u64, protection: u32) -> Result<()> {
    let access = Access::from_bits(protection & !PROT_SEM).ok_or(Errno::EINVAL)?;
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
