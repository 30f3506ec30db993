//! Which events each operation gives, and in which order. Each returns at once for an inode that
//! has no mark.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::{
    IN_ACCESS, IN_ATTRIB, IN_CLOSE_NOWRITE, IN_CLOSE_WRITE, IN_DELETE_SELF, IN_EXCL_UNLINK,
    IN_ISDIR, IN_MODIFY, IN_MOVE_SELF, IN_MOVED_FROM, IN_MOVED_TO, IN_ONESHOT,
};
use tessera_interfaces::files::{FileId, Reason};

use super::queue::Event;
use super::{RENAMED, Sink, WATCHES};
use crate::Fs;
use crate::context::WRITE;
use crate::file::{Backing, OpenFile};
use crate::inode::{Inode, Kind, Marks, Name};
use crate::walk::Last;

fn tagged(event: u32, subject: &Inode) -> u32 {
    if subject.is_directory() { event | IN_ISDIR } else { event }
}

impl Fs {
    /// Tells those who watch `inode`. `IN_EXCL_UNLINK` in `mask` says that a removed file was used.
    #[inline]
    fn deliver(&self, inode: &Inode, mask: u32, cookie: u32, name: Option<&[u8]>) {
        if inode.marks().contains(Marks::WATCHED) {
            self.deliver_watched(inode, mask, cookie, name.map(Name::from));
        }
    }

    #[cold]
    fn deliver_watched(&self, inode: &Inode, mask: u32, cookie: u32, name: Option<Name>) {
        WATCHES.lock().retain(inode.number, |watch| {
            if watch.mask & mask == 0 || watch.mask & mask & IN_EXCL_UNLINK != 0 {
                return true;
            }
            match &watch.sink {
                Sink::Queue(instance, number) => {
                    let (mask, name) = (mask & !IN_EXCL_UNLINK, name.clone());
                    instance.queue.add(Event { watch: *number, mask, cookie, name });
                }
                Sink::Signal(file, descriptor) => {
                    self.tell_owner(*file, *descriptor, Reason::Message)
                }
            }
            watch.mask & IN_ONESHOT == 0
        });
    }

    /// An event on `inode`, for its own watchers and its directory's.
    #[inline]
    pub(crate) fn report(&self, inode: &Inode, event: u32) {
        if inode.is_marked() {
            self.report_marked(inode, event);
        }
    }

    #[cold]
    fn report_marked(&self, inode: &Inode, event: u32) {
        // Under these locks no watch is added and it does not move, so the mark is not lost.
        let (all, state) = (WATCHES.lock(), inode.state.lock());
        let home =
            state.home.0.clone().filter(|(parent, _)| parent.marks().contains(Marks::WATCHED));
        inode.set_mark(Marks::IN_WATCHED_DIRECTORY, home.is_some());
        drop((state, all));
        if let Some((parent, name)) = home {
            // Watching `/dev` must not show when someone else types.
            let special = !matches!(inode.kind, Kind::Regular | Kind::Directory | Kind::Symlink);
            if !special || event & (IN_ACCESS | IN_MODIFY) == 0 {
                self.deliver_watched(&parent, tagged(event, inode), 0, Some(name));
            }
        }
        self.deliver(inode, tagged(event, inode), 0, None);
    }

    /// An event that comes through an open file.
    #[inline]
    pub(crate) fn report_use(&self, file: &OpenFile, event: u32) {
        let inode = &*file.place.inode;
        if inode.is_marked() {
            self.report_marked(
                inode,
                if inode.is_removed() { event | IN_EXCL_UNLINK } else { event },
            );
        }
    }

    /// `IN_CREATE` or `IN_DELETE`.
    #[inline]
    pub(crate) fn report_name(&self, last: &Last<'_>, child: &Inode, event: u32) {
        self.deliver(&last.directory.inode, tagged(event, child), 0, Some(last.name));
    }

    /// `inode` has gained or lost a name.
    #[inline]
    pub(crate) fn report_links(&self, inode: &Inode) {
        self.deliver(inode, tagged(IN_ATTRIB, inode), 0, None);
    }

    /// Ends the watches on a file that has no name left, once nobody has it open.
    #[inline]
    pub(crate) fn report_if_gone(&self, inode: &Inode) {
        if inode.marks().contains(Marks::WATCHED)
            && inode.is_removed()
            && !self.files.any(|file| file.place.inode.number == inode.number)
        {
            self.deliver_watched(inode, IN_DELETE_SELF, 0, None);
            WATCHES.lock().inodes.remove(&inode.number);
        }
    }

    pub(crate) fn report_move(
        &self,
        from: &Last<'_>,
        to: &Last<'_>,
        moved: &Inode,
        replaced: Option<&Inode>,
    ) {
        static COOKIES: AtomicU32 = AtomicU32::new(0);
        let (old, new) = (&*from.directory.inode, &*to.directory.inode);
        if old.is_marked() || new.is_marked() {
            let cookie = COOKIES.fetch_add(1, Relaxed).wrapping_add(1);
            let within = if old.number == new.number { RENAMED } else { 0 };
            self.deliver(old, within, 0, None);
            self.deliver(old, tagged(IN_MOVED_FROM, moved), cookie, Some(from.name));
            self.deliver(new, tagged(IN_MOVED_TO, moved), cookie, Some(to.name));
        }
        replaced.into_iter().for_each(|inode| self.report_links(inode));
        self.deliver(moved, IN_MOVE_SELF, 0, None);
        replaced.into_iter().for_each(|inode| self.report_if_gone(inode));
    }

    /// `file` has just left the table, where it was `id`.
    #[cold]
    pub(crate) fn report_close(&self, id: FileId, file: &OpenFile) {
        let inode = &file.place.inode;
        if matches!(file.backing, Backing::Directory) {
            WATCHES.lock().retain(inode.number, |watch| !watch.signals(id));
        }
        if file.opens(inode) {
            self.report_use(
                file,
                if file.access & WRITE != 0 { IN_CLOSE_WRITE } else { IN_CLOSE_NOWRITE },
            );
        }
        self.report_if_gone(inode);
    }
}
