//! `flock` and record locks.

use linux_raw_sys::general::{
    F_GETLK, F_RDLCK, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK, LOCK_EX, LOCK_NB, LOCK_SH,
};
use tessera_interfaces::Pid;
use tessera_interfaces::files::RecordLock;

use super::*;

/// A kind, a start and a length.
type Range = (u32, i64, i64);

fn locker() -> (Client, FileId, impl Fn(u32, u32, Range) -> Result<Range> + Sync) {
    let c = Client::new(&["f"]);
    let file = c.open("f", OpenFlags::READ_WRITE).unwrap();
    (c, file, move |owner, command, (kind, start, len): Range| {
        let request = RecordLock { kind: kind as i16, start, len, ..RecordLock::default() };
        let mut found = RecordLock::default();
        c.fs.lock_record(file, Pid(owner), command, &request, &mut found)?;
        Ok((found.kind as u32, found.start, found.len))
    })
}

#[test]
fn record_locks_split_and_merge() {
    let (c, file, lock) = locker();
    lock(1, F_SETLK, (F_WRLCK, 0, 100)).unwrap();
    lock(1, F_SETLK, (F_RDLCK, 60, -20)).unwrap();
    assert_eq!(lock(2, F_GETLK, (F_RDLCK, 45, 0)), Ok((F_WRLCK, 60, 40)));
    assert_eq!(lock(2, F_SETLK, (F_RDLCK, 39, 2)), Err(Errno::EAGAIN));
    lock(2, F_SETLK, (F_RDLCK, 40, 20)).unwrap();
    lock(2, F_SETLK, (F_UNLCK, 0, 0)).unwrap();
    lock(1, F_SETLK, (F_WRLCK, 40, 20)).unwrap();
    assert_eq!(lock(2, F_GETLK, (F_RDLCK, 50, 1)), Ok((F_WRLCK, 0, 100)));
    c.fs.unlock_records(file, Pid(1)).unwrap();
    assert_eq!(lock(2, F_GETLK, (F_WRLCK, 0, 0)), Ok((F_UNLCK, 0, 0)));
    assert_eq!(lock(1, F_SETLK, (F_WRLCK, 5, -6)), Err(Errno::EINVAL));
}

#[test]
fn one_of_two_deadlocked_processes_is_told() {
    let (c, file, lock) = locker();
    lock(11, F_SETLK, (F_WRLCK, 11, 1)).unwrap();
    lock(12, F_SETLK, (F_WRLCK, 12, 1)).unwrap();
    let cross = |owner, wanted| {
        let result = lock(owner, F_SETLKW, (F_WRLCK, wanted, 1)).map(drop);
        c.fs.unlock_records(file, Pid(owner)).unwrap();
        result
    };
    let results = std::thread::scope(|scope| {
        let other = scope.spawn(|| cross(11, 12));
        [cross(12, 11), other.join().unwrap()]
    });
    assert!(results.contains(&Ok(())) && results.contains(&Err(Errno::EDEADLK)));
}

#[test]
fn a_file_lock_ends_with_its_open_file() {
    let (c, first, lock) = locker();
    let second = c.open("f", OpenFlags::empty()).unwrap();
    c.fs.lock_file(first, LOCK_EX).unwrap();
    lock(21, F_SETLK, (F_WRLCK, 0, 0)).unwrap();
    assert_eq!(c.fs.lock_file(second, LOCK_SH | LOCK_NB), Err(Errno::EAGAIN));
    c.fs.close(first).unwrap();
    assert_eq!(c.fs.lock_file(second, LOCK_EX | LOCK_NB), Ok(()));
}
