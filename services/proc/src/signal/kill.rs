//! Signals that one program sends another: whom they name, and whether the sender may.

use alloc::vec::Vec;

use linux_raw_sys::general::{F_OWNER_PGRP, F_OWNER_PID, F_OWNER_TID, SI_TKILL, SI_USER, SIGIO};
use tessera_interfaces::jobs::Recipient;
use tessera_interfaces::process_handles::{Handle, Scope};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, ThreadId};

use super::{Signal, origin};
use crate::table::{INIT, Table};

impl Table {
    fn sender_info(&self, caller: ThreadId, signal: u32, code: i32) -> Result<SignalInfo> {
        let sender = self.threads.get(caller)?;
        Ok(origin(signal, code, sender.process, sender.traits.credentials.user.real))
    }

    /// Signal 0 only makes the checks.
    fn send_checked(
        &mut self,
        caller: ThreadId,
        pid: Pid,
        only: Option<ThreadId>,
        info: &SignalInfo,
    ) -> Result<()> {
        let signal = (info.signal != 0).then(|| Signal::new(info.signal)).transpose()?;
        let sender = self.threads.get(caller)?;
        if sender.process != pid {
            let target = self.processes.get(pid)?;
            let traits = only.map_or_else(|| self.traits_of(target), |id| &self.threads[id].traits);
            let continues_own_job = signal == Some(Signal::CONTINUE)
                && target.session == self.processes[sender.process].session;
            if !continues_own_job && !sender.traits.credentials.may_signal(&traits.credentials) {
                return Err(Errno::EPERM);
            }
        }
        signal.map_or(Ok(()), |signal| self.send(pid, only, signal, info))
    }

    pub fn kill(&mut self, caller: ThreadId, target: i32, signal: u32) -> Result<()> {
        let info = self.sender_info(caller, signal, SI_USER as i32)?;
        let targets: Vec<Pid> = match target {
            1.. => {
                let pid = self.find_process(Pid(target as u32))?.pid;
                return self.send_checked(caller, pid, None, &info);
            }
            0 => self.groups.members(self.process_of(caller)?.group).collect(),
            -1 => {
                let own = self.threads[caller].process;
                self.processes.pids_from(INIT).filter(|&pid| pid != INIT && pid != own).collect()
            }
            _ => self.groups.members(Pid(target.unsigned_abs())).collect(),
        };
        self.send_to_each(caller, targets, &info, target == -1)
    }

    /// One success is enough, and a broadcast passes over those it may not signal.
    fn send_to_each(
        &mut self,
        caller: ThreadId,
        targets: Vec<Pid>,
        info: &SignalInfo,
        broadcast: bool,
    ) -> Result<()> {
        let mut result = Err(Errno::ESRCH);
        for pid in targets {
            result = match self.send_checked(caller, pid, None, info) {
                Err(Errno::EPERM) if broadcast => Ok(()),
                sent => result.or(sent),
            };
        }
        result
    }

    /// `process` may be 0, for any.
    fn send_to_tid(
        &mut self,
        caller: ThreadId,
        process: Pid,
        tid: Pid,
        info: &SignalInfo,
    ) -> Result<()> {
        let within = |pid| process == Pid(0) || process == pid;
        match self.threads.find(tid) {
            Ok(thread) if within(thread.process) => {
                self.send_checked(caller, thread.process, Some(thread.id), info)
            }
            // A leader that has exited can be named until it is reaped, but takes nothing.
            Err(_) if within(tid) && self.processes.get(tid).is_ok() => {
                if info.signal != 0 {
                    Signal::new(info.signal)?;
                }
                self.send_checked(caller, tid, None, &SignalInfo::default())
            }
            _ => Err(Errno::ESRCH),
        }
    }

    pub fn kill_thread(
        &mut self,
        caller: ThreadId,
        process: Pid,
        tid: Pid,
        signal: u32,
    ) -> Result<()> {
        let info = self.sender_info(caller, signal, SI_TKILL)?;
        self.send_to_tid(caller, process, tid, &info)
    }

    /// Nobody may pose to another as the kernel, or as `kill`, whose sender is trusted.
    fn check_honest(&self, caller: ThreadId, target: Pid, info: &SignalInfo) -> Result<()> {
        let poses = info.code >= 0 || info.code == SI_TKILL;
        if poses && target != self.threads.get(caller)?.tid { Err(Errno::EPERM) } else { Ok(()) }
    }

    pub fn signal_by_handle(
        &mut self,
        caller: ThreadId,
        handle: Handle,
        scope: Scope,
        signal: u32,
        given: Option<&SignalInfo>,
    ) -> Result<()> {
        let id = self.resolve(handle)?;
        let info = match given {
            Some(info) if info.signal != signal => return Err(Errno::EINVAL),
            Some(info) => {
                self.check_honest(caller, if scope == Scope::Group { Pid(0) } else { id }, info)?;
                *info
            }
            None if scope == Scope::Thread => self.sender_info(caller, signal, SI_TKILL)?,
            None => self.sender_info(caller, signal, SI_USER as i32)?,
        };
        match scope {
            Scope::Thread => self.send_to_tid(caller, Pid(0), id, &info),
            Scope::Process => self.send_checked(caller, self.find_process(id)?.pid, None, &info),
            Scope::Group => {
                self.send_to_each(caller, self.groups.members(id).collect(), &info, false)
            }
        }
    }

    pub fn queue(
        &mut self,
        caller: ThreadId,
        process: Pid,
        tid: Pid,
        info: &SignalInfo,
    ) -> Result<()> {
        self.check_honest(caller, if tid == Pid(0) { process } else { tid }, info)?;
        if tid == Pid(0) {
            self.send_checked(caller, self.find_process(process)?.pid, None, info)
        } else {
            self.send_to_tid(caller, process, tid, info)
        }
    }

    /// Sends a signal from a file to its owner.
    pub fn signal_owner(&mut self, to: &Recipient, info: &SignalInfo) -> Result<()> {
        let (id, mut only) = (Pid(to.who.id), None);
        let targets: Vec<Pid> = match to.who.kind {
            F_OWNER_TID => {
                let thread = self.threads.find(id)?;
                only = Some(thread.id);
                [thread.process].into()
            }
            F_OWNER_PID => [self.find_process(id)?.pid].into(),
            F_OWNER_PGRP => self.groups.members(id).collect(),
            _ => return Err(Errno::EINVAL),
        };
        if info.signal == 0 {
            return if targets.is_empty() { Err(Errno::ESRCH) } else { Ok(()) };
        }
        let (signal, plain) = (Signal::new(info.signal)?, Signal::new(SIGIO)?);
        for pid in targets {
            let user = self.traits_of(self.processes.get(pid)?).credentials.user;
            let allowed =
                to.uids[1] == 0 || to.uids.iter().any(|&uid| uid == user.real || uid == user.saved);
            // A full queue of real-time signals shows as a plain `SIGIO`.
            if allowed && self.send(pid, only, signal, info).is_err() {
                self.signal_from_kernel(pid, plain);
            }
        }
        Ok(())
    }

    pub fn raise(&mut self, caller: ThreadId, signal: Signal) -> Result<()> {
        let info = self.sender_info(caller, signal.number(), SI_USER as i32)?;
        self.send(self.threads[caller].process, Some(caller), signal, &info)
    }
}
