//! A holder of the memory grant, such as mem, calls the core about frames and spaces that are not its own.

use anyhow::Result;
use tessera_abi::call::Op;
use tessera_abi::layout::{PAGE_SIZE, USER_END, slot_base};
use tessera_abi::{Access, Errno, Frame};

use super::{OBEYED, Rogue, rogues};
use crate::test::isolation::guest::Guest;
use crate::test::isolation::memory::SECRET;

pub const ROGUES: &[Rogue] = rogues![
    a_frame_that_is_not_its_own_is_not_mapped: FrameOwner, OBEYED;
    a_frame_that_is_not_its_own_is_not_zeroed: FrameOwner, OBEYED;
    nothing_is_mapped_outside_the_user_half: UserRange, OBEYED;
    a_chunk_that_is_mapped_cannot_be_given_back: ChunkPins, OBEYED;
    a_spaces_id_dies_with_it: SpaceIds, OBEYED;
];

const PAGE: u64 = PAGE_SIZE as u64;
const SOMEWHERE: u64 = 16 * PAGE;
const READ: u64 = Access::READ.bits() as u64;

/// A page of another service's heap, full of [`SECRET`].
pub struct Victim {
    address: u64,
    pub frame: Frame,
}

impl Victim {
    pub fn new(guest: &mut Guest) -> Result<Self> {
        let address = (guest.run(format!("via peer-ic1 hide {SECRET}"))? & !(PAGE - 1)) - PAGE;
        Ok(Self { address, frame: Frame::containing(guest.monitor.physical_address(address)?) })
    }

    pub fn is_unharmed(&self, guest: &mut Guest) -> Result<()> {
        guest.expect(format!("via peer-ic1 load {}", self.address), Ok(SECRET))
    }
}

/// A chunk and a space of the rogue's own.
struct Holdings {
    rogue: String,
    chunk: Frame,
    space: u64,
}

impl Holdings {
    fn new(guest: &mut Guest) -> Result<Self> {
        let rogue = guest.vital();
        let chunk = Frame(guest.call(&rogue, Op::ChunkTake, &[])? as u32);
        Ok(Self { chunk, space: guest.call(&rogue, Op::SpaceCreate, &[])?, rogue })
    }

    /// The command that maps `frame` at `address`.
    fn map(&self, guest: &mut Guest, address: u64, frame: Frame) -> Result<String> {
        let list = guest.place(&self.rogue, &frame.0.to_le_bytes())?;
        Ok(guest.native(&self.rogue, Op::Map, &[self.space, address, list, 1, READ]))
    }

    fn give_back(self, guest: &mut Guest) -> Result<()> {
        let list = guest.place(&self.rogue, &[])?;
        guest.call(&self.rogue, Op::Unmap, &[self.space, 0, USER_END, list, 1])?;
        guest.call(&self.rogue, Op::SpaceDestroy, &[self.space])?;
        guest.call(&self.rogue, Op::ChunkReturn, &[self.chunk.0.into()]).map(drop)
    }
}

fn a_frame_that_is_not_its_own_is_not_mapped(guest: &mut Guest) -> Result<()> {
    let (victim, own) = (Victim::new(guest)?, Holdings::new(guest)?);
    let past_ram = Frame(u32::MAX);
    let outcomes = [Err(Errno::EPERM), Err(Errno::EPERM), Ok(1)];
    for (frame, outcome) in [victim.frame, past_ram, own.chunk].into_iter().zip(outcomes) {
        let map = own.map(guest, SOMEWHERE, frame)?;
        guest.expect(map, outcome)?;
    }
    own.give_back(guest)
}

fn a_frame_that_is_not_its_own_is_not_zeroed(guest: &mut Guest) -> Result<()> {
    let (victim, rogue) = (Victim::new(guest)?, guest.vital());
    let list = guest.place(&rogue, &victim.frame.0.to_le_bytes())?;
    guest.expect(guest.native(&rogue, Op::FramesZero, &[list, 1]), Err(Errno::EPERM))?;
    victim.is_unharmed(guest)
}

fn nothing_is_mapped_outside_the_user_half(guest: &mut Guest) -> Result<()> {
    let own = Holdings::new(guest)?;
    for address in [USER_END, USER_END + PAGE, slot_base(0), 0u64.wrapping_sub(PAGE)] {
        let map = own.map(guest, address, own.chunk)?;
        guest.expect(map, Err(Errno::EINVAL))?;
    }
    let last = own.map(guest, USER_END - PAGE, own.chunk)?;
    guest.expect(last, Ok(1))?;
    own.give_back(guest)
}

/// The core would use it for page tables, which the space could then write.
fn a_chunk_that_is_mapped_cannot_be_given_back(guest: &mut Guest) -> Result<()> {
    let own = Holdings::new(guest)?;
    let map = own.map(guest, SOMEWHERE, Frame(own.chunk.0 + 1))?;
    guest.expect(map, Ok(1))?;
    let give_back = guest.native(&own.rogue, Op::ChunkReturn, &[own.chunk.0.into()]);
    guest.expect(give_back, Err(Errno::EBUSY))?;
    own.give_back(guest)
}

/// The next space takes the dead one's place.
fn a_spaces_id_dies_with_it(guest: &mut Guest) -> Result<()> {
    let rogue = guest.vital();
    let dead = guest.call(&rogue, Op::SpaceCreate, &[])?;
    guest.call(&rogue, Op::SpaceDestroy, &[dead])?;
    let next = guest.call(&rogue, Op::SpaceCreate, &[])?;
    guest.expect(guest.native(&rogue, Op::SpaceDestroy, &[dead]), Err(Errno::EINVAL))?;
    guest.call(&rogue, Op::SpaceDestroy, &[next]).map(drop)
}
