//! inotify's queue, and the marks that keep other files off its path.

use linux_raw_sys::general::{IN_ATTRIB, IN_MODIFY, IN_Q_OVERFLOW};

use super::*;
use crate::notify::MAX_EVENTS;

#[test]
fn a_full_queue_ends_with_one_overflow() {
    let c = Client::new(&["f"]);
    let queue = c.fs.inotify(c.at.context, true).unwrap();
    c.fs.add_watch(queue, c.at, b"f", IN_ATTRIB | IN_MODIFY).unwrap();
    for _ in 0..MAX_EVENTS {
        c.fs.set_mode(c.at, b"f", true, 0o600).unwrap();
        c.fs.truncate(c.at, b"f", 0, 0).unwrap();
    }
    let mut events = vec![[0u32; 4]; 2 * MAX_EVENTS];
    let room = LeaseMut::new(zerocopy::IntoBytes::as_mut_bytes(&mut events[..]));
    assert_eq!(c.fs.read(queue, room, CURRENT_OFFSET, IoFlags::empty()), Ok(16 * (MAX_EVENTS + 1)));
    assert_eq!(events[MAX_EVENTS], [u32::MAX, IN_Q_OVERFLOW, 0, 0]);
}

#[test]
fn only_watched_files_stay_marked() {
    let c = Client::new(&["d/", "d/f", "other"]);
    let marked = |path: &str| c.fs.find(c.at, path.as_bytes(), true).unwrap().1.inode.is_marked();
    let queue = c.fs.inotify(c.at.context, true).unwrap();
    c.fs.add_watch(queue, c.at, b"d", IN_ATTRIB).unwrap();
    assert_eq!(["d", "d/f", "other"].map(marked), [true, true, false]);
    c.fs.close(queue).unwrap();
    c.fs.set_mode(c.at, b"d/f", true, 0o600).unwrap();
    assert_eq!(["d", "d/f"].map(marked), [false, false]);
}
