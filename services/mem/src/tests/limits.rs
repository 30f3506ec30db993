//! Limits, overcommitting, stacks, and running out of memory.

use super::*;

impl System {
    /// A new space with this many resident pages.
    fn hog(&self, pages: u64, adjustment: i64) -> SpaceId {
        let space = self.mem.create(&[], 0, MMAP_TOP).unwrap();
        self.mem.configure(space, &Settings { adjustment, ..Settings::USUAL }).unwrap();
        self.mem.map(space, 0, pages * PAGE, RW, PRIVATE | MAP_POPULATE, FILE, 0).unwrap();
        space
    }
}

#[test]
fn the_largest_space_that_may_die_is_killed() {
    let s = System::new();
    s.map(2500, RW, PRIVATE | MAP_POPULATE);
    let (exempt, large, small) = (s.hog(2000, OOM_EXEMPT), s.hog(1500, 0), s.hog(100, 0));
    let needy = s.hog(1300, 0);
    assert_eq!(*s.proc.killed.lock().unwrap(), [large]);
    s.finish(&[exempt, small, needy]);
}

#[test]
fn an_adjustment_outweighs_size() {
    let s = System::new();
    let (large, willing) = (s.hog(4000, 0), s.hog(1000, 500));
    let needy = s.hog(2500, 0);
    assert_eq!(*s.proc.killed.lock().unwrap(), [willing]);
    s.finish(&[large, needy]);
}

#[test]
fn with_nobody_to_kill_the_fault_fails() {
    let s = System::new();
    let area = s.map(8000, RW, PRIVATE | MAP_POPULATE);
    assert_eq!(s.store(s.space, area + 7999 * PAGE, 1), Err(FAULT_NO_MEMORY));
    s.finish(&[]);
}

#[test]
fn strict_overcommit_counts_every_space() {
    let s = System::new();
    let map = |pages, access| {
        s.mem.map(s.space, 0, pages * PAGE, access, PRIVATE | MAP_NORESERVE, FILE, 0)
    };
    assert_eq!(s.mem.tune(Tunable::OvercommitMemory, true, 2), Ok(0));
    let area = map(1500, RW).unwrap();
    let child = s.mem.fork(s.space).unwrap();
    assert_eq!((s.mem.fork(s.space), map(1500, RW)), (Err(Errno::ENOMEM), Err(Errno::ENOMEM)));
    let reserved = map(1500, Access::empty()).unwrap();
    assert_eq!(s.mem.protect(s.space, reserved, 1500 * PAGE, RW), Err(Errno::ENOMEM));
    s.mem.unmap(s.space, area, 1500 * PAGE).unwrap();
    assert_eq!(s.mem.protect(s.space, reserved, 1500 * PAGE, RW), Ok(()));
    s.finish(&[child]);
}

#[test]
fn nothing_is_placed_in_a_stacks_guard_gap() {
    let s = System::new();
    let stack = s.map(1, RW, PRIVATE | MAP_GROWSDOWN);
    s.store(s.space, stack - 3 * PAGE, 1).unwrap();
    let below = s.map(1, RW, PRIVATE);
    assert_eq!(below + PAGE + regions::GUARD_GAP, stack - 3 * PAGE);
    assert_eq!(s.store(s.space, stack - 4 * PAGE, 1), Err(FAULT_UNMAPPED));
    s.finish(&[]);
}
