//! Processes and threads, for the shim.

use linux_raw_sys::general::{
    CAP_SETGID, CAP_SYS_BOOT, LINUX_REBOOT_CMD_CAD_OFF, LINUX_REBOOT_CMD_CAD_ON,
    LINUX_REBOOT_CMD_HALT, LINUX_REBOOT_CMD_POWER_OFF, LINUX_REBOOT_CMD_RESTART,
    LINUX_REBOOT_CMD_RESTART2, RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD,
};
use tessera_interfaces::capabilities::Capabilities;
use tessera_interfaces::files::{At, Identity};
use tessera_interfaces::jobs::Terminals;
use tessera_interfaces::process_handles::Handle;
use tessera_interfaces::processes::{
    Census, ExecRequest, IdChange, KEEP_ID, Limit, MAX_GROUPS, Name, Policy, Processes, Program,
    TimerSetting, Usage, Waited,
};
use tessera_interfaces::recovery::{Until, outlast};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::native::power;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::thread::current;
use tessera_runtime::{Errno, Lease, LeaseMut, SpaceId, ThreadId, token};
use zerocopy::IntoBytes;

use crate::clone::Recruit;
use crate::credentials::Acting;
use crate::names::{MAX_NAME, until_nul};
use crate::scheduling::all_cores;
use crate::task::Process;
use crate::timers::Kind;
use crate::{Proc, usage, zeros};

fn recruit(id: ThreadId) -> Result<Recruit> {
    Ok(Recruit { id, persona: token::record(id.0).ok_or(Errno::EINVAL)? })
}

impl Processes for Proc {
    fn adopt(&self) -> Result<Pid> {
        self.table.lock().adopt(recruit(current())?)
    }

    fn clone_thread(
        &self,
        flags: u64,
        thread: ThreadId,
        space: SpaceId,
        chosen: Pid,
    ) -> Result<Handle> {
        let mut table = self.table.lock();
        let tid = table.clone_thread(current(), flags, recruit(thread)?, space, chosen)?;
        self.review_timers(&table);
        self.watch_load(&mut table);
        Ok(Handle::new(tid, table.threads[thread].serial))
    }

    fn admit_clone(&self, same_process: bool) -> Result<()> {
        self.table.lock().admit_clone(current(), same_process)
    }

    fn exec(
        &self,
        at: At,
        strings: Lease<'_>,
        options: &ExecRequest,
        program: &mut Program,
    ) -> Result<()> {
        *program = self.execute(current(), at, strings, options)?;
        Ok(())
    }

    fn begin_exit(&self, code: u8, group: bool) -> Result<()> {
        self.table.lock().begin_exit(current(), code, group)
    }

    fn exit_thread(&self, code: u8) -> Result<()> {
        let mut table = self.table.lock();
        // The terminal is free before the parent hears of the exit. The caller stays the last
        // thread meanwhile, because only it could make another.
        if let Some(session) = table.session_ending_with(current())? {
            // A system may have no tty.
            let tell = || self.terminals.session_ended(session);
            let _ =
                MutexGuard::unlocked(&mut table, || outlast::<dyn Terminals, _>(Until::Done, tell));
        }
        table.exit_thread(current(), code)
    }

    fn wait(&self, kind: u32, id: i64, options: u32, waited: &mut Waited) -> Result<()> {
        *waited = self.wait_for_child(current(), kind, id, options)?;
        Ok(())
    }

    fn new_session(&self) -> Result<Pid> {
        self.table.lock().new_session(current())
    }

    fn set_group(&self, process: i32, group: i32) -> Result<()> {
        self.table.lock().set_group(current(), process, group)
    }

    fn group(&self, process: i32) -> Result<Pid> {
        Ok(self.table.lock().named_process(current(), process)?.group)
    }

    fn session(&self, process: i32) -> Result<Pid> {
        Ok(self.table.lock().named_process(current(), process)?.session)
    }

    fn set_ids(&self, group: bool, change: IdChange, a: u32, b: u32, c: u32) -> Result<()> {
        self.table.lock().set_ids(current(), group, change, [a, b, c])
    }

    fn set_groups(&self, groups: Lease<'_>) -> Result<()> {
        self.table.lock().credentials(current())?.require(CAP_SETGID)?;
        let count = groups.len() / size_of::<u32>();
        if count > MAX_GROUPS {
            return Err(Errno::EINVAL);
        }
        let mut list = zeros::<u32>(count)?;
        groups.read_exact(list.as_mut_bytes())?;
        if list.contains(&KEEP_ID) {
            return Err(Errno::EINVAL);
        }
        list.sort_unstable();
        self.table.lock().change_credentials(current(), |new| {
            new.groups = list.into();
            Ok(())
        })
    }

    fn groups(&self, mut into: LeaseMut<'_>) -> Result<usize> {
        let groups = self.table.lock().credentials(current())?.groups.clone();
        match into.len() {
            0 => {}
            len if len < groups.as_bytes().len() => return Err(Errno::EINVAL),
            _ => into.write_all(groups.as_bytes())?,
        }
        Ok(groups.len())
    }

    fn identities(&self, identities: &mut [Identity; 2]) -> Result<usize> {
        let table = self.table.lock();
        let credentials = table.credentials(current())?;
        *identities = credentials.identities();
        Ok(credentials.groups.len())
    }

    fn capabilities(&self, thread: i32, capabilities: &mut Capabilities) -> Result<()> {
        let table = self.table.lock();
        let traits = match table.named_thread(current(), thread) {
            Ok(thread) => &thread.traits,
            Err(_) => table.traits_of(table.named_process(current(), thread)?),
        };
        *capabilities = traits.credentials.capabilities;
        Ok(())
    }

    fn set_capabilities(&self, effective: u64, permitted: u64, inheritable: u64) -> Result<()> {
        let sets = [effective, permitted, inheritable];
        self.table.lock().change_credentials(current(), |new| new.set_capabilities(sets))
    }

    fn limit(
        &self,
        process: i32,
        resource: u32,
        set: bool,
        soft: u64,
        hard: u64,
        old: &mut Limit,
    ) -> Result<()> {
        let mut table = self.table.lock();
        *old = table.limit(current(), process, resource, set.then_some(Limit { soft, hard }))?;
        self.review_timers(&table);
        if set && crate::memory::LIMITS.contains(&resource) {
            let pid = table.named_process(current(), process)?.pid;
            drop(table);
            self.configure_space(pid);
        }
        Ok(())
    }

    fn usage(&self, who: i32, usage: &mut Usage) -> Result<()> {
        let table = self.table.lock();
        let process = table.process_of(current())?;
        *usage = match who as u32 {
            RUSAGE_SELF => table.usage_of(process),
            RUSAGE_THREAD => usage::of_thread(current()),
            _ if who == RUSAGE_CHILDREN => process.children_usage,
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }

    fn interval_timer(
        &self,
        which: u32,
        set: bool,
        value: u64,
        interval: u64,
        old: &mut TimerSetting,
    ) -> Result<()> {
        let kind = Kind::of_interval_timer(which)?;
        let mut table = self.table.lock();
        let pid = table.threads.get(current())?.process;
        *old = table.interval_timer(pid, kind, set.then_some(TimerSetting { interval, value }));
        self.review_timers(&table);
        Ok(())
    }

    fn nice(&self, which: u32, who: u32) -> Result<i32> {
        self.table.lock().nice(current(), which, who)
    }

    fn set_nice(&self, which: u32, who: u32, nice: i32) -> Result<()> {
        self.table.lock().set_nice(current(), which, who, nice)
    }

    fn policy(&self, thread: i32, policy: &mut Policy) -> Result<()> {
        *policy = self.table.lock().named_thread(current(), thread)?.traits.policy;
        Ok(())
    }

    fn set_policy(&self, thread: i32, policy: &Policy) -> Result<()> {
        self.table.lock().set_policy(current(), thread, *policy)
    }

    fn find_thread(&self, id: Pid, inspecting: bool) -> Result<ThreadId> {
        let table = self.table.lock();
        let (caller, found) = (table.threads.get(current())?, table.threads.find(id)?);
        let (process, acting) = (&table.processes[found.process], Acting::AsItself);
        if inspecting && !table.may_inspect(caller, acting, process, &found.traits.credentials) {
            return Err(Errno::EPERM);
        }
        Ok(found.id)
    }

    fn affinity(&self, thread: i32) -> Result<u64> {
        let affinity = self.table.lock().named_thread(current(), thread)?.traits.affinity;
        Ok(affinity.unwrap_or_else(all_cores).into())
    }

    fn set_affinity(&self, thread: i32, cores: u64) -> Result<()> {
        self.table.lock().set_affinity(current(), thread, cores)
    }

    fn name(&self, which: Name, mut into: LeaseMut<'_>) -> Result<usize> {
        let name = self.table.lock().name(current(), which)?;
        let len = until_nul(&name).len().min(into.len());
        into.write_all(&name[..len]).map(|()| len)
    }

    fn set_name(&self, which: Name, name: Lease<'_>) -> Result<()> {
        // One byte more shows that a name is too long.
        let mut bytes = [0; MAX_NAME + 1];
        let bytes = &mut bytes[..name.len().min(MAX_NAME + 1)];
        name.read_exact(bytes)?;
        self.table.lock().set_name(current(), which, bytes)
    }

    fn control(&self, option: u32, a: u64, b: u64, c: u64, d: u64) -> Result<u64> {
        self.table.lock().control(current(), option, [a, b, c, d])
    }

    fn personality(&self, new: u32) -> Result<u32> {
        self.table.lock().personality(current(), new)
    }

    fn io_priority(&self, which: u32, who: u32) -> Result<u32> {
        self.table.lock().io_priority(current(), which, who)
    }

    fn set_io_priority(&self, which: u32, who: u32, priority: u32) -> Result<()> {
        self.table.lock().set_io_priority(current(), which, who, priority as u16)
    }

    fn is_alone(&self) -> Result<bool> {
        let table = self.table.lock();
        let own = table.process_of(current())?;
        let shares = |other: &Process| {
            other.pid != own.pid
                && other.shared_handlers == own.shared_handlers
                && !other.is_zombie()
        };
        let shared = own.shared_handlers.is_some() && table.processes.iter().any(shares);
        Ok(own.threads.len() == 1 && !shared)
    }

    fn memory_policy(&self, set: bool, policy: u32) -> Result<u32> {
        let mut table = self.table.lock();
        let own = &mut table.threads.get_mut(current())?.traits.memory_policy;
        Ok(if set { core::mem::replace(own, policy) } else { *own })
    }

    fn reboot(&self, command: u32) -> Result<()> {
        self.table.lock().credentials(current())?.require(CAP_SYS_BOOT)?;
        match command {
            LINUX_REBOOT_CMD_POWER_OFF | LINUX_REBOOT_CMD_HALT => Err(power::off(false)),
            LINUX_REBOOT_CMD_RESTART | LINUX_REBOOT_CMD_RESTART2 => Err(power::off(true)),
            // These say what Ctrl-Alt-Del does, and a serial console cannot send it.
            LINUX_REBOOT_CMD_CAD_ON | LINUX_REBOOT_CMD_CAD_OFF => Ok(()),
            _ => Err(Errno::EINVAL),
        }
    }

    fn census(&self, census: &mut Census) -> Result<()> {
        *census = self.take_census();
        Ok(())
    }
}
