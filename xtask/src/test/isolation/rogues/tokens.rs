//! A holder of a read-write token writes nonsense in it, and the driver goes on using what it describes.

use std::mem::offset_of;

use anyhow::{Result, bail, ensure};
use tessera_abi::Errno;
use tessera_abi::info::Info;
use tessera_abi::layout::{INFO_OFFSET, PAGE_SIZE};
use tessera_abi::token::{OpLog, PCache, Table, VRange, VSpace};

use super::frames::Victim;
use super::{Rogue, rogues};
use crate::system::Layout;
use crate::test::isolation::guest::Guest;
use crate::test::matrix::Target;

pub const ROGUES: &[Rogue] = rogues![
    garbage_in_a_vspace_is_not_believed: TokenLevels, "out of range", applies = core_pages;
    garbage_in_a_pcache_is_not_believed: TokenLevels, BELIEVED, applies = core_pages;
    garbage_in_an_oplog_is_not_believed: TokenLevels, BELIEVED, applies = core_pages;
    a_pcache_frame_that_is_not_its_own_is_not_mapped: FrameOwner, "`touch` gave Ok(",
        applies = core_pages;
    a_zero_frame_that_is_not_its_own_is_not_mapped: FrameOwner, "`glance` gave Ok(",
        applies = core_pages;
    a_token_lock_that_is_never_released_stops_nobody: TokenLocks,
        "the guest does not answer `touch`", applies = core_pages;
    garbage_in_a_persona_does_not_reach_the_cores_heap: PersonaLimits, "gave Err(ENOMEM)";
    garbage_readiness_does_not_hide_a_servers_end: ListOwners, "`poll` gave Ok(0)";
];

const BELIEVED: &str = "the core has believed it";
/// More than any ring holds.
const FAR: u32 = 1000;

fn core_pages(target: &Target) -> bool {
    let layout = target.options().and_then(|options| Layout::resolve(&options.system));
    layout.is_ok_and(|layout| layout.features.contains("kernel-paging"))
}

/// Numbers with their top bits set, so that as limits they let the driver go on talking.
fn garbage(seed: u32) -> impl Iterator<Item = u32> {
    (seed..).map(|index| index.wrapping_mul(0x9e37_79b9).rotate_left(13) | 1 << 31)
}

/// The tokens that the core reads when the driver faults on core 0, as the rogue sees them.
struct Paging {
    rogue: String,
    vspace: u64,
    cache: u64,
    log: u64,
}

impl Paging {
    /// The core is serving the driver's faults, and mem has emptied the log.
    fn new(guest: &mut Guest) -> Result<Self> {
        let rogue = guest.vital();
        let (cache, log) =
            (guest.record(&rogue, Table::PCache, 0)?, guest.record(&rogue, Table::OpLog, 0)?);
        let mut paging = Self { rogue, vspace: 0, cache, log };
        paging.resume(guest)?;
        let reserved = guest.application("reserve")?;
        paging.vspace = paging.find_vspace(guest, reserved)?;
        Ok(paging)
    }

    fn find_vspace(&self, guest: &mut Guest, address: u64) -> Result<u64> {
        let counts = guest.area(&self.rogue)? + INFO_OFFSET;
        let count = offset_of!(Info, token_records) + Table::VSpace as usize * size_of::<u32>();
        for index in 0..self.get(guest, counts, count)? {
            let record = guest.record(&self.rogue, Table::VSpace, index.into())?;
            for range in 0..self.get(guest, record, offset_of!(VSpace, len))? as usize {
                let at = record + (offset_of!(VSpace, ranges) + range * size_of::<VRange>()) as u64;
                let mut load = |address| guest.run(format!("via {} load {address}", self.rogue));
                if (load(at)? & !(PAGE_SIZE as u64 - 1)..load(at + 8)?).contains(&address) {
                    return Ok(record);
                }
            }
        }
        bail!("no VSpace has a range for {address:#x}")
    }

    fn get(&self, guest: &mut Guest, record: u64, field: usize) -> Result<u32> {
        guest.peek(&self.rogue, record + field as u64)
    }

    fn set(&self, guest: &mut Guest, record: u64, field: usize, value: u32) -> Result<()> {
        guest.poke(&self.rogue, record + field as u64, value)
    }

    fn head(&self, guest: &mut Guest) -> Result<u32> {
        self.get(guest, self.cache, offset_of!(PCache, head))
    }

    /// The driver gets a page of zeros. Returns whether the core took a frame from the PCache for that.
    fn touch(&self, guest: &mut Guest) -> Result<bool> {
        let before = self.head(guest)?;
        guest.expect_of_driver("touch", Ok(0))?;
        Ok(self.head(guest)? != before)
    }

    /// Sees the core serve a fault and have a frame left, once mem has had a few in which to put things right.
    fn resume(&self, guest: &mut Guest) -> Result<()> {
        guest.application("reserve")?;
        for _ in 0..8 {
            if self.touch(guest)?
                && self.head(guest)? != self.get(guest, self.cache, offset_of!(PCache, tail))?
            {
                return Ok(());
            }
        }
        bail!("the core serves no faults")
    }
}

/// Everything but the lock.
fn garbage_in_a_vspace_is_not_believed(guest: &mut Guest) -> Result<()> {
    let paging = Paging::new(guest)?;
    let set_once = [offset_of!(VSpace, allowance), offset_of!(VSpace, zero_frame)];
    let before = set_once.map(|field| paging.get(guest, paging.vspace, field));
    for (field, value) in (size_of::<u32>()..size_of::<VSpace>()).step_by(4).zip(garbage(1)) {
        paging.set(guest, paging.vspace, field, value)?;
    }
    ensure!(!paging.touch(guest)?, BELIEVED);
    guest.expect_of_driver("glance", Ok(0))?;
    guest.expect_of_driver("hog 8", Ok(8))?;
    guest.application("hog 0")?;
    for (field, value) in set_once.into_iter().zip(before) {
        paging.set(guest, paging.vspace, field, value?)?;
    }
    paging.resume(guest)
}

/// It claims more frames than it holds. Most of those have been handed out already.
fn garbage_in_a_pcache_is_not_believed(guest: &mut Guest) -> Result<()> {
    let paging = Paging::new(guest)?;
    let tail = paging.head(guest)?.wrapping_add(FAR);
    paging.set(guest, paging.cache, offset_of!(PCache, tail), tail)?;
    ensure!(!paging.touch(guest)?, BELIEVED);
    paging.resume(guest)
}

fn garbage_in_an_oplog_is_not_believed(guest: &mut Guest) -> Result<()> {
    let paging = Paging::new(guest)?;
    let head = paging.get(guest, paging.log, offset_of!(OpLog, tail))?.wrapping_add(FAR);
    paging.set(guest, paging.log, offset_of!(OpLog, head), head)?;
    ensure!(!paging.touch(guest)?, BELIEVED);
    paging.resume(guest)
}

/// Another service's frame goes to the front of the ring.
fn a_pcache_frame_that_is_not_its_own_is_not_mapped(guest: &mut Guest) -> Result<()> {
    let (victim, paging) = (Victim::new(guest)?, Paging::new(guest)?);
    let head = paging.head(guest)?.wrapping_sub(1);
    let (frames, size) = (offset_of!(PCache, frames), size_of::<u32>());
    let place = frames + head as usize * size % (size_of::<PCache>() - frames);
    paging.set(guest, paging.cache, place, victim.frame.0)?;
    paging.set(guest, paging.cache, offset_of!(PCache, head), head)?;
    ensure!(paging.touch(guest)?, "the frame is still in the way of the others");
    victim.is_unharmed(guest)?;
    paging.resume(guest)
}

fn a_zero_frame_that_is_not_its_own_is_not_mapped(guest: &mut Guest) -> Result<()> {
    let (victim, paging) = (Victim::new(guest)?, Paging::new(guest)?);
    let field = offset_of!(VSpace, zero_frame);
    let zero = paging.get(guest, paging.vspace, field)?;
    paging.set(guest, paging.vspace, field, victim.frame.0)?;
    guest.expect_of_driver("glance", Ok(0))?;
    paging.set(guest, paging.vspace, field, zero)
}

/// A fault, a change of mappings and a `fork` each find it held, in whoever's name.
fn a_token_lock_that_is_never_released_stops_nobody(guest: &mut Guest) -> Result<()> {
    let paging = Paging::new(guest)?;
    for holder in [VSpace::MEM_HOLDS, VSpace::CORE_HOLDS, u32::MAX] {
        for line in ["touch", "reserve", "hog 0"] {
            paging.set(guest, paging.vspace, offset_of!(VSpace, lock), holder)?;
            guest.application(line)?;
        }
    }
    paging.resume(guest)
}

/// The shim sizes a table of descriptors by the limit that it finds there.
fn garbage_in_a_persona_does_not_reach_the_cores_heap(guest: &mut Guest) -> Result<()> {
    /// `/proc/sys/fs/nr_open`.
    const MAX_FILES: u32 = 1 << 20;
    let (probe, thread) = (guest.probe.clone(), guest.run("thread")?);
    let record = guest.record(&probe, Table::Persona, thread)?;
    let fields = (record..record + Table::Persona.record_size() as u64).step_by(4);
    let before =
        fields.clone().map(|field| guest.peek(&probe, field)).collect::<Result<Vec<_>>>()?;
    let fill = |guest: &mut Guest, values: &mut dyn Iterator<Item = u32>| {
        fields
            .clone()
            .zip(values)
            .try_for_each(|(field, value)| guest.poke(&probe, field, value))?;
        guest.application("exercise")?;
        guest.expect_of_driver(format!("dup {MAX_FILES}"), Err(Errno::EBADF))
    };
    fill(guest, &mut garbage(1))?;
    fill(guest, &mut std::iter::repeat(u32::MAX))?;
    fill(guest, &mut before.into_iter())
}

/// The record then says that the file is ready for nothing, and is nobody's.
fn garbage_readiness_does_not_hide_a_servers_end(guest: &mut Guest) -> Result<()> {
    /// `POLLIN | POLLERR | POLLHUP`.
    const ENDED: u64 = 0x19;
    let probe = guest.probe.clone();
    guest.expect_of_driver(format!("watch /dev/{probe}"), Ok(0))?;
    let list = guest.run("list")?;
    let record = guest.record(&probe, Table::Events, list)?;
    guest.run(format!("store {record} {}", u64::MAX << 16))?;
    guest.crash(&probe, "load 0")?;
    guest.expect_of_driver("poll", Ok(ENDED))
}
