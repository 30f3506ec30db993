//! Stand-ins for mem, proc, the shim and a terminal driver.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_interfaces::Pid;
use tessera_interfaces::capabilities::CapabilitySet;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{ContextId, DeviceNumber};
use tessera_interfaces::linux::Linux;
use tessera_interfaces::page_cache::{Frames, ObjectId};
use tessera_interfaces::process_info::{ProcessInfo, Status, Summary, Text};
use tessera_interfaces::processes::{Census, Name};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_runtime::{Frame, SpaceId, ThreadId};

use super::std::collections::BTreeSet;
use super::std::sync::{Mutex, MutexGuard};
use super::*;

pub const PID: Pid = Pid(7);

#[derive(Default)]
pub struct Peers(Mutex<State>);

#[derive(Default)]
pub struct State {
    pub allocated: u32,
    pub released: Vec<u32>,
    pub adopted: Vec<(u64, Frame, u32)>,
    pub objects: u32,
    /// The page cache's frames, and how many it may have unless that is 0.
    pub cached: BTreeSet<u32>,
    pub cache_limit: usize,
    /// The first page and the count of each range that has lost write access.
    pub protected: Vec<(u64, u64)>,
    /// Every mapping is.
    pub locked: bool,
    pub descriptors: Vec<FileId>,
    pub nodes: Vec<&'static str>,
    pub open_devices: u32,
    /// The process may not be inspected.
    pub secretive: bool,
}

impl Peers {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Frames for Peers {
    fn find_more(&self, _: u32) -> Result<bool> {
        Ok(false)
    }

    fn paid_by(&self, _: tessera_runtime::account::BudgetId, _: &[Frame]) -> Result<u64> {
        Ok(0)
    }

    fn cache_allocate(&self, into: &mut [Frame], urgent: bool) -> Result<()> {
        // All tests share the model of frames' contents.
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let mut state = self.state();
        let limit = state.cache_limit * (1 + usize::from(urgent));
        if limit != 0 && state.cached.len() + into.len() > limit {
            return Err(Errno::ENOMEM);
        }
        into.fill_with(|| Frame(NEXT.fetch_add(1, Relaxed)));
        state.cached.extend(into.iter().map(|frame| frame.0));
        Ok(())
    }

    fn cache_release(&self, frames: &[Frame]) -> Result<()> {
        assert!(frames.iter().all(|frame| self.state().cached.remove(&frame.0)));
        frames.iter().copied().for_each(crate::cache::frames::forget);
        Ok(())
    }

    fn chunks_to_vacate(&self, _: &mut [Frame]) -> Result<usize> {
        Ok(0)
    }

    fn object_create_tracked(&self, key: u64, size: u64) -> Result<ObjectId> {
        self.object_create(key, size)
    }

    fn object_protect(&self, _: ObjectId, page: u64, count: u64) -> Result<()> {
        self.state().protected.push((page, count));
        Ok(())
    }

    fn object_withdraw(&self, _: ObjectId, _: u64, _: u64) -> Result<()> {
        if self.state().locked { Err(Errno::EBUSY) } else { Ok(()) }
    }

    fn allocate(&self, into: &mut [Frame]) -> Result<()> {
        let mut state = self.state();
        for frame in into {
            state.allocated += 1;
            *frame = Frame(state.allocated);
        }
        Ok(())
    }

    fn release(&self, frames: &[Frame]) -> Result<()> {
        self.state().released.extend(frames.iter().map(|frame| frame.0));
        Ok(())
    }

    fn object_create(&self, _: u64, _: u64) -> Result<ObjectId> {
        self.state().objects += 1;
        Ok(ObjectId(1))
    }

    fn object_resize(&self, _: ObjectId, _: u64) -> Result<()> {
        Ok(())
    }

    fn object_punch(&self, _: ObjectId, _: u64, _: u64) -> Result<()> {
        Ok(())
    }

    fn object_destroy(&self, _: ObjectId) -> Result<()> {
        self.state().objects -= 1;
        Ok(())
    }

    fn object_pages(&self, _: ObjectId, _: u64, _: bool, _: &mut [Frame]) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn object_adopt(&self, _: ObjectId, page: u64, first: Frame, count: u32) -> Result<()> {
        self.state().adopted.push((page, first, count));
        Ok(())
    }

    fn object_next(&self, _: ObjectId, _: u64) -> Result<u64> {
        Err(Errno::ENOSYS)
    }

    fn object_seal(&self, _: ObjectId, _: bool) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn object_resident(&self, _: ObjectId) -> Result<u64> {
        Err(Errno::ENOSYS)
    }
}

impl ProcessInfo for Peers {
    fn current(&self) -> Result<(Pid, u32)> {
        Ok((PID, PID.0))
    }

    fn list(&self, from: Pid, into: &mut [Pid]) -> Result<usize> {
        into[0] = PID;
        Ok(usize::from(from <= PID))
    }

    fn threads(&self, _: Pid, from: Pid, into: &mut [Pid]) -> Result<usize> {
        self.list(from, into)
    }

    fn summary(&self, id: Pid, summary: &mut Summary) -> Result<()> {
        let inspectable = (!self.state().secretive).into();
        *summary = Summary { process: id, space: SpaceId(1), inspectable, ..Summary::default() };
        if id == PID { Ok(()) } else { Err(Errno::ESRCH) }
    }

    fn status(&self, id: Pid, _: bool, status: &mut Status) -> Result<()> {
        status.capabilities.effective = CapabilitySet::ALL;
        self.summary(id, &mut status.summary)
    }

    fn text(&self, _: Pid, _: Text, offset: u64, mut into: LeaseMut<'_>) -> Result<usize> {
        Ok(into.write(&b"/bin/sh"[offset as usize..], tessera_runtime::Faults::Take))
    }

    fn totals(&self, _: &mut Census) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn node_name(&self, _: Name, _: &mut [u8; 65]) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn rename(&self, _: Name, _: Pid, _: &[u8]) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn set_class(&self, _: Pid, _: bool, _: tessera_interfaces::processes::Class) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn adjust_badness(&self, _: Pid, _: i32) -> Result<()> {
        Err(Errno::ENOSYS)
    }
}

impl Linux for Peers {
    fn spawn(&self, _: &[u8]) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn descriptor(&self, _: ThreadId, descriptor: u32) -> Result<FileId> {
        self.state().descriptors.get(descriptor as usize).copied().ok_or(Errno::EBADF)
    }

    fn descriptor_flags(&self, _: ThreadId, _: u32) -> Result<u32> {
        Err(Errno::ENOSYS)
    }

    fn context(&self, _: ThreadId) -> Result<ContextId> {
        Err(Errno::ESRCH)
    }

    fn descriptors(&self, _: ThreadId, from: u32, into: &mut [u32]) -> Result<usize> {
        let open = from..self.state().descriptors.len() as u32;
        Ok(into.iter_mut().zip(open).map(|(slot, descriptor)| *slot = descriptor).count())
    }
}

impl Device for Peers {
    fn nodes(&self, skip: u32, into: &mut [Node]) -> Result<usize> {
        let names = self.state().nodes.split_at(skip as usize).1.to_vec();
        for (node, name) in into.iter_mut().zip(&names) {
            *node = Node { number: DeviceNumber { major: 136, minor: 0 }, ..Node::default() };
            node.name[..name.len()].copy_from_slice(name.as_bytes());
        }
        Ok(names.len().min(into.len()))
    }

    fn open(&self, number: DeviceNumber, _: OpenFlags) -> Result<DeviceHandle> {
        if number.major != 136 {
            return Err(Errno::ENXIO);
        }
        self.state().open_devices += 1;
        Ok(DeviceHandle(0))
    }

    fn origin(&self, number: DeviceNumber) -> Result<(u32, u32)> {
        let exists = self.state().nodes.contains(&&*format!("pts/{}", number.minor));
        if exists { Ok((1, 0)) } else { Err(Errno::ENXIO) }
    }

    fn close(&self, _: DeviceHandle) -> Result<()> {
        self.state().open_devices -= 1;
        Ok(())
    }

    fn read(&self, _: DeviceHandle, _: LeaseMut<'_>, _: bool) -> Result<usize> {
        Err(Errno::EAGAIN)
    }

    fn write(&self, _: DeviceHandle, from: Lease<'_>, _: bool) -> Result<usize> {
        Ok(from.len())
    }

    fn watch(&self, _: DeviceHandle, _: ListId, _: bool) -> Result<PollEvents> {
        Err(Errno::EPERM)
    }

    fn ioctl(&self, _: DeviceHandle, _: u32, _: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        Err(Errno::ENOTTY)
    }
}
