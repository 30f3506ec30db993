//! The calls on processes and signals.

use core::ffi::{CStr, c_char};

use linux_raw_sys::errno::EINVAL;
use linux_raw_sys::general::*;

use super::{Errno, Result};
use crate::arch;

/// The child's id, or 0 in the child.
pub fn fork() -> Result<usize> {
    call!(__NR_clone, SIGCHLD)
}

pub fn setsid() -> Result<()> {
    call!(__NR_setsid).map(drop)
}

/// # Safety
/// Both lists must hold pointers to strings, and then a null pointer.
pub unsafe fn execve(
    path: &CStr,
    arguments: &[*const c_char],
    environment: &[*const c_char],
) -> Errno {
    let result = call!(__NR_execve, path.as_ptr(), arguments.as_ptr(), environment.as_ptr());
    result.err().unwrap_or(Errno(EINVAL))
}

pub fn exit(status: u8) -> ! {
    loop {
        let _ = call!(__NR_exit_group, status);
    }
}

/// Reaps a child. Returns its id, and its status as a shell gives it.
pub fn wait(flags: u32) -> Result<Option<(usize, u8)>> {
    let mut status = 0_u32;
    let pid = call!(__NR_wait4, -1_i32, &raw mut status, flags, 0)?;
    let signal = status as u8 & 0x7f;
    Ok((pid != 0).then_some((pid, if signal == 0 { (status >> 8) as u8 } else { 128 + signal })))
}

pub fn signal_others(signal: u32) -> Result<()> {
    call!(__NR_kill, -1_i32, signal).map(drop)
}

fn signal_set(signals: &[u32]) -> u64 {
    signals.iter().fold(0, |mask, signal| mask | 1 << (signal - 1))
}

/// Takes one of `signals`, which are blocked.
pub fn await_signal(signals: &[u32]) -> Result<u32> {
    let mask = signal_set(signals);
    call!(__NR_rt_sigtimedwait, &raw const mask, 0, 0, 8).map(|signal| signal as u32)
}

pub fn become_user(user: u32, group: u32, groups: &[u32]) -> Result<()> {
    call!(__NR_setgroups, groups.len(), groups.as_ptr())?;
    call!(__NR_setgid, group)?;
    call!(__NR_setuid, user).map(drop)
}

/// Blocks exactly these signals.
pub fn block_signals(signals: &[u32]) -> Result<()> {
    let mask = signal_set(signals);
    call!(__NR_rt_sigprocmask, SIG_SETMASK, &raw const mask, 0, 8).map(drop)
}

/// Gives SIGCHLD a handler, so that it ends a [`poll`].
pub fn catch_sigchld() -> Result<()> {
    extern "C" fn handler() {}
    let (handler, restorer) = (handler as *const (), arch::restorer as *const ());
    let action = [handler as usize, (SA_RESTORER | SA_NOCLDSTOP) as usize, restorer as usize, 0];
    call!(__NR_rt_sigaction, SIGCHLD, action.as_ptr(), 0, 8).map(drop)
}
