//! What procfs shows, for fs.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::process_info::{ProcessInfo, Status, Summary, Text};
use tessera_interfaces::processes::{Census, Class, Name};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::token::ThreadRecord;
use tessera_runtime::thread::current;
use tessera_runtime::{Errno, LeaseMut, token};
use zerocopy::IntoBytes;

use crate::credentials::Acting;
use crate::names::{PaddedName, until_nul};
use crate::scheduling::all_cores;
use crate::table::Table;
use crate::task::{Job, Process, Thread, Traits};
use crate::{Proc, usage};

/// What an id names.
struct Subject<'a> {
    process: &'a Process,
    /// `None` for a leader that has exited.
    thread: Option<&'a Thread>,
    traits: &'a Traits,
}

impl Table {
    fn subject(&self, id: Pid) -> Result<Subject<'_>> {
        let (process, thread) = (self.find_process(id)?, self.threads.find(id).ok());
        let traits = thread.map_or_else(|| self.traits_of(process), |thread| &thread.traits);
        Ok(Subject { process, thread, traits })
    }

    fn summarise(&self, subject: &Subject) -> Result<Summary> {
        let (process, credentials) = (subject.process, &subject.traits.credentials);
        let caller = self.threads.get(current())?;
        let thread = subject.thread.or_else(|| self.threads_of(process).next());
        Ok(Summary {
            process: process.pid,
            uid: credentials.user.effective,
            gid: credentials.group.effective,
            thread: thread.map(|thread| thread.id).unwrap_or_default(),
            space: process.space,
            dumpable: (process.dumpable && !process.is_zombie()).into(),
            is_callers: (caller.process == process.pid).into(),
            inspectable: self
                .may_inspect(caller, Acting::ThroughFiles, process, credentials)
                .into(),
            reserved: 0,
            program: process.image.landmarks.code[0],
        })
    }
}

pub fn fill(into: &mut [Pid], ids: impl Iterator<Item = Pid>) -> usize {
    into.iter_mut().zip(ids).map(|(slot, id)| *slot = id).count()
}

fn send(bytes: &[u8], offset: u64, mut into: LeaseMut<'_>) -> Result<usize> {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let part = &rest[..rest.len().min(into.len())];
    into.write_all(part).map(|()| part.len())
}

impl ProcessInfo for Proc {
    fn current(&self) -> Result<(Pid, u32)> {
        self.table.lock().threads.get(current()).map(|thread| (thread.process, thread.tid.0))
    }

    fn list(&self, from: Pid, into: &mut [Pid]) -> Result<usize> {
        Ok(fill(into, self.table.lock().processes.pids_from(from)))
    }

    fn threads(&self, id: Pid, from: Pid, into: &mut [Pid]) -> Result<usize> {
        let table = self.table.lock();
        let process = table.find_process(id)?;
        let others =
            table.threads_of(process).map(|thread| thread.tid).filter(|&tid| tid != process.pid);
        let mut ids: Vec<Pid> = others.chain([process.pid]).filter(|&tid| tid >= from).collect();
        ids.sort_unstable();
        Ok(fill(into, ids.into_iter()))
    }

    fn summary(&self, id: Pid, summary: &mut Summary) -> Result<()> {
        let table = self.table.lock();
        table.summarise(&table.subject(id)?).map(|found| *summary = found)
    }

    fn status(&self, id: Pid, whole: bool, status: &mut Status) -> Result<()> {
        let table = self.table.lock();
        let subject @ Subject { process, thread, traits } = table.subject(id)?;
        let state = match thread {
            None => b'Z',
            Some(thread) if thread.registers.is_some() => b't',
            Some(thread) if !thread.traced && (thread.stopped || process.job == Job::Stopped) => {
                b'T'
            }
            Some(thread) => usage::activity(thread.id),
        };
        let record = thread.and_then(|thread| token::record::<ThreadRecord>(thread.id.0));
        let exit_signal = process.exit_signal.map_or(0, |signal| signal.number() as i32);
        let own_usage = || thread.map_or(process.past_usage, |thread| usage::of_thread(thread.id));
        *status = Status {
            summary: table.summarise(&subject)?,
            name: traits.name,
            id,
            parent: process.parent,
            group: process.group,
            session: process.session,
            tracer: table.tracees.get(&id).map_or(Pid(0), |tracee| tracee.link.tracer),
            state: state.into(),
            uids: traits.credentials.user.to_array(),
            gids: traits.credentials.group.to_array(),
            capabilities: traits.credentials.capabilities,
            threads: process.threads.len() as u32 + u32::from(process.last_traits.is_some()),
            core: record.map_or(0, |record| record.cpu.load(Relaxed)),
            affinity: traits.affinity.unwrap_or_else(all_cores),
            exit_signal: if id == process.pid { exit_signal } else { -1 },
            exit_status: process.ending.map_or(0, |ending| ending.status()),
            has_executed: process.has_executed.into(),
            no_new_privileges: traits.no_new_privileges.into(),
            oom_adjustment: process.oom_adjustment.value as i32,
            policy: traits.policy,
            reserved: 0,
            started: process.started.0,
            usage: if whole { table.usage_of(process) } else { own_usage() },
            children_usage: process.children_usage,
            pending: thread.map_or(0, |thread| thread.pending.set()),
            shared_pending: process.pending.set(),
            blocked: thread.map_or(0, Thread::blocked),
            ignored: process.dispositions.ignored(),
            caught: process.dispositions.caught(),
            queued: process.pending.count() + thread.map_or(0, |thread| thread.pending.count()),
            landmarks: process.image.landmarks,
            limits: process.limits.0,
            held: process.membership.held(),
        };
        Ok(())
    }

    fn text(&self, id: Pid, which: Text, offset: u64, mut into: LeaseMut<'_>) -> Result<usize> {
        let table = self.table.lock();
        let subject = table.subject(id)?;
        let Summary { space, inspectable, thread, .. } = table.summarise(&subject)?;
        if inspectable == 0 && !matches!(which, Text::CommandLine | Text::Groups | Text::Children) {
            return Err(Errno::EACCES);
        }
        let (image, groups) =
            (subject.process.image.clone(), subject.traits.credentials.groups.clone());
        let mut children = Vec::new();
        if which == Text::Children {
            let all = subject.process.children.iter().copied();
            children.extend(all.filter(|&child| table.processes[child].parent_thread == thread));
        }
        drop(table);

        let [start, end] = match which {
            Text::Groups => return send(groups.as_bytes(), offset, into),
            _ if space.0 == 0 => return Ok(0),
            Text::Children => return send(children.as_bytes(), offset, into),
            Text::Executable => return send(&image.path, offset, into),
            Text::AuxiliaryVector => return send(&image.vector, offset, into),
            Text::CommandLine => image.landmarks.arguments,
            Text::Environment => image.landmarks.environment,
        };
        let start = start.saturating_add(offset);
        if start >= end {
            return Ok(0);
        }
        self.memory.read(space, start, into.slice(0, (end - start) as usize))
    }

    fn totals(&self, census: &mut Census) -> Result<()> {
        *census = self.take_census();
        Ok(())
    }

    fn node_name(&self, which: Name, into: &mut PaddedName) -> Result<()> {
        self.table.lock().name(current(), which).map(|name| *into = name)
    }

    fn rename(&self, which: Name, id: Pid, name: &[u8]) -> Result<()> {
        let mut table = self.table.lock();
        let mut actor = current();
        if which == Name::Thread {
            let target = table.threads.find(id)?;
            if target.process != table.threads.get(actor)?.process {
                return Err(Errno::EINVAL);
            }
            actor = target.id;
        }
        table.set_name(actor, which, until_nul(name))
    }

    fn adjust_badness(&self, id: Pid, adjustment: i32) -> Result<()> {
        let pid = self.table.lock().adjust_badness(current(), id, adjustment.into())?;
        self.configure_space(pid);
        Ok(())
    }

    fn set_class(&self, id: Pid, whole: bool, class: Class) -> Result<()> {
        self.table.lock().set_class(current(), id, whole, class)
    }
}
