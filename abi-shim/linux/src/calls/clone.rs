//! Making threads and processes.

use alloc::boxed::Box;
use alloc::sync::Arc;

use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_CLEAR_SIGHAND, CLONE_DETACHED, CLONE_FILES,
    CLONE_FS, CLONE_IO, CLONE_PARENT, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_PTRACE, CLONE_SETTLS,
    CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_UNTRACED, CLONE_VFORK, CLONE_VM, CSIGNAL,
    SIGCHLD,
};
use tessera_core::app;
use tessera_interfaces::PID_LIMIT;
use tessera_interfaces::debugging::Reason;
use tessera_interfaces::process_handles::Handle;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Wait};
use zerocopy::{FromBytes, IntoBytes};

use super::pidfd::Pidfd;
use crate::context::Context;
use crate::signal::{self, restart};
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{PROCESSES, Pid, Result, arch, registry};

/// Namespaces are refused, as by a Linux built without them, and so is `CLONE_INTO_CGROUP`.
const KNOWN_FLAGS: u64 = CLONE_CLEAR_SIGHAND
    | (CLONE_VM
        | CLONE_FS
        | CLONE_FILES
        | CLONE_SIGHAND
        | CLONE_PIDFD
        | CLONE_PTRACE
        | CLONE_VFORK
        | CLONE_PARENT
        | CLONE_THREAD
        | CLONE_SYSVSEM
        | CLONE_SETTLS
        | CLONE_PARENT_SETTID
        | CLONE_CHILD_CLEARTID
        | CLONE_DETACHED
        | CLONE_UNTRACED
        | CLONE_CHILD_SETTID
        | CLONE_IO) as u64;
const LAST_SIGNAL: u64 = 64;

/// `struct clone_args`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
struct Request {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    chosen_tids: u64,
    chosen_tid_count: u64,
    control_group: u64,
}

impl Request {
    /// The size of the structure's first version.
    const SMALLEST: usize = 64;

    fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    fn check(&self) -> Result<()> {
        require(self.flags & !KNOWN_FLAGS == 0)?;
        require(!self.has(CLONE_THREAD) || self.has(CLONE_SIGHAND))?;
        require(!self.has(CLONE_PIDFD) || !self.has(CLONE_DETACHED))?;
        let keeps_handlers = self.flags & CLONE_CLEAR_SIGHAND == 0;
        require(!self.has(CLONE_SIGHAND) || self.has(CLONE_VM) && keeps_handlers)?;
        if self.has(CLONE_SETTLS) { arch::check_tls(self.tls) } else { Ok(()) }
    }
}

/// Architectures disagree on the order of the last two arguments.
pub fn clone(
    task: &mut Task,
    flags: u32,
    stack: u64,
    parent_tid: u64,
    fourth: u64,
    fifth: u64,
) -> Result<Pid> {
    let (tls, child_tid) = arch::clone_tls_and_tid(fourth, fifth);
    let (flags, exit_signal) = ((flags & !CSIGNAL).into(), (flags & CSIGNAL).into());
    let request =
        Request { flags, exit_signal, stack, parent_tid, child_tid, tls, ..Request::default() };
    // Its descriptor goes where the parent's copy of the tid would.
    require(!request.has(CLONE_PIDFD) || !request.has(CLONE_PARENT_SETTID))?;
    create(task, Request { pidfd: parent_tid, ..request }, Pid(0))
}

pub fn clone3(task: &mut Task, place: UserPtr<u8>, size: usize) -> Result<Pid> {
    if size > PAGE_SIZE {
        return Err(Errno::E2BIG);
    }
    require(size >= Request::SMALLEST)?;
    let (mut request, known) = (Request::default(), size.min(size_of::<Request>()));
    place.read_slice(&mut request.as_mut_bytes()[..known])?;
    if place.at(known).read_vec(size - known)?.iter().any(|&byte| byte != 0) {
        return Err(Errno::E2BIG);
    }
    require(request.exit_signal <= LAST_SIGNAL && !request.has(CLONE_DETACHED))?;
    require(request.exit_signal == 0 || !request.has(CLONE_THREAD | CLONE_PARENT))?;
    // There is one id for each level of namespace.
    require(request.chosen_tid_count == u64::from(request.chosen_tids != 0))?;
    let chosen = UserPtr::<u32>::new(request.chosen_tids).read_optional()?;
    require(chosen.is_none_or(|tid| (1..PID_LIMIT).contains(&tid)))?;
    let both = request.has(CLONE_PIDFD) && request.has(CLONE_PARENT_SETTID);
    require(!both || request.pidfd != request.parent_tid)?;
    require((request.stack == 0) == (request.stack_size == 0))?;
    require(UserPtr::new(request.stack).checked_len(request.stack_size as usize).is_ok())?;
    create(task, request, Pid(chosen.unwrap_or(0)))
}

/// Tells proc of the child, and gives the parent a pidfd for it if that is wanted.
fn register(parent: &Task, child: &Task, request: &Request, chosen: Pid) -> Result<Pid> {
    let flags = request.flags | request.exit_signal;
    let record = || {
        (PROCESSES.clone_thread(flags, child.thread, child.space.id, chosen))
            .map_err(|errno| if errno == Errno::EINTR { restart::ALWAYS } else { errno })
    };
    if !request.has(CLONE_PIDFD) {
        return record().map(Handle::id);
    }
    let file = Pidfd::open(parent, Handle::default(), request.has(CLONE_THREAD), false)?;
    let (pidfd, fd) = (Pidfd::behind(&file)?, parent.install(file.clone(), true)?);
    let handle = (UserPtr::new(request.pidfd).write(&fd.0).and_then(|()| record()))
        .inspect_err(|_| _ = parent.descriptors.close(fd))?;
    pidfd.bind(handle);
    Ok(handle.id())
}

fn create(parent: &mut Task, request: Request, chosen: Pid) -> Result<Pid> {
    request.check()?;
    // A fork bomb at its limit must not keep mem busy with copies that are thrown away.
    if parent.was_refused_a_child {
        PROCESSES.admit_clone(request.has(CLONE_THREAD))?;
        parent.was_refused_a_child = false;
    }
    let thread = app::create_thread().or(Err(Errno::EAGAIN))?;
    let descriptors = match request.has(CLONE_FILES) {
        true => parent.descriptors.clone(),
        false => parent.descriptors.duplicate()?,
    };
    let context = match request.has(CLONE_FS) {
        true => parent.context.clone(),
        false => Arc::new(Context::copy_of(parent.context.0)?),
    };
    let space = if request.has(CLONE_VM) { parent.space.clone() } else { parent.space.fork()? };
    let mut child = Task::new(thread.id(), space, descriptors, context)?;

    // Nothing may fail after this call.
    let tid = register(parent, &child, &request, chosen).inspect_err(|&errno| {
        registry::withdraw(thread.id());
        parent.was_refused_a_child = errno == Errno::EAGAIN;
    })?;

    child.regs = parent.regs.clone();
    *arch::result(&mut child.regs) = 0;
    if request.stack != 0 {
        arch::set_stack_pointer(&mut child.regs, request.stack + request.stack_size);
    }
    if !request.has(CLONE_VM) || request.has(CLONE_VFORK) {
        child.signals.stack = parent.signals.stack;
    }
    if request.has(CLONE_SYSVSEM) {
        child.undo_list = Some(parent.undo_list().clone());
    }
    if request.has(CLONE_CHILD_CLEARTID) {
        child.tid_word = UserPtr::new(request.child_tid);
    }
    let vfork = request.has(CLONE_VFORK).then(Arc::default);
    child.vfork = vfork.clone();
    // Linux ignores a bad address for either copy of the tid.
    if request.has(CLONE_PARENT_SETTID) {
        let _ = UserPtr::new(request.parent_tid).write(&tid);
    }

    thread.start(Box::new(move || {
        if app::enter_space(Some(child.space.id)).is_err() {
            let _ = signal::after_failure(&mut child, signal::force_segmentation_fault(true));
            return child.end();
        }
        if request.has(CLONE_SETTLS) {
            app::set_tls(request.tls);
        }
        if request.has(CLONE_CHILD_SETTID) {
            let _ = UserPtr::new(request.child_tid).write(&tid);
        }
        child.run();
    }));
    let reported = parent.is_traced() && !request.has(CLONE_UNTRACED);
    let number = arch::call_number(&parent.regs);
    if reported {
        let reason = match request.exit_signal as u32 {
            _ if vfork.is_some() => Reason::Vfork,
            SIGCHLD => Reason::Fork,
            _ => Reason::Clone,
        };
        parent.report(reason, tid.0.into(), number);
    }
    // If a kill ends the wait, the application does not run again.
    if vfork.is_some_and(|child_left| child_left.wait(Wait::Killable).is_ok()) && parent.is_traced()
    {
        parent.report(Reason::VforkDone, tid.0.into(), number);
    }
    if reported || parent.has_pace() { Err(parent.finish_reported(tid.0.into())) } else { Ok(tid) }
}

pub fn unshare(task: &mut Task, flags: u32) -> Result<()> {
    // These can only be asked of a task that shares none of it.
    const GROUP: u32 = CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;
    only(flags, CLONE_FILES | CLONE_FS | CLONE_SYSVSEM | GROUP)?;
    require(flags & GROUP == 0 || PROCESSES.is_alone()?)?;
    require(flags & CLONE_VM == 0 || !task.shares_space())?;
    if flags & CLONE_SYSVSEM != 0 {
        task.undo_list = None;
    }
    if flags & CLONE_FS != 0 {
        task.unshare_context()?;
    }
    if flags & CLONE_FILES != 0 { task.unshare_descriptors() } else { Ok(()) }
}
