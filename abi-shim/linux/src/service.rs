//! The shim as a service: starting programs for init, and showing descriptors to procfs.

use alloc::boxed::Box;
use alloc::sync::Arc;

use linux_raw_sys::general::O_CLOEXEC;
use tessera_core::app;
use tessera_interfaces::files::{ContextId, FileId};
use tessera_interfaces::linux::{self, Linux};
use tessera_runtime::{Service, SpaceId, ThreadId, Wait};

use crate::calls::descriptor::encode_flags;
use crate::calls::exec;
use crate::completion::Completion;
use crate::context::Context;
use crate::descriptors::Fd;
use crate::space::Space;
use crate::task::Task;
use crate::user::require;
use crate::{FILES, PROCESSES, Result, registry};

pub struct Shim;

impl Service for Shim {
    const NAME: &'static str = "shim";

    fn new() -> Self {
        Self
    }
}

impl Linux for Shim {
    fn spawn(&self, arguments: &[u8]) -> Result<()> {
        let (strings, request) = linux::exec_request(arguments)?;
        let thread = app::create_thread()?;
        let context = Arc::new(Context::copy_of(ContextId(0))?);
        let mut task = Task::new(thread.id(), Space::new(SpaceId(0), 0), Arc::default(), context)?;
        let started = Arc::new(Completion::default());
        let report = started.clone();
        thread.start(Box::new(move || {
            let outcome = PROCESSES.adopt().and_then(|_| {
                let program = exec::load(task.at(FileId::NONE), &strings, request)?;
                exec::begin(&mut task, &program, Default::default())
            });
            drop(strings);
            if outcome.is_err() {
                // Only once proc has forgotten the process may the caller try another.
                task.end();
                return report.complete(outcome);
            }
            report.complete(outcome);
            task.run();
        }));
        started.wait(Wait::Uninterruptible)
    }

    fn descriptor(&self, thread: ThreadId, descriptor: u32) -> Result<FileId> {
        registry::visit(thread, |table, _| table.with(Fd(descriptor), |found| found.file.id))?
    }

    fn descriptor_flags(&self, thread: ThreadId, descriptor: u32) -> Result<u32> {
        let (file, closes) = registry::visit(thread, |table, _| {
            table.with(Fd(descriptor), |found| (found.file.id, found.close_on_exec))
        })??;
        Ok(encode_flags(FILES.flags(file)?) | if closes { O_CLOEXEC } else { 0 })
    }

    fn context(&self, thread: ThreadId) -> Result<ContextId> {
        registry::visit(thread, |_, context| context)
    }

    fn descriptors(&self, thread: ThreadId, from: u32, into: &mut [u32]) -> Result<usize> {
        registry::visit(thread, |table, _| table.list(from, into))
    }

    fn service_ended(&self, domain: u32) -> Result<()> {
        require(domain != 0).map(|()| crate::poll_list::orphan(self, domain))
    }

    fn service_paused(&self, domain: u32) -> Result<()> {
        require(domain != 0).map(|()| crate::poll_list::pause(domain))
    }

    fn service_resumed(&self, domain: u32) -> Result<()> {
        require(domain != 0).map(|()| crate::poll_list::orphan_paused(self, domain))
    }
}
