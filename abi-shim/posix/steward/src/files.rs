//! Holding programs' files, and polling them.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use tessera_interfaces::files::FileId;
use tessera_interfaces::programs::Heirloom;
use tessera_interfaces::readiness::{ListId, Watch};
use tessera_interfaces::recovery::{Until, outlast};
use tessera_interfaces::sockets::{SocketId, Sockets};
use tessera_runtime::{Errno, Instant, Lease, LeaseMut, Peer};
use zerocopy::{FromBytes, IntoBytes};

use crate::file::{Object, OpenFile};
use crate::task::{Estate, Program, persona};
use crate::watch::{self, Watcher};
use crate::{Result, poll_list, room};

static SOCKETS: Peer<dyn Sockets> = Peer::new();

struct Socket(SocketId);

impl Object for Socket {
    fn publisher(&self) -> u32 {
        poll_list::server_of::<dyn Sockets>()
    }

    fn watch(&self, list: ListId) -> Result<()> {
        outlast::<dyn Sockets, _>(Until::Done, || SOCKETS.watch(self.0, list))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = outlast::<dyn Sockets, _>(Until::Done, || SOCKETS.close(self.0));
    }
}

/// A program's array, whatever its length.
fn read_all<T: FromBytes + IntoBytes>(lease: Lease<'_>) -> Result<Vec<T>> {
    let count = lease.len() / size_of::<T>();
    let mut items = room::buffer(count)?;
    items.resize_with(count, T::new_zeroed);
    lease.read_exact(items.as_mut_bytes()).map(|()| items)
}

struct Polled<'a>(&'a Program, Vec<FileId>);

impl Watcher for Polled<'_> {
    fn file(&self, index: u32) -> Result<Arc<OpenFile>> {
        self.0.file(self.1.get(index as usize).ok_or(Errno::EBADF)?.0)
    }

    fn is_interrupted(&self) -> bool {
        persona().is_ok_and(|it| it.pending.load(SeqCst) & !it.blocked.load(SeqCst) != 0)
    }
}

impl Program {
    /// An heir is told of what it holds already.
    pub fn hold(&self, id: FileId, socket: Option<SocketId>) {
        self.estate.lock().files.entry(id.0).or_insert_with(|| {
            let object = socket.map(|id| Box::new(Socket(id)) as Box<dyn Object>);
            OpenFile::with(id, false, object, false)
        });
    }

    pub fn release(&self, id: FileId) -> Result<()> {
        let file = self.estate.lock().files.remove(&id.0);
        file.map(drop).ok_or(Errno::EBADF)
    }

    pub fn estate_for(&self, heirlooms: Lease<'_>) -> Result<Estate> {
        let heirlooms: Vec<Heirloom> = read_all(heirlooms)?;
        // Another thread may have closed one meanwhile.
        let held = |it: &Heirloom| Some((it.file.0, self.file(it.file.0).ok()?));
        let mut estate = Estate { files: heirlooms.iter().filter_map(held).collect(), heirlooms };
        estate.heirlooms.retain(|it| estate.files.contains_key(&it.file.0));
        Ok(estate)
    }

    pub fn poll(
        &self,
        [files, watches]: [Lease<'_>; 2],
        mut into: LeaseMut<'_>,
        always: u16,
        deadline: Instant,
    ) -> Result<usize> {
        let mut watches: Vec<Watch> = read_all(watches)?;
        let count = watch::wait(&Polled(self, read_all(files)?), &mut watches, always, deadline)?;
        into.write_all(watches.as_bytes()).map(|()| count)
    }
}
