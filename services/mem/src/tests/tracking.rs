//! Files on disks.

use super::*;

fn mapped() -> (System, u64) {
    let system = System::with_file(true);
    let address = system.map(FILE_PAGES as u64, RW, MAP_SHARED);
    (system, address)
}

/// Gives fs all the frames that it may have, and returns them.
pub fn fill_cache(mem: &Mem) -> Vec<Frame> {
    let (mut frames, mut batch) = (Vec::new(), [Frame::NONE]);
    while mem.cache_allocate(&mut batch, false).is_ok() {
        frames.extend(batch);
    }
    frames
}

#[test]
fn fs_hears_of_the_first_store_to_a_page_and_of_the_first_after_each_cleaning() {
    let (s, address) = mapped();
    assert_eq!(s.load(s.space, address), Ok(1));
    for page in [1, 1, 2] {
        s.store(s.space, address + page * PAGE, 0).unwrap();
    }
    s.mem.object_protect(s.object, 1, 1).unwrap();
    s.mem.write(s.space, address + PAGE, Lease::new(&[0; 2 * PAGE_SIZE])).unwrap();
    assert_eq!(*s.fs.dirtied.lock().unwrap(), [1, 2, 1]);
}

#[test]
fn a_store_is_refused_on_a_full_disk_and_asked_about_again_after_a_race() {
    let (s, address) = mapped();
    s.store(s.space, address + RACING_PAGE * PAGE, 0).unwrap();
    assert_eq!(s.store(s.space, address + FULL_PAGE * PAGE, 0), Err(FAULT_NO_DATA));
    assert_eq!(*s.fs.dirtied.lock().unwrap(), [RACING_PAGE, RACING_PAGE, FULL_PAGE]);
}

#[test]
fn withdrawing_spares_private_copies_and_locked_pages() {
    let (s, shared) = mapped();
    let private = s.map(2, RW, MAP_PRIVATE);
    s.store(s.space, private, 77).unwrap();
    s.mem.lock(s.space, shared + PAGE, PAGE, Locking::Filled, true).unwrap();
    assert_eq!(s.mem.object_withdraw(s.object, 0, 64), Err(Errno::EBUSY));
    s.mem.lock(s.space, shared + PAGE, PAGE, Locking::Unlocked, true).unwrap();
    assert_eq!((s.mem.object_withdraw(s.object, 0, 64), s.resident()), (Ok(()), 1));
    assert_eq!([private, private + PAGE, shared].map(|at| s.load(s.space, at)), [77, 2, 1].map(Ok));
}

#[test]
fn msync_names_the_part_of_the_file_that_is_mapped() {
    let (s, address) = mapped();
    for flags in [MS_ASYNC, MS_SYNC] {
        Memory::sync(s.mem, s.space, address + PAGE, 2 * PAGE, flags).unwrap();
    }
    assert_eq!(*s.fs.synced.lock().unwrap(), [(PAGE, 3 * PAGE)]);
}

#[test]
fn the_cache_gives_way_before_anyone_is_killed_and_is_not_committed() {
    let s = System::new();
    let committed = || s.mem.state.lock().system_usage().unwrap().committed;
    let before = committed();
    *s.fs.reclaimable.lock().unwrap() = fill_cache(s.mem);
    assert_eq!(committed(), before);
    let address = s.map(4096, RW, PRIVATE);
    (0..4096).for_each(|page| s.store(s.space, address + page * PAGE, 1).unwrap());
    assert_eq!(
        (s.proc.killed.lock().unwrap().len(), s.fs.reclaimable.lock().unwrap().len()),
        (0, 0)
    );
}

#[test]
fn a_chunk_is_vacated_for_the_core_once_that_has_used_its_own() {
    let (mem, mut chunks) = (System::new().mem, [Frame::NONE; 4]);
    let frames = fill_cache(mem);
    assert_eq!(mem.chunks_to_vacate(&mut chunks), Ok(0));
    while kernel::take_chunk().is_ok() {}
    mem.cache_release(&frames[1000..1001]).unwrap();
    assert_eq!(mem.chunks_to_vacate(&mut chunks), Ok(1));
    let inside = |frame: &&Frame| frame.0 / 512 == chunks[0].0 / 512 && **frame != frames[1000];
    let rest: Vec<_> = frames.iter().filter(inside).copied().collect();
    mem.cache_release(&rest).unwrap();
    assert_eq!((rest.len(), kernel::free_chunks()), (511, Ok(1)));
}
