//! The whole service against a model of the core and an fs that has one file.

mod budgets;
mod limits;
mod relief;
mod shadows;
mod tracking;

use std::sync::{Mutex as StdMutex, OnceLock};

use linux_raw_sys::general::*;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::*;
use tessera_interfaces::page_cache::{Frames, MAY_WRITE, ObjectId};
use tessera_runtime::account::{self, BudgetId};
use tessera_runtime::{Access, Frame, Lease, LeaseMut};

use super::*;

const RW: Access = Access::READ.union(Access::WRITE);
const PRIVATE: u32 = MAP_PRIVATE | MAP_ANONYMOUS;
const FILE: FileId = FileId(1);
const FILE_PAGES: usize = 20;
/// If the file is on a disk: one that there is no room for, and one that is cleaned as it is dirtied.
const FULL_PAGE: u64 = 9;
const RACING_PAGE: u64 = 10;

/// Each byte of page `n` of its file is `n + 1`.
#[derive(Default)]
struct Fs {
    file: OnceLock<(ObjectId, Vec<Frame>)>,
    attachments: StdMutex<u32>,
    is_on_disk: bool,
    mem: OnceLock<&'static Mem>,
    reclaimable: StdMutex<Vec<Frame>>,
    dirtied: StdMutex<Vec<u64>>,
    synced: StdMutex<Vec<(u64, u64)>>,
}

impl Pager for Fs {
    fn attach(&self, _: FileId, _: Access, _: bool) -> Result<(ObjectId, u32)> {
        *self.attachments.lock().unwrap() += 1;
        Ok((self.file.get().unwrap().0, if self.is_on_disk { MAY_WRITE } else { 0 }))
    }

    fn detach(&self, _: u64, count: u32) -> Result<()> {
        *self.attachments.lock().unwrap() -= count;
        Ok(())
    }

    fn pages(&self, _: u64, page: u64, into: &mut [Frame]) -> Result<usize> {
        let frames = &self.file.get().unwrap().1[page as usize..];
        into[..frames.len()].copy_from_slice(frames);
        Ok(frames.len())
    }

    fn cached(&self, _: u64, page: u64) -> Result<(u64, u32)> {
        Ok((page, (FILE_PAGES as u64).saturating_sub(page) as u32))
    }

    fn punch(&self, _: u64, _: u64, _: u64) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn reclaim(&self) -> Result<bool> {
        let frames = core::mem::take(&mut *self.reclaimable.lock().unwrap());
        self.mem.get().unwrap().cache_release(&frames).map(|()| !frames.is_empty())
    }

    fn reclaim_from(&self, budget: BudgetId, pages: u64) -> Result<bool> {
        let (mem, mut all) = (self.mem.get().unwrap(), self.reclaimable.lock().unwrap());
        let its = all.extract_if(.., |frame| mem.paid_by(budget, &[*frame]) == Ok(1));
        let frames: Vec<_> = its.take(pages as usize).collect();
        mem.cache_release(&frames).map(|()| !frames.is_empty())
    }

    fn dirty(&self, _: u64, page: u64) -> Result<()> {
        let mut dirtied = self.dirtied.lock().unwrap();
        dirtied.push(page);
        match page {
            FULL_PAGE => Err(Errno::ENOSPC),
            RACING_PAGE if dirtied.len() == 1 => {
                self.mem.get().unwrap().object_protect(self.file.get().unwrap().0, page, 1)
            }
            _ => Ok(()),
        }
    }

    fn sync(&self, _: u64, start: u64, end: u64) -> Result<()> {
        self.synced.lock().unwrap().push((start, end));
        Ok(())
    }

    fn advise(&self, _: u64, _: u64, _: u64, _: u32) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }
}

/// Its victims exit at once, and it refuses to kill the first space.
#[derive(Default)]
struct Proc {
    mem: OnceLock<&'static Mem>,
    killed: StdMutex<Vec<SpaceId>>,
}

impl Victims for Proc {
    fn kill(&self, space: SpaceId) -> Result<()> {
        if space == SpaceId(1) {
            return Err(Errno::EPERM);
        }
        self.killed.lock().unwrap().push(space);
        Memory::release(*self.mem.get().unwrap(), space).map(drop)
    }
}

struct System {
    mem: &'static Mem,
    proc: &'static Proc,
    fs: &'static Fs,
    space: SpaceId,
    object: ObjectId,
}

impl System {
    fn new() -> Self {
        Self::with_file(false)
    }

    fn with_file(is_on_disk: bool) -> Self {
        let fs: &Fs = Box::leak(Box::new(Fs { is_on_disk, ..Fs::default() }));
        let proc: &Proc = Box::leak(Box::default());
        let peers = (Peer::<dyn Pager>::fixed(fs), Peer::<dyn Victims>::fixed(proc));
        let relief = Peer::<dyn Relief>::fixed(&relief::Devmgr);
        let mem = Box::new(Mem::with_peers(Some(Slot::FIRST_ROUTE), peers.0, peers.1, relief));
        let mem = *proc.mem.get_or_init(|| Box::leak(mem));
        mem.state.lock().frames.start(Frame::NONE, 0).unwrap();
        let mut frames = vec![Frame::NONE; FILE_PAGES];
        mem.allocate(&mut frames).unwrap();
        for (&frame, byte) in frames.iter().zip(1..) {
            kernel::write_frame(frame, 0, Lease::new(&[byte; PAGE_SIZE]));
        }
        let create = if is_on_disk { Mem::object_create_tracked } else { Mem::object_create };
        let object = create(mem, 7, FILE_PAGES as u64 * PAGE).unwrap();
        if !is_on_disk {
            let adopted = mem.object_adopt(object, 0, frames[0], FILE_PAGES as u32);
            assert_eq!(adopted.is_ok(), SHARED_CACHE);
        }
        fs.mem.get_or_init(|| mem);
        fs.file.set((object, frames)).unwrap();
        Self { space: mem.create(&[], 0x10_0000, MMAP_TOP).unwrap(), mem, proc, fs, object }
    }

    fn map(&self, pages: u64, access: Access, flags: u32) -> u64 {
        self.mem.map(self.space, 0, pages * PAGE, access, flags, FILE, 0).unwrap()
    }

    /// Does what the hardware and the core do for an access.
    fn reach(&self, space: SpaceId, address: u64, access: Access) -> Result<Frame> {
        let page = address & !(PAGE - 1);
        let allowed = || kernel::query(space, page).unwrap().1.contains(access);
        if !(allowed() || access == Access::WRITE && kernel::serve_write_fault(space, page)) {
            self.mem.fault(space, address, access, 0)?;
        }
        assert!(allowed());
        Ok(kernel::query(space, page)?.0)
    }

    fn load(&self, space: SpaceId, address: u64) -> Result<u8> {
        let (frame, mut byte) = (self.reach(space, address, Access::READ)?, [0]);
        kernel::read_frame(frame, (address % PAGE) as usize, LeaseMut::new(&mut byte));
        Ok(byte[0])
    }

    fn store(&self, space: SpaceId, address: u64, byte: u8) -> Result<()> {
        let frame = self.reach(space, address, Access::WRITE)?;
        kernel::write_frame(frame, (address % PAGE) as usize, Lease::new(&[byte]));
        Ok(())
    }

    fn resident(&self) -> u64 {
        let mut usage = SpaceUsage::default();
        self.mem.usage(self.space, &mut usage).unwrap();
        usage.resident
    }

    /// Releases everything, and checks that only the zero frame is left.
    fn finish(self, others: &[SpaceId]) {
        for &space in others.iter().chain([&self.space]) {
            Memory::release(self.mem, space).unwrap();
        }
        assert_eq!(*self.fs.attachments.lock().unwrap(), 0);
        self.mem.object_destroy(self.object).unwrap();
        let released = Frames::release(self.mem, &self.fs.file.get().unwrap().1);
        assert_eq!(released.is_ok(), !SHARED_CACHE);
        let mut usage = SystemUsage::default();
        self.mem.system_usage(&mut usage).unwrap();
        assert_eq!((usage.total - usage.free, usage.cached, kernel::loans()), (1, 0, 0));
        assert_eq!((usage.committed, self.mem.state.lock().ledger.regions), (0, 0));
        assert_eq!(self.mem.fork(self.space), Err(Errno::ESRCH));
    }
}

#[test]
fn fork_copies_private_pages_on_write_and_shares_shared_ones() {
    let s = System::new();
    let flags = [PRIVATE, MAP_PRIVATE, MAP_SHARED | MAP_ANONYMOUS];
    let areas = flags.map(|flags| s.map(2, RW, flags));
    areas.iter().for_each(|&area| s.store(s.space, area, 40).unwrap());
    let child = s.mem.fork(s.space).unwrap();
    for area in areas {
        s.store(child, area + 1, 41).unwrap();
        s.store(s.space, area, 42).unwrap();
    }
    assert_eq!(areas.map(|area| s.load(child, area)), [40, 40, 42].map(Ok));
    assert_eq!(areas.map(|area| s.load(s.space, area + 1)), [0, 1, 41].map(Ok));
    s.finish(&[child]);
}

#[test]
fn fork_leaves_out_and_wipes_what_was_advised() {
    let s = System::new();
    let area = s.map(3, RW, PRIVATE);
    let pages = [area, area + PAGE, area + 2 * PAGE];
    pages.iter().for_each(|&page| s.store(s.space, page, 9).unwrap());
    s.mem.advise(s.space, pages[0], 1, MADV_DONTFORK).unwrap();
    s.mem.advise(s.space, pages[1], 1, MADV_WIPEONFORK).unwrap();
    let child = s.mem.fork(s.space).unwrap();
    assert_eq!(pages.map(|page| s.load(child, page)), [Err(FAULT_UNMAPPED), Ok(0), Ok(9)]);
    s.finish(&[child]);
}

#[test]
fn unmapped_and_protected_pages_are_never_filled() {
    let s = System::new();
    let area = s.map(400, RW, PRIVATE);
    (3..400).for_each(|page| s.store(s.space, area + page * PAGE, 1).unwrap());
    assert_eq!((s.load(s.space, area), s.resident()), (Ok(0), 397));
    s.mem.protect(s.space, area, 1, Access::READ).unwrap();
    s.mem.unmap(s.space, area + PAGE, 1).unwrap();
    assert_eq!(s.store(s.space, area, 1), Err(FAULT_DENIED));
    assert_eq!(s.store(s.space, area + PAGE, 1), Err(FAULT_UNMAPPED));
    assert_eq!(
        kernel::serve_write_fault(s.space, area + 2 * PAGE),
        cfg!(feature = "kernel-paging")
    );
    assert_eq!(s.mem.advise(s.space, area, 400 * PAGE, MADV_DONTNEED), Err(Errno::ENOMEM));
    assert_eq!(s.resident(), 0);
    s.finish(&[]);
}

#[test]
fn a_hole_spares_private_copies_and_truncation_does_not() {
    let s = System::new();
    let area = s.map(32, RW, MAP_PRIVATE);
    assert_eq!((s.load(s.space, area), s.resident()), (Ok(1), 16));
    assert_eq!(s.load(s.space, area + 20 * PAGE), Err(FAULT_NO_DATA));
    s.store(s.space, area + 5 * PAGE, 99).unwrap();
    s.mem.object_punch(s.object, 4, 3).unwrap();
    assert_eq!((s.resident(), s.load(s.space, area + 5 * PAGE)), (14, Ok(99)));
    s.mem.object_resize(s.object, PAGE + 1).unwrap();
    assert_eq!((s.resident(), s.load(s.space, area + 5 * PAGE)), (2, Err(FAULT_NO_DATA)));
    s.finish(&[]);
}

#[test]
fn a_segment_has_zeros_after_its_part_of_the_file() {
    let s = System::new();
    let (address, access) = (0x40_0000, RW.bits());
    let data = Segment {
        address,
        len: 3 * PAGE,
        offset: PAGE,
        file_len: 4098,
        file: FILE,
        access,
        ..Segment::default()
    };
    let space = s.mem.create(&[data], 0, MMAP_TOP).unwrap();
    s.mem.write(space, address + 4095, Lease::new(b"ab")).unwrap();
    let mut bytes = [7; 9000];
    assert_eq!(s.mem.read(space, address + 4094, LeaseMut::new(&mut bytes)), Ok(8194));
    assert_eq!(bytes[..4], [2, b'a', b'b', 3]);
    assert!(bytes[4..8194].iter().all(|&byte| byte == 0));
    s.finish(&[space]);
}

#[test]
fn remap_and_brk_keep_contents() {
    let s = System::new();
    let (above, area) = (s.map(1, Access::READ, PRIVATE), s.map(2, RW, PRIVATE | MAP_POPULATE));
    assert_eq!((above, s.resident()), (area + 2 * PAGE, 2));
    s.store(s.space, area + PAGE, 5).unwrap();
    assert_eq!(s.mem.remap(s.space, area, 2 * PAGE, 3 * PAGE, 0, 0), Err(Errno::ENOMEM));
    let moved = s.mem.remap(s.space, area, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE, 0).unwrap();
    assert_eq!(s.mem.remap(s.space, moved, 3 * PAGE, 5 * PAGE, 0, 0), Ok(moved));
    assert_eq!((s.load(s.space, moved + PAGE), s.load(s.space, area + PAGE)), (Ok(5), Ok(0)));
    assert_eq!(s.mem.brk(s.space, 0x10_1001), Ok(0x10_1001));
    s.store(s.space, 0x10_1fff, 1).unwrap();
    assert_eq!([0, u64::MAX].map(|to| s.mem.brk(s.space, to)), [Ok(0x10_1001); 2]);
    assert_eq!(s.mem.brk(s.space, 0x10_1000), Ok(0x10_1000));
    assert_eq!(s.store(s.space, 0x10_1fff, 1), Err(FAULT_UNMAPPED));
    s.finish(&[]);
}

#[test]
fn a_read_only_file_cannot_be_made_writable_and_shared() {
    let s = System::new();
    let area = s.map(1, Access::READ, MAP_SHARED);
    assert_eq!(s.mem.protect(s.space, area, PAGE, RW), Err(Errno::EACCES));
    let again = s.mem.map(s.space, area, 1, RW, MAP_PRIVATE | MAP_FIXED_NOREPLACE, FILE, 0);
    assert_eq!(again, Err(Errno::EEXIST));
    s.finish(&[]);
}

#[test]
fn extreme_arguments_leak_nothing() {
    let s = System::new();
    let values = [0, 1, PAGE, MMAP_TOP - PAGE, USER_END, 1 << 63, !(PAGE - 1), u64::MAX];
    for (a, b, c) in
        values.iter().flat_map(|&a| values.map(|b| values.map(|c| (a, b, c)))).flatten()
    {
        for flags in [PRIVATE, MAP_SHARED | MAP_FIXED, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE] {
            let _ = s.mem.map(s.space, a, b, RW, flags, FILE, c);
            let _ = s.store(s.space, c, 1);
        }
        (0..8).for_each(|flags| _ = s.mem.remap(s.space, a, b, c, flags, 2 * PAGE));
        let _ = (s.mem.advise(s.space, a, b, MADV_REMOVE), s.mem.sync(s.space, a, b, 0));
        let _ = (s.mem.protect(s.space, a, c, Access::READ), s.mem.brk(s.space, a));
        let _ = (s.mem.lock(s.space, a, b, Locking::OnFault, true), s.mem.bind(s.space, b, c, 2));
        let _ = (
            s.mem.remap_pages(s.space, a, b, c, MAP_NONBLOCK),
            s.mem.protect_stack(s.space, a, b, RW),
        );
        let _ = s.mem.footprint(s.space, a, b, &mut Footprint::default());
        let _ = (s.mem.residency(s.space, a, &mut [0; 3]), s.mem.lock_all(s.space, 0, false));
        let _ = (s.mem.object_punch(s.object, a, b), s.mem.unmap(s.space, b, c));
    }
    s.finish(&[]);
}
