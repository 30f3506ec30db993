//! Files in flight: those that have been sent with `SCM_RIGHTS` and not yet received.
//!
//! No file is dropped under the table's lock. net calls nothing that takes it, so the collector may
//! hold it while it asks net where the parcels are.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::{CAP_SYS_ADMIN, CAP_SYS_RESOURCE, RLIMIT_NOFILE};
use tessera_core::app;
use tessera_interfaces::recovery::Until;
use tessera_interfaces::sockets::{Parcel, SocketId};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use crate::Result;
use crate::file::OpenFile;
use crate::socket::{REAL, SOCKETS, Socket, credentials};
use crate::task::Task;

/// For all users together, however privileged.
pub const MAX_IN_FLIGHT: usize = 1 << 16;

pub type Files = Vec<Arc<OpenFile>>;

struct Contents {
    files: Files,
    sender: u32,
    /// Of the net that holds it.
    incarnation: u32,
}

struct Table {
    parcels: BTreeMap<Parcel, Contents>,
    /// How many files each user has in flight, and everyone.
    charges: BTreeMap<u32, usize>,
    total: usize,
    last: u32,
}

static TABLE: Mutex<Table> =
    Mutex::new(Table { parcels: BTreeMap::new(), charges: BTreeMap::new(), total: 0, last: 0 });
/// How many of the files are Unix sockets. Without one there is no cycle.
static SOCKETS_IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

fn unix_sockets(files: &Files) -> impl Iterator<Item = (&Arc<OpenFile>, SocketId)> {
    files.iter().filter_map(|file| {
        file.object::<Socket>().filter(|socket| socket.is_unix()).map(|socket| (file, socket.id))
    })
}

impl Table {
    fn take(&mut self, parcel: Parcel) -> Files {
        let Some(Contents { files, sender, .. }) = self.parcels.remove(&parcel) else {
            return Files::new();
        };
        self.total -= files.len();
        if let Some(left @ 1..) = self.charges.remove(&sender).map(|charge| charge - files.len()) {
            self.charges.insert(sender, left);
        }
        SOCKETS_IN_FLIGHT.fetch_sub(unix_sockets(&files).count(), Relaxed);
        files
    }

    /// The parcels that wait in sockets which can be reached only by receiving one of them.
    fn unreachable(&self) -> Vec<Parcel> {
        let mut references = BTreeMap::new();
        for (file, id) in self.parcels.values().flat_map(|parcel| unix_sockets(&parcel.files)) {
            references.entry(id.0).or_insert((file, 0)).1 += 1;
            app::preemption_point();
        }
        // Nobody can come by one of these, or receive from it, without this table's lock.
        references.retain(|_, (file, in_flight)| Arc::strong_count(file) == *in_flight);
        let mut suspects: BTreeMap<_, _> =
            references.into_keys().map(|id| (id, parcels_in(SocketId(id)))).collect();
        let mut held: Vec<_> = suspects.values().flatten().copied().collect();
        held.sort_unstable();
        let roots = self.parcels.keys().filter(|parcel| held.binary_search(parcel).is_err());
        let mut reached: Vec<_> = roots.copied().collect();
        while let Some(parcel) = reached.pop() {
            for (_, id) in
                self.parcels.get(&parcel).into_iter().flat_map(|it| unix_sockets(&it.files))
            {
                reached.extend(suspects.remove(&id.0).into_iter().flatten());
            }
            app::preemption_point();
        }
        suspects.into_values().flatten().collect()
    }
}

fn parcels_in(socket: SocketId) -> Vec<Parcel> {
    let (mut all, mut batch) = (Vec::new(), [Parcel::NONE; 64]);
    loop {
        let count = SOCKETS.parcels(socket, all.len() as u32, &mut batch).unwrap_or(0);
        all.extend(batch.iter().take(count));
        if count < batch.len() || all.len() >= MAX_IN_FLIGHT {
            return all;
        }
    }
}

/// Makes a parcel to send through `socket`. If net does not take it, it must be discarded.
pub fn pack(task: &Task, socket: &Socket, files: Files) -> Result<Parcel> {
    if files.is_empty() {
        return Ok(Parcel::NONE);
    }
    let (sender, incarnation) = (credentials(REAL)?.uid, socket.id.incarnation());
    let exempt = task.is_capable(CAP_SYS_RESOURCE) || task.is_capable(CAP_SYS_ADMIN);
    let is_over = |table: &Table| {
        let charge = table.charges.get(&sender).map_or(0, |&charge| charge as u64);
        table.total >= MAX_IN_FLIGHT || charge > task.limit(RLIMIT_NOFILE) && !exempt
    };
    if is_over(&TABLE.lock()) {
        collect_cycles();
    }
    let mut table = TABLE.lock();
    if is_over(&table) {
        return Err(Errno::ETOOMANYREFS);
    }
    let mut numbers = (1..=u32::MAX).map(|step| Parcel(table.last.wrapping_add(step)));
    let free =
        numbers.find(|parcel| *parcel != Parcel::NONE && !table.parcels.contains_key(parcel));
    let parcel = free.ok_or(Errno::ETOOMANYREFS)?;
    (table.last, table.total) = (parcel.0, table.total + files.len());
    *table.charges.entry(sender).or_default() += files.len();
    SOCKETS_IN_FLIGHT.fetch_add(unix_sockets(&files).count(), Relaxed);
    table.parcels.insert(parcel, Contents { files, sender, incarnation });
    Ok(parcel)
}

pub fn take(parcel: Parcel) -> Files {
    TABLE.lock().take(parcel)
}

/// There are none if another thread has received the parcel since it was seen.
pub fn peek(parcel: Parcel) -> Files {
    TABLE.lock().parcels.get(&parcel).map(|contents| contents.files.clone()).unwrap_or_default()
}

/// The first socket from a new life of net shows that what earlier ones held will never be received.
#[inline]
pub fn note_life(incarnation: u32) {
    static NEWEST: AtomicU32 = AtomicU32::new(0);
    if NEWEST.load(Relaxed) < incarnation && NEWEST.fetch_max(incarnation, Relaxed) < incarnation {
        release(take_all_up_to(incarnation - 1));
    }
}

/// All that a life of net which has since failed, or an earlier one, was holding.
#[cold]
pub fn take_all_up_to(incarnation: u32) -> Files {
    let mut table = TABLE.lock();
    let lost = table.parcels.iter().filter(|(_, contents)| contents.incarnation <= incarnation);
    let lost: Vec<_> = lost.map(|(parcel, _)| *parcel).collect();
    lost.into_iter().flat_map(|parcel| table.take(parcel)).collect()
}

#[cold]
pub fn discard(parcel: Parcel) {
    release(take(parcel));
}

/// Drops files. Sockets may wait in sockets to any depth, so this closes them in a loop.
pub fn release(mut files: Files) {
    while let Some(file) = files.pop() {
        if let Some(socket) = Arc::into_inner(file).as_ref().and_then(OpenFile::object::<Socket>) {
            files.append(&mut socket.close());
        }
        app::preemption_point();
    }
}

/// Closes sockets that only keep each other open. As in Linux, it runs when a Unix socket closes.
pub fn collect_cycles() {
    if SOCKETS_IN_FLIGHT.load(Relaxed) != 0 {
        let mut table = TABLE.lock();
        let files = table.unreachable().into_iter().flat_map(|parcel| table.take(parcel)).collect();
        drop(table);
        release(files);
    }
}

impl Socket {
    /// Closes it in net, once, and returns the files that were waiting in it.
    fn close(&self) -> Files {
        let mut files = Files::new();
        // net's word alone does not keep the loop going.
        for _ in (0..=MAX_IN_FLIGHT).take_while(|_| !self.closed.load(Relaxed)) {
            match self.call(Until::Done, |id| SOCKETS.close(id)) {
                Ok(Parcel::NONE) => break,
                Ok(parcel) => files.append(&mut take(parcel)),
                Err(_) => {
                    files.append(&mut take_all_up_to(self.id.incarnation()));
                    break;
                }
            }
        }
        self.closed.store(true, Relaxed);
        files
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if !*self.closed.get_mut() {
            release(self.close());
            if self.is_unix() {
                collect_cycles();
            }
        }
    }
}
