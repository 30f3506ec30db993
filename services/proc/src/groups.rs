//! Process groups and sessions.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, ThreadId};

use crate::signal::Signal;
use crate::table::{INIT, Table};
use crate::task::Job;

struct Group {
    session: Pid,
    members: BTreeSet<Pid>,
}

/// A group lasts while it has a member, zombies included, and a session while it has a group.
#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<Pid, Group>,
    /// How many groups each session has.
    sessions: BTreeMap<Pid, u32>,
}

impl Groups {
    pub fn uses(&self, id: Pid) -> bool {
        self.groups.contains_key(&id) || self.sessions.contains_key(&id)
    }

    pub fn session_of(&self, group: Pid) -> Result<Pid> {
        self.groups.get(&group).map(|group| group.session).ok_or(Errno::ESRCH)
    }

    pub fn members(&self, group: Pid) -> impl Iterator<Item = Pid> {
        self.groups.get(&group).into_iter().flat_map(|group| group.members.iter().copied())
    }

    pub fn join(&mut self, process: Pid, group: Pid, session: Pid) {
        let group = self.groups.entry(group).or_insert_with(|| {
            *self.sessions.entry(session).or_default() += 1;
            Group { session, members: BTreeSet::new() }
        });
        group.members.insert(process);
    }

    pub fn leave(&mut self, process: Pid, id: Pid) {
        let Some(Group { session, members }) = self.groups.get_mut(&id) else { return };
        members.remove(&process);
        if members.is_empty() {
            let count = self.sessions.entry(*session).or_insert(1);
            *count -= 1;
            if *count == 0 {
                self.sessions.remove(session);
            }
            self.groups.remove(&id);
        }
    }
}

impl Table {
    pub fn new_session(&mut self, caller: ThreadId) -> Result<Pid> {
        let pid = self.threads.get(caller)?.process;
        if self.groups.session_of(pid).is_ok() {
            return Err(Errno::EPERM);
        }
        self.move_to_group(pid, pid, pid);
        Ok(pid)
    }

    pub fn set_group(&mut self, caller: ThreadId, target: i32, group: i32) -> Result<()> {
        let own = self.process_of(caller)?;
        let target = if target == 0 { own.pid.0 as i32 } else { target };
        let group = u32::try_from(if group == 0 { target } else { group });
        let group = Pid(group.map_err(|_| Errno::EINVAL)?);
        let process = self.find_process(Pid(target as u32))?;
        if process.pid.0 != target as u32 {
            return Err(Errno::EINVAL);
        }
        if process.parent == own.pid {
            if process.session != own.session {
                return Err(Errno::EPERM);
            }
            if process.has_executed {
                return Err(Errno::EACCES);
            }
        } else if process.pid != own.pid {
            return Err(Errno::ESRCH);
        }
        let joinable = group == process.pid || self.groups.session_of(group) == Ok(own.session);
        if process.session == process.pid || !joinable {
            return Err(Errno::EPERM);
        }
        self.move_to_group(process.pid, group, own.session);
        Ok(())
    }

    fn move_to_group(&mut self, pid: Pid, group: Pid, session: Pid) {
        let process = &mut self.processes[pid];
        self.groups.leave(pid, process.group);
        self.groups.join(pid, group, session);
        (process.group, process.session) = (group, session);
    }

    /// Whether no member has a parent that could do job control for the group.
    pub fn is_orphaned(&self, group: Pid) -> bool {
        !self.groups.members(group).map(|pid| &self.processes[pid]).any(|member| {
            !member.is_zombie()
                && member.parent != INIT
                && (self.processes.get(member.parent))
                    .is_ok_and(|parent| parent.group != group && parent.session == member.session)
        })
    }

    /// An exit has parted a member of `group` from `parent`. If that leaves stopped jobs that nobody
    /// can continue, they get `SIGHUP` and `SIGCONT` (POSIX, `_exit`).
    pub fn hang_up_if_orphaned(&mut self, group: Pid, session: Pid, parent: Pid) {
        let parent = &self.processes[parent];
        if parent.group != group
            && parent.session == session
            && self.is_orphaned(group)
            && self.groups.members(group).any(|pid| self.processes[pid].job == Job::Stopped)
        {
            for signal in [Signal::HANG_UP, Signal::CONTINUE] {
                let _ = self.signal_group_from_kernel(group, signal);
            }
        }
    }

    pub fn signal_group_from_kernel(&mut self, group: Pid, signal: Signal) -> Result<()> {
        self.groups.session_of(group)?;
        for pid in self.groups.members(group).collect::<Vec<_>>() {
            self.signal_from_kernel(pid, signal);
        }
        Ok(())
    }
}
