//! The calls of the library, of init and of procfs.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::general::{AT_FDCWD, SIGKILL, SIGSTOP};
use tessera_interfaces::files::{At, ContextId, FileId};
use tessera_interfaces::linux::{self, Linux};
use tessera_interfaces::processes::ExecRequest;
use tessera_interfaces::programs::{self, Heirloom, Particulars};
use tessera_interfaces::sockets::SocketId;
use tessera_runtime::{Errno, Instant, Lease, LeaseMut, ThreadId, random};

use crate::task::{Task, persona};
use crate::{Pid, Result, Steward, lives, poll_list};

impl programs::Steward for Steward {
    fn particulars(&self, into: &mut Particulars) -> Result<()> {
        let (task, persona) = (Task::current()?, persona()?);
        let [pid, tid, parent] =
            [&persona.pid, &persona.tid, &persona.parent].map(|it| Pid(it.load(Relaxed)));
        *into = Particulars {
            limits: persona.limits.each_ref().map(|limit| limit.load(Relaxed)),
            capabilities: persona.capabilities.load(Relaxed),
            mask: persona.blocked.load(Relaxed),
            space: task.program.space.id,
            context: task.context.0.0,
            ..Particulars { pid, tid, parent, ..Particulars::default() }
        };
        Ok(())
    }

    fn set_mask(&self, mask: u64) -> Result<u64> {
        let persona = persona()?;
        persona.blocked.store(mask & !(1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1)), SeqCst);
        Ok(persona.pending.load(SeqCst))
    }

    fn follow_wall_clock(&self, on: bool) -> Result<()> {
        persona().map(|persona| persona.on_wall_clock.store(on.into(), SeqCst))
    }

    fn random(&self, mut into: LeaseMut<'_>) -> Result<usize> {
        let mut room = [0; 256];
        let bytes = &mut room[..into.len().min(256)];
        random::fill(bytes);
        into.write_all(bytes).map(|()| bytes.len())
    }

    fn hold(&self, file: FileId, is_socket: bool, socket: SocketId) -> Result<()> {
        Task::current().map(|task| task.program.hold(file, is_socket.then_some(socket)))
    }

    fn release(&self, file: FileId) -> Result<()> {
        Task::current()?.program.release(file)
    }

    fn note_record_locks(&self) -> Result<()> {
        let owner = persona()?.pid.load(Relaxed);
        Task::current().map(|task| task.program.lock_owner.store(owner, Relaxed))
    }

    fn poll(
        &self,
        files: Lease<'_>,
        watches: Lease<'_>,
        into: LeaseMut<'_>,
        always: u16,
        deadline: Instant,
    ) -> Result<usize> {
        Task::current()?.program.poll([files, watches], into, always, deadline)
    }

    fn bequeath(&self, heirlooms: Lease<'_>) -> Result<()> {
        let task = Task::current()?;
        let estate = task.program.estate_for(heirlooms)?;
        let _earlier = core::mem::replace(&mut *task.bequest.lock(), estate);
        Ok(())
    }

    fn inherit(&self, into: &mut [Heirloom]) -> Result<usize> {
        let task = Task::current()?;
        let heirlooms = &mut task.program.estate.lock().heirlooms;
        Ok(into.iter_mut().map_while(|place| heirlooms.pop().map(|it| *place = it)).count())
    }

    fn exec(&self, at: At, strings: Lease<'_>, arguments: u32) -> Result<()> {
        let task = Task::current()?;
        let request = ExecRequest { arguments, descriptor: AT_FDCWD, ..ExecRequest::default() };
        let next = lives::load(at, strings, request, task.take_bequest())?;
        let _earlier = task.next.lock().replace(next);
        Ok(())
    }
}

/// Descriptor tables are in the programs, so procfs shows none.
impl Linux for Steward {
    fn spawn(&self, arguments: &[u8]) -> Result<()> {
        linux::exec_request(arguments)
            .and_then(|(strings, request)| lives::launch(strings, request))
    }

    fn descriptor(&self, _: ThreadId, _: u32) -> Result<FileId> {
        Err(Errno::EOPNOTSUPP)
    }

    fn context(&self, thread: ThreadId) -> Result<ContextId> {
        Task::of(thread).map(|task| task.context.0)
    }

    fn descriptors(&self, _: ThreadId, _: u32, _: &mut [u32]) -> Result<usize> {
        Err(Errno::EOPNOTSUPP)
    }

    fn descriptor_flags(&self, _: ThreadId, _: u32) -> Result<u32> {
        Err(Errno::EOPNOTSUPP)
    }

    fn service_ended(&self, domain: u32) -> Result<()> {
        poll_list::orphan(self, domain);
        Ok(())
    }

    fn service_paused(&self, domain: u32) -> Result<()> {
        poll_list::pause(domain);
        Ok(())
    }

    fn service_resumed(&self, domain: u32) -> Result<()> {
        poll_list::orphan_paused(self, domain);
        Ok(())
    }
}
