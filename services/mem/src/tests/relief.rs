//! Memory from driver containers.

use std::cell::Cell;

use super::*;

thread_local! {
    /// How many chunks containers can still release, and how often they have been asked.
    static SPARE: Cell<u32> = const { Cell::new(0) };
    static ASKED: Cell<u32> = const { Cell::new(0) };
}

/// It releases one chunk at each request.
pub struct Devmgr;

impl Relief for Devmgr {
    fn relieve(&self) -> Result<()> {
        ASKED.set(ASKED.get() + 1);
        if let Some(left) = SPARE.get().checked_sub(1) {
            SPARE.set(left);
            kernel::release_chunk();
        }
        Ok(())
    }
}

/// All that programs can have of the model's own 14 chunks, and most of two more.
const PAGES: u64 = 16 * 512 - 100;

fn touch(s: &System, pages: u64) -> Result<u64> {
    let address = s.map(pages, RW, PRIVATE);
    (0..pages).try_for_each(|page| s.store(s.space, address + page * PAGE, 1)).map(|()| address)
}

#[test]
fn containers_give_before_anyone_is_killed_and_can_have_it_all_back() {
    let s = System::new();
    SPARE.set(5);
    for _ in 0..2 {
        let address = touch(&s, PAGES).unwrap();
        assert_eq!((ASKED.get(), kernel::chunks_to_borrow()), (2, Ok(0)));
        s.mem.unmap(s.space, address, PAGES * PAGE).unwrap();
        assert_eq!(kernel::chunks_to_borrow(), Ok(2));
    }
}

#[test]
fn the_cache_goes_first_and_does_not_grow_into_what_is_borrowed() {
    let s = System::new();
    SPARE.set(1);
    assert_eq!(s.mem.find_more(0), Ok(true));
    *s.fs.reclaimable.lock().unwrap() = tracking::fill_cache(s.mem);
    // Nobody has needed the chunk by the time a process ends.
    Memory::release(s.mem, s.mem.fork(s.space).unwrap()).unwrap();
    touch(&s, 4096).unwrap();
    assert_eq!((ASKED.get(), kernel::chunks_to_borrow()), (1, Ok(1)));
}

#[test]
fn containers_that_gave_nothing_are_left_alone_for_a_while() {
    let s = System::new();
    assert_eq!(touch(&s, PAGES), Err(FAULT_NO_MEMORY));
    assert_eq!(ASKED.get(), 1);
    s.mem.state.lock().next_relief = tessera_runtime::Instant::NEVER;
    assert_eq!((s.mem.find_more(0), ASKED.get()), (Ok(false), 1));
    // What comes late is taken all the same.
    kernel::release_chunk();
    assert_eq!((s.mem.find_more(0), ASKED.get()), (Ok(true), 1));
}

#[test]
fn an_urgent_read_gets_borrowed_frames_and_one_that_can_never_fit_ends() {
    let s = System::new();
    SPARE.set(1);
    while kernel::take_chunk().is_ok() {}
    assert_eq!(s.mem.cache_allocate(&mut [Frame::NONE; 2000], true), Err(Errno::ENOMEM));
    assert_eq!(s.mem.cache_allocate(&mut [Frame::NONE; 600], false), Err(Errno::ENOMEM));
    assert_eq!(s.mem.cache_allocate(&mut [Frame::NONE; 600], true), Ok(()));
}

#[test]
fn a_bystanders_pages_move_out_of_what_was_borrowed_when_the_hog_ends() {
    let s = System::new();
    SPARE.set(2);
    let (own, file) = (s.map(1, RW, PRIVATE), s.map(2, RW, MAP_PRIVATE));
    let hog = s.mem.fork(s.space).unwrap();
    let address = s.mem.map(hog, 0, PAGES * PAGE, RW, PRIVATE, FILE, 0).unwrap();
    (0..PAGES).for_each(|page| s.store(hog, address + page * PAGE, 1).unwrap());
    [own, file].into_iter().for_each(|address| s.store(s.space, address, 77).unwrap());
    let child = s.mem.fork(s.space).unwrap();
    let frame = s.reach(s.space, own, Access::READ).unwrap();
    assert!(s.mem.state.lock().frames.is_borrowed(frame));
    Memory::release(s.mem, hog).unwrap();
    assert_eq!((kernel::chunks_to_borrow(), s.resident()), (Ok(2), 2));
    for space in [s.space, child] {
        let bytes = [own, file, file + 1, file + PAGE].map(|address| s.load(space, address));
        assert_eq!(bytes, [77, 77, 1, 2].map(Ok));
    }
}
