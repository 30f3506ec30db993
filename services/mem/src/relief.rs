//! When the page cache has no more to give, driver containers are asked for their memory. When the want
//! is over, programs' pages move out of it.

use tessera_interfaces::Result;
use tessera_runtime::{Access, Frame, time};

use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::state::State;
use crate::{Mem, PAGE, kernel};

/// How long they are left alone after giving nothing, in nanoseconds.
const QUIET: u64 = 1_000_000_000;
/// An allocation may fail for want of something else, and free the chunk that it was given each time.
const MAX_TRIES: u32 = 256;

impl Mem {
    /// For one who found no memory when the pool had had so many `loans`, has come here `tries` times
    /// for the same allocation, and holds no lock. Returns whether it is worth trying again.
    #[cold]
    pub(crate) fn ask_containers(&self, loans: u64, tries: u32) -> bool {
        if tries >= MAX_TRIES {
            return false;
        }
        let mut state = self.state.lock();
        if state.frames.loans() != loans || state.frames.borrow() {
            return true;
        }
        if time::now() < state.next_relief {
            return false;
        }
        drop(state);
        // A caller that is killed meanwhile has not heard their answer.
        let answered = self.relief.relieve().is_ok();
        let mut state = self.state.lock();
        let came = state.frames.loans() != loans || state.frames.borrow();
        if answered && !came {
            state.next_relief = time::now().after(QUIET);
        }
        came
    }
}

impl State {
    /// Any process that wrote to a new page meanwhile would otherwise keep a whole chunk from its container.
    #[cold]
    pub fn vacate_loans(&mut self) {
        self.frames.end_idle_loans();
        if self.frames.begin_vacating() {
            self.move_out_of_loans();
        }
    }

    pub fn move_out_of_loans(&mut self) {
        let mut after = None;
        let next = |state: &Self, after| state.spaces_after(after).next().map(|it| it.id);
        while let Some(id) = next(self, after) {
            // A page that cannot move stays where it is.
            let _ = self.edit(id).and_then(|mut editor| editor.vacate_loans());
            after = Some(id);
        }
    }
}

impl Editor<'_> {
    fn vacate_loans(&mut self) -> Result<()> {
        let (mut from, is_private) = (0, |region: &Region| region.has(Traits::PRIVATE_PAGES));
        let next = |editor: &Self, from| editor.space.regions.above(from).copied().find(is_private);
        while let Some(region) = next(self, from) {
            kernel::survey(self.space.id, region.range(), |start, frames| {
                for (address, &frame) in (start..).step_by(PAGE as usize).zip(frames) {
                    if self.frames.is_borrowed(frame) && self.frames.has_own_to_spare() {
                        let _ = self.move_page(&region, address, frame);
                    }
                }
            })?;
            from = region.end;
        }
        Ok(())
    }

    /// As copy-on-write would, unless the frame is the file's own.
    fn move_page(&mut self, region: &Region, address: u64, frame: Frame) -> Result<()> {
        let mut indexed = [Frame::NONE];
        if let Some(object) = region.object {
            self.objects.get(object)?.index.read(region.offset_of(address) / PAGE, &mut indexed);
        }
        if indexed == [frame] {
            return Ok(());
        }
        // Its process may be running.
        kernel::protect(self.space.id, address..address + PAGE, region.granted() - Access::WRITE)?;
        self.frames.moving = Some(self.frames.payer(frame));
        let moved = self.map_copy(region, address, frame, frame, PAGE as usize);
        self.frames.moving = None;
        moved
    }
}
