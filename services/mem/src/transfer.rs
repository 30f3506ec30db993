//! Copies between a lease and a space that need not be the caller's.

use tessera_interfaces::Result;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::transfer::Retries;
use tessera_runtime::{Access, Errno, Frame, Lease, LeaseMut, SpaceId};

use crate::{Mem, PAGE, kernel};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    /// Those of the space's own loads and stores.
    Own,
    /// It may read any mapping, and write to its own copy of any private one.
    Debugger,
}

impl Mem {
    /// Makes the page at `address` present, and has `copy` work on its frame from an offset for a
    /// length. That runs under the lock, so that the frame stays the space's, and takes no faults.
    /// Returns `None` for a bad page.
    fn touch(
        &self,
        space: SpaceId,
        address: u64,
        access: Access,
        rights: Rights,
        mut copy: impl FnMut(Frame, usize, usize) -> usize,
    ) -> Result<Option<usize>> {
        let (page, offset) = (address & !(PAGE - 1), (address % PAGE) as usize);
        let (forced, writing) = (rights == Rights::Debugger, access == Access::WRITE);
        let copied = self.with_pages(space, |editor| {
            let region = editor.reach(address, if forced { Access::empty() } else { access })?;
            if writing && region.is_shared() {
                editor.permit(address, access)?;
            }
            editor.make_present(&region, address, access)?;
            let copied = match kernel::query(space, page)? {
                (Frame::NONE, _) => return Err(Errno::ENOMEM.into()),
                (frame, _) => copy(frame, offset, PAGE_SIZE - offset),
            };
            if forced && writing && region.access.contains(Access::EXECUTE) {
                // This has the core bring the instruction caches up to date.
                kernel::protect(space, page..page + PAGE, region.granted())?;
            }
            Ok(copied)
        });
        match copied {
            Err(errno @ (Errno::ENOMEM | Errno::ESRCH | Errno::EINTR)) => Err(errno),
            copied => Ok(copied.ok()),
        }
    }

    /// Returns how much came before a bad page.
    pub(crate) fn copy_in(
        &self,
        space: SpaceId,
        address: u64,
        from: Lease<'_>,
        rights: Rights,
    ) -> Result<usize> {
        let (mut done, mut retries) = (0, Retries::default());
        while done < from.len() {
            let write = |frame, at, len| kernel::write_frame(frame, at, from.slice(done, len));
            match self.touch(space, address + done as u64, Access::WRITE, rights, write)? {
                Some(0) => retries.fault(done, || from.slice(done, 1).fault_in())?,
                Some(copied) => done += copied,
                None => break,
            }
        }
        Ok(done)
    }

    /// Returns how much came before a bad page.
    pub(crate) fn copy_out(
        &self,
        space: SpaceId,
        address: u64,
        mut into: LeaseMut<'_>,
        rights: Rights,
    ) -> Result<usize> {
        let (mut done, mut retries) = (0, Retries::default());
        while done < into.len() {
            let read = |frame, at, len| kernel::read_frame(frame, at, into.slice(done, len));
            match self.touch(space, address + done as u64, Access::READ, rights, read)? {
                Some(0) => retries.fault(done, || into.slice(done, 1).fault_in())?,
                Some(copied) => done += copied,
                None => break,
            }
        }
        Ok(done)
    }
}
