//! Making mappings and changing their access: `mmap`, a new program's segments, `brk`, `mprotect`.

use core::ops::Range;

use linux_raw_sys::general::{
    MAP_ANONYMOUS, MAP_DENYWRITE, MAP_DROPPABLE, MAP_EXECUTABLE, MAP_FIXED, MAP_FIXED_NOREPLACE,
    MAP_GROWSDOWN, MAP_HUGETLB, MAP_LOCKED, MAP_NONBLOCK, MAP_NORESERVE, MAP_POPULATE, MAP_PRIVATE,
    MAP_SHARED, MAP_SHARED_VALIDATE, MAP_STACK, MAP_TYPE, PROT_GROWSDOWN,
};
use tessera_interfaces::Result;
use tessera_interfaces::blocks::BlockId;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::Segment;
use tessera_interfaces::page_cache::{MAY_WRITE, NO_EXECUTE, ObjectId, SHADOW};
use tessera_runtime::abi::layout::USER_END;
use tessera_runtime::{Access, Errno, SpaceId};

use crate::limits::{Overcommit, Totals};
use crate::regions::{MMAP_BOTTOM, Region, Traits};
use crate::space::{Editor, Space};
use crate::{Mem, PAGE, kernel, page_up, user_pages};

/// Only x86_64 has this flag. Elsewhere it means nothing, so a low address is as good as any.
const MAP_32BIT: u32 = 0x40;
const MAP_32BIT_TOP: u64 = 1 << 31;
const KNOWN_FLAGS: u32 = MAP_TYPE
    | MAP_FIXED
    | MAP_ANONYMOUS
    | MAP_32BIT
    | MAP_GROWSDOWN
    | MAP_DENYWRITE
    | MAP_EXECUTABLE
    | MAP_LOCKED
    | MAP_NORESERVE
    | MAP_POPULATE
    | MAP_NONBLOCK
    | MAP_STACK
    | MAP_HUGETLB
    | MAP_FIXED_NOREPLACE;

/// The arguments of `mmap`.
#[derive(Clone, Copy)]
pub struct Request {
    pub address: u64,
    pub len: u64,
    pub access: Access,
    pub flags: u32,
    pub file: FileId,
    pub offset: u64,
}

/// A file that fs keeps for mem, and the traits that bar access to it.
type Attachment = Option<(ObjectId, Traits)>;

/// Checks that a mapping ends at an offset that a file could have.
pub fn check_offset(offset: u64, len: u64) -> Result<()> {
    let end = offset.checked_add(len).filter(|&end| end <= i64::MAX as u64);
    end.map(drop).ok_or(Errno::EOVERFLOW)
}

impl Request {
    fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    pub fn is_shared(&self) -> bool {
        !matches!(self.flags & MAP_TYPE, MAP_PRIVATE | MAP_DROPPABLE)
    }

    #[inline]
    pub fn traits(&self, overcommit: Overcommit) -> Traits {
        let mut traits = Traits::empty();
        traits.set(Traits::SHARED, self.is_shared());
        traits.set(Traits::NO_RESERVE, self.has(MAP_NORESERVE) && overcommit != Overcommit::Never);
        traits.set(Traits::GROWS_DOWN, self.has(MAP_GROWSDOWN));
        traits.set(Traits::LOCKED, self.has(MAP_LOCKED));
        if self.flags & MAP_TYPE == MAP_DROPPABLE {
            traits |= Traits::NO_RESERVE | Traits::WIPE_ON_FORK | Traits::DONT_DUMP;
        }
        traits
    }

    /// Checks it, and rounds its length up.
    fn check(&mut self) -> Result<()> {
        let anonymous = self.has(MAP_ANONYMOUS);
        if !anonymous && self.file == FileId::NONE {
            return Err(Errno::EBADF);
        }
        if self.len == 0 || !self.offset.is_multiple_of(PAGE) {
            return Err(Errno::EINVAL);
        }
        self.len = user_pages(0, self.len, Errno::ENOMEM)?.end;
        if self.has(MAP_FIXED | MAP_FIXED_NOREPLACE)
            && user_pages(self.address, self.len, Errno::ENOMEM)?.start == 0
        {
            return Err(Errno::EPERM);
        }
        if !anonymous {
            check_offset(self.offset, self.len)?;
        }
        match self.flags & MAP_TYPE {
            // There are no huge pages.
            _ if self.has(MAP_HUGETLB) && anonymous => Err(Errno::ENOMEM),
            _ if self.has(MAP_HUGETLB) => Err(Errno::EINVAL),
            MAP_PRIVATE if anonymous => Ok(()),
            _ if self.has(MAP_GROWSDOWN) => Err(Errno::EINVAL),
            MAP_DROPPABLE if anonymous && !self.has(MAP_LOCKED) => Ok(()),
            MAP_SHARED | MAP_PRIVATE => Ok(()),
            MAP_SHARED_VALIDATE if anonymous => Err(Errno::EINVAL),
            MAP_SHARED_VALIDATE if self.has(!KNOWN_FLAGS) => Err(Errno::EOPNOTSUPP),
            MAP_SHARED_VALIDATE => Ok(()),
            _ => Err(Errno::EINVAL),
        }
    }
}

impl Mem {
    /// Also says whether the object is a device's shadow.
    fn attach(&self, file: FileId, access: Access, shared: bool) -> Result<(Attachment, bool)> {
        if file == FileId::NONE {
            return Ok((None, false));
        }
        let (object, rights) = self.pager.attach(file, access, shared)?;
        let mut bars = Traits::empty();
        bars.set(Traits::READ_ONLY, shared && rights & MAY_WRITE == 0);
        bars.set(Traits::NO_EXECUTE, rights & NO_EXECUTE != 0);
        Ok(((object.0 != 0).then_some((object, bars)), rights & SHADOW != 0))
    }

    pub(crate) fn mmap(&self, space: SpaceId, mut request: Request) -> Result<u64> {
        request.check()?;
        if let Some(start) = self.local.map(space, &request) {
            return Ok(start);
        }
        let file = if request.has(MAP_ANONYMOUS) { FileId::NONE } else { request.file };
        let (attachment, is_shadow) = self.attach(file, request.access, request.is_shared())?;
        if is_shadow {
            let (object, bars) = attachment.ok_or(Errno::EINVAL)?;
            return self.edit(space, |editor| editor.map_shadow(&request, object, bars));
        }
        let mut fills = request.has(MAP_POPULATE) && !request.has(MAP_NONBLOCK);
        let start = self.change(|state| {
            let start = state.edit(space).and_then(|mut editor| {
                editor.mmap(&request, attachment).inspect(|_| fills |= editor.unfilled.is_some())
            });
            if let Some((object, _)) = attachment {
                state.objects.settle_attachment(object, &mut state.frames);
            }
            start
        })?;
        if fills {
            // As on Linux, the mapping stands even if it cannot be filled.
            let _ = self.populate(space, start..start + request.len, None);
        }
        Ok(start)
    }

    /// Maps a program's segments, with one call to fs for each run of them that share a file.
    pub(crate) fn load(&self, space: SpaceId, segments: &[Segment]) -> Result<()> {
        for run in segments.chunk_by(|a, b| a.file == b.file) {
            let access = run.iter().fold(0, |all, segment| all | segment.access);
            let access = Access::from_bits(access & !PROT_GROWSDOWN).ok_or(Errno::EINVAL)?;
            let (attachment, false) = self.attach(run[0].file, access, false)? else {
                return Err(Errno::ENODEV);
            };
            let object = attachment.map(|(object, _)| object);
            let loaded = run.iter().try_for_each(|segment| self.load_one(space, segment, object));
            if let Some(object) = object {
                self.change(|state| state.objects.settle_attachment(object, &mut state.frames));
            }
            loaded?;
        }
        Ok(())
    }

    fn load_one(&self, space: SpaceId, segment: &Segment, object: Option<ObjectId>) -> Result<()> {
        let Range { start, end } = user_pages(segment.address, segment.len, Errno::ENOMEM)?;
        let access = Access::from_bits_truncate(segment.access);
        let file_len = object.map_or(0, |_| segment.file_len.min(end - start));
        let zeros = start + file_len.next_multiple_of(PAGE);
        if start == 0 || !segment.offset.is_multiple_of(PAGE) {
            return Err(Errno::EINVAL);
        }
        check_offset(segment.offset, file_len)?;
        self.edit(space, |editor| {
            editor.reserve_regions()?;
            if segment.block != BlockId::NONE {
                return editor.load_page(segment);
            }
            if let Some(object) = object.filter(|_| start < zeros) {
                editor.objects.file(object)?;
                editor.replace(Region::backed(start..zeros, access, object, segment.offset))?;
            }
            let mut rest = Region::anonymous(zeros..end, access);
            if segment.access & PROT_GROWSDOWN != 0 {
                rest.traits |= Traits::GROWS_DOWN;
                editor.space.stack_end = end;
            }
            if zeros < end { editor.replace(rest) } else { Ok(()) }
        })?;
        if start + file_len < zeros {
            self.with_pages(space, |editor| editor.clear_rest_of_page(start + file_len))
                .map_err(|errno| if errno == Errno::ENOMEM { errno } else { Errno::EFAULT })?;
        }
        Ok(())
    }
}

impl Space {
    pub fn choose_address(&mut self, request: &Request) -> Result<u64> {
        let (regions, Request { address, len, .. }) = (&mut self.regions, *request);
        if request.has(MAP_FIXED_NOREPLACE) && !regions.is_free(address..address + len) {
            return Err(Errno::EEXIST);
        }
        if request.has(MAP_FIXED | MAP_FIXED_NOREPLACE) {
            return Ok(address);
        }
        let hint = (address & !(PAGE - 1)).max(MMAP_BOTTOM);
        if address >= PAGE && hint <= USER_END - len && regions.has_room(hint..hint + len) {
            Ok(hint)
        } else if request.has(MAP_32BIT) {
            regions.gap_below(MAP_32BIT_TOP, len).map(|(start, _)| start).ok_or(Errno::ENOMEM)
        } else {
            regions.find_gap(len).ok_or(Errno::ENOMEM)
        }
    }
}

impl Editor<'_> {
    fn mmap(&mut self, request: &Request, mut attachment: Attachment) -> Result<u64> {
        let (Request { len, access, .. }, shared) = (*request, request.is_shared());
        if shared
            && let Some((object, bars)) = &mut attachment
            && self.objects.file(*object)?.sealed
        {
            if access.contains(Access::WRITE) {
                return Err(Errno::EPERM);
            }
            *bars |= Traits::READ_ONLY;
        }
        self.reserve_regions()?;
        let start = self.space.choose_address(request)?;
        let range = start..start + len;
        let mut region = match attachment {
            Some((object, _)) => {
                self.objects.file(object)?;
                Region::backed(range.clone(), access, object, request.offset)
            }
            None => Region::anonymous(range.clone(), access),
        };
        region.traits |= request.traits(self.ledger.overcommit) | self.space.new_traits;
        region.traits |= attachment.map_or(Traits::empty(), |(_, bars)| bars);
        let mut replaced = Totals::default();
        if request.has(MAP_FIXED) {
            for old in self.space.regions.overlapping(range.clone()) {
                replaced += Totals::of(&old.clipped(&range));
            }
        }
        self.admit(Totals::of(&region), replaced)?;
        if shared && attachment.is_none() {
            let promised = !region.has(Traits::NO_RESERVE);
            self.ledger.check_promise(if promised { len } else { 0 }, self.frames, self.objects)?;
            let object = self.objects.create(0, len)?;
            self.objects.get(object)?.promised = promised;
            region = Region { object: Some(object), ..region }
                .with(Traits::PRIVATE_PAGES, Traits::empty());
        }
        if !request.has(MAP_FIXED) {
            self.insert(region);
        } else if let Err(errno) = self.replace(region) {
            if let Some(object) = region.object {
                self.objects.let_go_if_unmapped(object, self.frames);
            }
            return Err(errno);
        }
        Ok(start)
    }

    pub fn move_break(&mut self, address: u64) -> Result<()> {
        let old_end = page_up(self.space.heap.end).ok_or(Errno::ENOMEM)?;
        let new_end = page_up(address).filter(|&end| end < USER_END).ok_or(Errno::ENOMEM)?;
        if address < self.space.heap.start.max(PAGE) {
            return Err(Errno::EINVAL);
        }
        if new_end < old_end {
            self.unmap(new_end..old_end)?;
        } else if new_end > old_end {
            // Linux keeps a page free above the heap.
            if old_end == 0 || !self.space.regions.has_room(old_end..new_end + PAGE) {
                return Err(Errno::ENOMEM);
            }
            let mut more = Region::anonymous(old_end..new_end, Access::READ | Access::WRITE);
            more.traits |= self.space.new_traits;
            self.admit_new(&more)?;
            self.insert(more);
        }
        self.space.heap.end = address;
        Ok(())
    }

    /// Like Linux, it stops at the first hole or refusal and leaves what came before changed.
    pub fn protect(&mut self, mut range: Range<u64>, access: Access) -> Result<()> {
        while !range.is_empty() {
            let mut part =
                self.space.regions.find(range.start).ok_or(Errno::ENOMEM)?.clipped(&range);
            if access.contains(Access::WRITE) && part.has(Traits::READ_ONLY)
                || access.contains(Access::EXECUTE) && part.has(Traits::NO_EXECUTE)
            {
                return Err(Errno::EACCES);
            }
            if part.has(Traits::SEALED) {
                return Err(Errno::EPERM);
            }
            if part.access != access {
                let old = Totals::of(&part);
                part.set_access(access);
                self.admit(Totals::of(&part), old)?;
                self.amend(part)?;
                kernel::protect(self.space.id, part.range(), part.granted())?;
            }
            range.start = part.end;
        }
        Ok(())
    }
}
