//! The point of no return: the process becomes its new program.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::memory::Settings;
use tessera_interfaces::processes::Program;
use tessera_runtime::{Errno, Instant, ThreadId, Wait};

use super::file::Grant;
use crate::Proc;
use crate::capabilities::Restraint;
use crate::control::NO_RANDOM_ADDRESSES;
use crate::signal::Signal;
use crate::table::Table;
use crate::task::Image;

pub struct Loaded {
    pub program: Program,
    pub image: Image,
    pub name: [u8; 16],
    pub grant: Grant,
}

impl Table {
    pub(super) fn restraint(&self, caller: ThreadId) -> Restraint {
        let thread = &self.threads[caller];
        match self.tracees.get(&thread.tid) {
            _ if thread.traits.no_new_privileges => Restraint::NoNewPrivileges,
            Some(tracee) if !tracee.link.privileged => Restraint::Exposed,
            _ => Restraint::None,
        }
    }
}

impl Proc {
    /// Fails only if the caller is killed.
    pub(super) fn commit(&self, caller: ThreadId, loaded: Loaded) -> Result<Program> {
        let mut guard = self.table.lock();
        let pid = guard.threads.get(caller)?.process;
        loop {
            let table = &mut *guard;
            // Of two threads in `exec`, the first to come here kills the other.
            if table.threads[caller].killed {
                return Err(Errno::EINTR);
            }
            let process = &table.processes[pid];
            if process.threads.len() == 1 {
                break;
            }
            for &id in &process.threads {
                if id != caller && !table.threads[id].killed {
                    table.threads[id].kill();
                }
            }
            let events = process.events.clone();
            let _ = events.wait(&mut guard, Wait::Killable, Instant::NEVER);
        }

        let table = &mut *guard;
        let old_tid = table.threads[caller].tid;
        if old_tid != pid {
            table.threads.renumber(caller, pid);
            table.renumber_tracee(old_tid, pid);
            [old_tid, pid].into_iter().for_each(|id| table.tell_watchers(id));
            table.threads[caller].persona.tid.store(pid.0, Relaxed);
        }
        table.threads[caller].traits.name = loaded.name;
        table.threads[caller].over_limit = false;
        let old = &table.threads[caller].traits.credentials;
        let (credentials, secure) = old.after_exec(loaded.grant.ids, table.restraint(caller));
        let has_secrets = !table.processes[pid].dumpable;
        table.threads[caller].persona.has_secrets.store(has_secrets.into(), Relaxed);
        table.processes[pid].dumpable = !secure && loaded.grant.readable;
        let ids_changed = table.replace_credentials(caller, credentials).into();
        if secure {
            table.threads[caller].traits.personality &= !NO_RANDOM_ADDRESSES;
        }
        let process = &mut table.processes[pid];
        process.shared_handlers = None;
        process.last_traits = None;
        process.space = loaded.program.space;
        process.publish_account();
        table.hierarchy.count_tasks(process);
        process.image = Arc::new(loaded.image);
        process.has_executed = true;
        process.exit_signal = Some(Signal::CHILD);
        process.parent_death_signal.take_if(|_| secure);
        process.dispositions.forget_handlers();
        let is_usual = process.settings() == Settings::USUAL;
        table.forget_posix_timers(caller);
        if !is_usual {
            drop(guard);
            self.configure_space(pid);
        }
        Ok(Program { ids_changed, ..loaded.program })
    }
}
