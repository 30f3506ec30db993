//! What procfs shows, for fs.

use tessera_interfaces::process_info::{ProcessInfo, Status, Text};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, LeaseMut, thread};

use crate::credentials::Acting;
use crate::table::Table;
use crate::task::Job;
use crate::{Proc, usage};

impl ProcessInfo for Proc {
    fn current(&self) -> Result<Pid> {
        Ok(self.table.lock().threads.get(thread::current())?.process)
    }

    fn list(&self, from: Pid, into: &mut [Pid]) -> Result<usize> {
        let table = self.table.lock();
        let mut count = 0;
        for (slot, pid) in into.iter_mut().zip(table.processes.pids_from(from)) {
            *slot = pid;
            count += 1;
        }
        Ok(count)
    }

    fn status(&self, process: Pid, status: &mut Status) -> Result<()> {
        let table = self.table.lock();
        let process = table.processes.get(process)?;
        let (traits, first) = (table.traits_of(process), table.threads_of(process).next());
        let state = match first {
            None => b'Z',
            Some(_) if process.job == Job::Stopped => b'T',
            Some(thread) if usage::is_waiting(thread.id) => b'S',
            Some(_) => b'R',
        };
        *status = Status {
            name: traits.name,
            pid: process.pid,
            parent: process.parent,
            group: process.group,
            session: process.session,
            uids: traits.credentials.user.to_array(),
            gids: traits.credentials.group.to_array(),
            state: state.into(),
            threads: process.threads.len().max(1) as u32,
            thread: first.map(|thread| thread.id).unwrap_or_default(),
            space: process.space,
            nice: traits.policy.nice.into(),
            started: process.started.0,
            cpu_time: table.usage_of(process).cpu_time,
            children_time: process.children_usage.cpu_time,
            pending: process.pending.set() | first.map_or(0, |thread| thread.pending.set()),
            blocked: first.map_or(0, |thread| thread.blocked()),
            ignored: process.dispositions.ignored(),
            caught: process.dispositions.caught(),
        };
        Ok(())
    }

    fn text(&self, pid: Pid, which: Text, offset: u64, mut into: LeaseMut<'_>) -> Result<usize> {
        let table = self.table.lock();
        let process = table.processes.get(pid)?;
        let reader = table.threads.get(thread::current())?;
        let target = &table.traits_of(process).credentials;
        let allowed = which == Text::CommandLine
            || Table::may_inspect(reader, Acting::ThroughFiles, process, target);
        if !allowed {
            return Err(Errno::EACCES);
        }
        let (space, image) = (process.space, process.image.clone());
        drop(table);

        let range = match which {
            Text::Executable if space.0 == 0 || image.path.is_empty() => return Err(Errno::ENOENT),
            Text::Executable => {
                let rest = image.path.get(offset as usize..).unwrap_or_default();
                let part = &rest[..rest.len().min(into.len())];
                return into.write_all(part).map(|()| part.len());
            }
            Text::CommandLine => &image.arguments,
            Text::Environment => &image.environment,
        };
        let start = range.start.saturating_add(offset);
        if space.0 == 0 || start >= range.end {
            return Ok(0);
        }
        self.memory.read(space, start, into.slice(0, (range.end - start) as usize))
    }
}
