//! Memory policies. There is one node, so every valid policy holds, and is only remembered.

use linux_raw_sys::general::CAP_SYS_NICE;
use linux_raw_sys::mempolicy::{
    MPOL_BIND, MPOL_DEFAULT, MPOL_F_ADDR, MPOL_F_MEMS_ALLOWED, MPOL_F_NODE, MPOL_F_NUMA_BALANCING,
    MPOL_F_RELATIVE_NODES, MPOL_F_STATIC_NODES, MPOL_INTERLEAVE, MPOL_LOCAL, MPOL_MAX,
    MPOL_MF_MOVE, MPOL_MF_MOVE_ALL, MPOL_MF_VALID, MPOL_MODE_FLAGS, MPOL_PREFERRED,
    MPOL_PREFERRED_MANY, MPOL_WEIGHTED_INTERLEAVE,
};
use tessera_core::app;
use tessera_interfaces::memory::Footprint;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, SpaceId};

use super::inspect::subject;
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{HANDLES, MEMORY, PROCESSES, Result};

const WORD_BITS: u64 = u64::BITS as u64;
/// A mask may name nodes below this, though they do not exist.
const MAX_NODES: u64 = 64;
const MAX_MASK_BITS: u64 = PAGE_SIZE as u64 * 8;
const NUMBERING: u32 = MPOL_F_STATIC_NODES | MPOL_F_RELATIVE_NODES;

fn is_one_of<const N: usize>(policy: u32, modes: [u32; N]) -> bool {
    modes.contains(&(policy & !MPOL_MODE_FLAGS))
}

fn has_nodes(policy: u32) -> bool {
    !is_one_of(policy, [MPOL_DEFAULT as u32, MPOL_LOCAL as u32])
}

/// Linux reads one bit less than it is told to.
fn read_mask(mask: UserPtr<u64>, bits: u64) -> Result<u64> {
    let bits = if mask.is_null() { 0 } else { bits.wrapping_sub(1) };
    require(bits <= MAX_MASK_BITS)?;
    let mut nodes = 0;
    for first in (0..bits.div_ceil(WORD_BITS)).rev().map(|word| word * WORD_BITS) {
        let unused = u64::MAX.unbounded_shl((bits - first) as u32);
        nodes = mask.at((first / WORD_BITS) as usize).read()? & !unused;
        require(nodes == 0 || first < MAX_NODES)?;
    }
    Ok(nodes)
}

fn read_policy(policy: u32, mask: UserPtr<u64>, bits: u64) -> Result<u32> {
    let (mode, flags) = (policy & !MPOL_MODE_FLAGS, policy & MPOL_MODE_FLAGS);
    let balances = is_one_of(policy, [MPOL_BIND as u32, MPOL_PREFERRED_MANY as u32]);
    require(mode < MPOL_MAX as u32 && flags & NUMBERING != NUMBERING)?;
    require(balances || flags & MPOL_F_NUMA_BALANCING == 0)?;
    match read_mask(mask, bits)? {
        0 if mode == MPOL_DEFAULT as u32 => Ok(mode),
        0 if policy == MPOL_PREFERRED as u32 || policy == MPOL_LOCAL as u32 => {
            Ok(MPOL_LOCAL as u32)
        }
        // Relative numbers wrap round.
        nodes @ 1..
            if has_nodes(policy) && (nodes & 1 != 0 || flags & MPOL_F_RELATIVE_NODES != 0) =>
        {
            Ok(policy)
        }
        _ => Err(Errno::EINVAL),
    }
}

fn check_move(task: &Task, flags: u32, known: u32) -> Result<()> {
    only(flags, known)?;
    let allowed = flags & MPOL_MF_MOVE_ALL == 0 || task.is_capable(CAP_SYS_NICE);
    if allowed { Ok(()) } else { Err(Errno::EPERM) }
}

/// That of a thread that the caller could trace, or with 0 its own.
fn space_of(task: &Task, id: i32) -> Result<SpaceId> {
    if id == 0 { Ok(task.space.id) } else { Ok(subject(HANDLES.open(id, true)?)?.space) }
}

pub fn set_mempolicy(_: &mut Task, policy: u32, mask: UserPtr<u64>, bits: u64) -> Result<()> {
    PROCESSES.memory_policy(true, read_policy(policy, mask, bits)?).map(drop)
}

pub fn mbind(
    task: &mut Task,
    address: u64,
    len: u64,
    policy: u32,
    mask: UserPtr<u64>,
    bits: u64,
    flags: u32,
) -> Result<()> {
    let policy = read_policy(policy, mask, bits)?;
    check_move(task, flags, MPOL_MF_VALID)?;
    MEMORY.bind(task.space.id, address, len, policy)
}

pub fn get_mempolicy(
    task: &mut Task,
    into: UserPtr<u32>,
    mask: UserPtr<u64>,
    bits: u64,
    address: u64,
    flags: u32,
) -> Result<()> {
    const NODE_OF_PAGE: u32 = MPOL_F_ADDR | MPOL_F_NODE;
    require(mask.is_null() || bits != 0)?;
    let policy = match flags {
        MPOL_F_MEMS_ALLOWED => MPOL_DEFAULT as u32,
        MPOL_F_ADDR | NODE_OF_PAGE => MEMORY.policy(task.space.id, address)?,
        0 | MPOL_F_NODE if address == 0 => PROCESSES.memory_policy(false, 0)?,
        _ => return Err(Errno::EINVAL),
    };
    match flags {
        NODE_OF_PAGE => _ = UserPtr::<u8>::new(address).read()?,
        MPOL_F_NODE => {
            require(is_one_of(policy, [MPOL_INTERLEAVE as u32, MPOL_WEIGHTED_INTERLEAVE as u32]))?;
        }
        _ => {}
    }
    into.write_optional(&if flags & MPOL_F_NODE == 0 { policy } else { 0 })?;
    if mask.is_null() {
        return Ok(());
    }
    require(bits - 1 <= MAX_MASK_BITS)?;
    let nodes = u64::from(flags == MPOL_F_MEMS_ALLOWED || has_nodes(policy));
    (0..(bits - 1).div_ceil(WORD_BITS) as usize)
        .try_for_each(|word| mask.at(word).write(&if word == 0 { nodes } else { 0 }))
}

/// Every page is on the one node already, so none is left unmoved.
pub fn migrate_pages(
    task: &mut Task,
    id: i32,
    bits: u64,
    from: UserPtr<u64>,
    to: UserPtr<u64>,
) -> Result<()> {
    read_mask(from, bits)?;
    let nodes = read_mask(to, bits)?;
    space_of(task, id)?;
    if nodes > 1 && !task.is_capable(CAP_SYS_NICE) {
        return Err(Errno::EPERM);
    }
    require(nodes & 1 != 0)
}

pub fn move_pages(
    task: &mut Task,
    id: i32,
    count: usize,
    pages: UserPtr<u64>,
    nodes: UserPtr<u32>,
    into: UserPtr<i32>,
    flags: u32,
) -> Result<()> {
    check_move(task, flags, MPOL_MF_MOVE | MPOL_MF_MOVE_ALL)?;
    let space = space_of(task, id)?;
    for index in 0..count {
        let page = pages.at(index).read()? & !(PAGE_SIZE as u64 - 1);
        if !nodes.is_null() && nodes.at(index).read()? != 0 {
            return Err(Errno::ENODEV);
        }
        let mut found = Footprint::default();
        let node = (MEMORY.policy(space, page))
            .and_then(|_| MEMORY.footprint(space, page, page + PAGE_SIZE as u64, &mut found))
            .and(if found.resident == 0 { Err(Errno::ENOENT) } else { Ok(0) });
        into.at(index).write(&node.unwrap_or_else(|errno| -i32::from(errno.0)))?;
        app::preemption_point();
    }
    Ok(())
}
